"""Pictures as people have them, cut into patches. Training and serving both come through here."""

import base64
import io
import os
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from pydantic import Field

from invase_service.bundle.audit import Record

FORMATS = ["JPEG", "PNG", "WEBP"]
MAX_PIXELS = 50_000_000
# What sets a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SWAPS_SIDES = {_TURNS[orientation] for orientation in (5, 6, 7, 8)}
_REVERSES_COLUMNS = {_TURNS[orientation] for orientation in (2, 3, 7, 8)}
_REVERSES_ROWS = {_TURNS[orientation] for orientation in (3, 4, 6, 7)}

Box = tuple[int, int, int, int]


class ImageLayout(Record):
    """How an image model cuts a picture, and what looks at the pieces."""

    grid: int = Field(gt=0)
    """Patches along each side."""
    patch_pixels: int = Field(gt=0)
    """The side that each patch is resized to."""
    width: int = Field(gt=0)
    """The length of the backbone's vectors."""
    backbone: str
    sizes: list[int] = []
    """How many of the selector's ranked patches to try, rising. Without any, it decides alone."""


class BadPicture(ValueError):
    """Says what is wrong, as a sentence about "the image"."""


def open_picture(
    value: Any, layout: ImageLayout | None, max_bytes: int | None = None
) -> Image.Image:
    """From base64, a file's bytes or a `Path`. Only the header is read, so this is quick.

    Text is never taken for a path or a URL.
    """
    try:
        with warnings.catch_warnings():
            # They are about its size, which is checked below, or about damaged tags.
            warnings.simplefilter("ignore")
            picture = Image.open(io.BytesIO(_content(value)), formats=FORMATS)
    except BadPicture:
        raise
    except Image.DecompressionBombError:
        raise BadPicture(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise BadPicture("the image is not a JPEG, PNG or WebP file") from None
    width, height = picture.size
    if width * height > MAX_PIXELS:
        raise BadPicture(f"the image is {width}×{height}, over the limit of {MAX_PIXELS:,} pixels")
    if layout and min(width, height) < layout.grid:
        raise BadPicture(f"the image is {width}×{height}; each side needs {layout.grid} pixels")
    if max_bytes is not None and (size := decoding_size(picture)) > max_bytes:
        raise BadPicture(
            f"the image is {width}×{height}, which as this kind of {picture.format} takes {size:,} "
            f"bytes to decode, over the limit of {max_bytes:,}; send a smaller one"
        )
    return picture


def decoding_size(picture: Image.Image) -> int:
    """Roughly the bytes of memory that a picture takes to decode, just after it was opened."""
    width, height = picture.size
    per_pixel = 4.0 if len(picture.getbands()) > 1 or picture.mode == "I" else 2.0
    if picture.format == "WEBP":
        # Its decoder keeps two canvases, and hands over a copy.
        per_pixel *= 4
    elif isinstance(picture, JpegImageFile) and _has_several_scans(picture):
        # All its coefficients are kept until the last scan, in two bytes each.
        samples = [across * down for _, across, down, _ in picture.layer]
        per_pixel += 2 * sum(samples) / max(*samples, 1)
    # Each row has a pointer, and decoding and resizing keep whole rows.
    return int(width * height * per_pixel) + 64 * max(width, height)


def _has_several_scans(picture: JpegImageFile) -> bool:
    """Pillow stops reading after the first scan's header, which is short if it omits a colour."""
    assert picture.fp
    length = 8 + 2 * picture.layers
    picture.fp.seek(-length, os.SEEK_CUR)
    return picture.fp.read(length)[:2] != b"\xff\xda" or "progressive" in picture.info


def upright_rgb(picture: Image.Image) -> Image.Image:
    """Decodes all of it at once."""
    stored_as = _decode(picture)
    return _as_shown(picture, _turn(picture), stored_as)


def cut(picture: Image.Image, layout: ImageLayout) -> tuple[NDArray[np.uint8], list[Box]]:
    """Decodes it into [patches, side, side, 3], and gives their boxes in the upright picture.

    Each patch is cropped first, so no neighbour bleeds in and the whole is never copied.
    """
    stored_as, turn = _decode(picture), _turn(picture)
    width, height = picture.size
    upright = boxes((height, width) if turn in _SWAPS_SIDES else (width, height), layout.grid)
    crops = (picture.crop(_as_stored(box, turn, width, height)) for box in upright)
    side = (layout.patch_pixels, layout.patch_pixels)
    patches = [
        np.asarray(_as_shown(crop, turn, stored_as).resize(side, Image.Resampling.BICUBIC))
        for crop in crops
    ]
    return np.stack(patches), upright


def _decode(picture: Image.Image) -> Any:
    """Gives the form in which the file stored its pixels, which decoding forgets."""
    stored_as = next((tile.args for tile in getattr(picture, "tile", ())), None)
    try:
        picture.load()
    except MemoryError:
        raise
    # Pillow's decoders raise many kinds of error on damaged files.
    except Exception:
        raise BadPicture("the image is damaged or cut short") from None
    return stored_as


def _as_stored(box: Box, turn: Image.Transpose | None, width: int, height: int) -> Box:
    """Where a box of the upright picture lies in the stored one, which has this size."""
    left, top, right, bottom = box
    if turn in _SWAPS_SIDES:
        left, top, right, bottom = top, left, bottom, right
    if turn in _REVERSES_COLUMNS:
        left, right = width - right, width - left
    if turn in _REVERSES_ROWS:
        top, bottom = height - bottom, height - top
    return left, top, right, bottom


def _as_shown(picture: Image.Image, turn: Image.Transpose | None, stored_as: Any) -> Image.Image:
    """Every step treats each pixel alone, and transparency shows as white."""
    if turn is not None:
        picture = picture.transpose(turn)
    picture = _in_eight_bits(picture, stored_as)
    if not picture.has_transparency_data:
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def _turn(picture: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` writes all tags back, and fails if any one is mistyped."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        return _TURNS.get(ord(orientation) if isinstance(orientation, bytes) else int(orientation))
    # A viewer shows a picture with unreadable tags as it is stored.
    except Exception:
        return None


def _in_eight_bits(picture: Image.Image, stored_as: Any) -> Image.Image:
    """A PNG may name one colour as transparent, at its own depth, which Pillow does not scale."""
    clear = picture.info.get("transparency")
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values instead of scaling them.
        values = np.asarray(picture)
        picture = Image.fromarray((values >> 8).astype(np.uint8))
        if clear is not None:
            picture.putalpha(Image.fromarray(values != clear))
    elif clear is not None and stored_as == "RGB;16B":
        picture.info["transparency"] = tuple(value >> 8 for value in clear)
    elif clear is not None and stored_as in ("L;2", "L;4"):
        picture.info["transparency"] = clear * {"L;2": 85, "L;4": 17}[stored_as]
    return picture


def boxes(size: tuple[int, int], grid: int) -> list[Box]:
    """Left, top, right and bottom of each patch, row by row. They tile the picture exactly."""
    across, down = ([side * step // grid for step in range(grid + 1)] for side in size)
    return [(x0, y0, x1, y1) for y0, y1 in pairwise(down) for x0, x1 in pairwise(across)]


def patch_names(grid: int) -> list[str]:
    return [f"r{row}c{column}" for row in range(grid) for column in range(grid)]


def patch_sentences(grid: int) -> list[str]:
    """Each patch's name, and the ninth of the picture that its middle lies in."""
    ninths = [
        ["top left", "top", "top right"],
        ["left", "centre", "right"],
        ["bottom left", "bottom", "bottom right"],
    ]
    thirds = [int(3 * (step + 0.5) / grid) for step in range(grid)]
    places = [ninths[down][across] for down in thirds for across in thirds]
    return [
        f"patch {name}, at the {place} of the picture"
        for name, place in zip(patch_names(grid), places, strict=True)
    ]


def example_picture() -> str:
    """A gradient, as base64."""
    ramp = Image.linear_gradient("L").resize((32, 32))
    file = io.BytesIO()
    Image.merge("RGB", [ramp, ramp.rotate(90), ramp.rotate(180)]).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _content(value: Any) -> bytes:
    if isinstance(value, os.PathLike):
        try:
            return Path(value).read_bytes()
        except OSError as error:
            raise BadPicture(f"the image cannot be read: {error.strerror}") from None
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        raise BadPicture("the image must be base64 text")
    if value.startswith(("http:", "https:", "file:")):
        raise BadPicture("the image must be base64; URLs are not fetched")
    text = value.partition(",")[2] if value.startswith("data:") else value
    text = "".join(text.split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise BadPicture("the image is not valid base64") from None
