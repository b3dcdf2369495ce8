"""Images as people have them, cut into patches. Training and serving both come through here."""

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

from invase_service.bundle.audit_records import Record

FORMATS = ["JPEG", "PNG", "WEBP"]
MAX_PIXELS = 50_000_000
# What sets an image upright, by its EXIF orientation.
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
    """How an image model cuts an image, and what looks at the pieces."""

    grid: int = Field(gt=0)
    """Patches along each side."""
    patch_pixels: int = Field(gt=0)
    """The side that each patch is resized to."""
    width: int = Field(gt=0)
    """The length of the backbone's vectors."""
    backbone: str
    sizes: list[int] = []
    """How many of the selector's ranked patches to try, rising. Without any, it decides alone."""


class BadImage(ValueError):
    """Says what is wrong, as a sentence about "the image"."""


def open_image(value: Any, layout: ImageLayout | None, max_bytes: int | None = None) -> Image.Image:
    """From base64, a file's bytes or a `Path`. Only the header is read, so this is quick.

    Text is never taken for a path or a URL.
    """
    try:
        with warnings.catch_warnings():
            # They are about its size, which is checked below, or about damaged tags.
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(_content(value)), formats=FORMATS)
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise BadImage("the image is not a JPEG, PNG or WebP file") from None
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise BadImage(f"the image is {width}×{height}, over the limit of {MAX_PIXELS:,} pixels")
    if layout and min(width, height) < layout.grid:
        raise BadImage(f"the image is {width}×{height}; each side needs {layout.grid} pixels")
    if max_bytes is not None and (size := decoding_size(image)) > max_bytes:
        raise BadImage(
            f"the image is {width}×{height}, which as this kind of {image.format} takes {size:,} "
            f"bytes to decode, over the limit of {max_bytes:,}; send a smaller one"
        )
    return image


def decoding_size(image: Image.Image) -> int:
    """Roughly the bytes of memory that an image takes to decode, just after it was opened."""
    width, height = image.size
    per_pixel = 4.0 if len(image.getbands()) > 1 or image.mode == "I" else 2.0
    if image.format == "WEBP":
        # Its decoder keeps two canvases, and hands over a copy.
        per_pixel *= 4
    elif isinstance(image, JpegImageFile) and _has_several_scans(image):
        # All its coefficients are kept until the last scan, in two bytes each.
        samples = [across * down for _, across, down, _ in image.layer]
        per_pixel += 2 * sum(samples) / max(*samples, 1)
    # Each row has a pointer, and decoding and resizing keep whole rows.
    return int(width * height * per_pixel) + 64 * max(width, height)


def _has_several_scans(image: JpegImageFile) -> bool:
    """Pillow stops reading after the first scan's header, which is short if it omits a colour."""
    assert image.fp
    length = 8 + 2 * image.layers
    image.fp.seek(-length, os.SEEK_CUR)
    return image.fp.read(length)[:2] != b"\xff\xda" or "progressive" in image.info


def upright_rgb(image: Image.Image) -> Image.Image:
    """Decodes all of it at once."""
    stored_as = _decode(image)
    return _as_shown(image, _turn(image), stored_as)


def cut(image: Image.Image, layout: ImageLayout) -> tuple[NDArray[np.uint8], list[Box]]:
    """Decodes it into [patches, side, side, 3], and gives their boxes in the upright image.

    Each patch is cropped first, so no neighbour bleeds in and the whole is never copied.
    """
    stored_as, turn = _decode(image), _turn(image)
    width, height = image.size
    upright = boxes((height, width) if turn in _SWAPS_SIDES else (width, height), layout.grid)
    crops = (image.crop(_as_stored(box, turn, width, height)) for box in upright)
    side = (layout.patch_pixels, layout.patch_pixels)
    patches = [
        np.asarray(_as_shown(crop, turn, stored_as).resize(side, Image.Resampling.BICUBIC))
        for crop in crops
    ]
    return np.stack(patches), upright


def _decode(image: Image.Image) -> Any:
    """Gives the form in which the file stored its pixels, which decoding forgets."""
    stored_as = next((tile.args for tile in getattr(image, "tile", ())), None)
    try:
        image.load()
    except MemoryError:
        raise
    # Pillow's decoders raise many kinds of error on damaged files.
    except Exception:
        raise BadImage("the image is damaged or cut short") from None
    return stored_as


def _as_stored(box: Box, turn: Image.Transpose | None, width: int, height: int) -> Box:
    """Where a box of the upright image lies in the stored one, which has this size."""
    left, top, right, bottom = box
    if turn in _SWAPS_SIDES:
        left, top, right, bottom = top, left, bottom, right
    if turn in _REVERSES_COLUMNS:
        left, right = width - right, width - left
    if turn in _REVERSES_ROWS:
        top, bottom = height - bottom, height - top
    return left, top, right, bottom


def _as_shown(image: Image.Image, turn: Image.Transpose | None, stored_as: Any) -> Image.Image:
    """Every step treats each pixel alone, and transparency shows as white."""
    if turn is not None:
        image = image.transpose(turn)
    image = _in_eight_bits(image, stored_as)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` writes all tags back, and fails if any one is mistyped."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return _TURNS.get(ord(orientation) if isinstance(orientation, bytes) else int(orientation))
    # A viewer shows an image with unreadable tags as it is stored.
    except Exception:
        return None


def _in_eight_bits(image: Image.Image, stored_as: Any) -> Image.Image:
    """A PNG may name one colour as transparent, at its own depth, which Pillow does not scale."""
    clear = image.info.get("transparency")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values instead of scaling them.
        values = np.asarray(image)
        image = Image.fromarray((values >> 8).astype(np.uint8))
        if clear is not None:
            image.putalpha(Image.fromarray(values != clear))
    elif clear is not None and stored_as == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in clear)
    elif clear is not None and stored_as in ("L;2", "L;4"):
        image.info["transparency"] = clear * {"L;2": 85, "L;4": 17}[stored_as]
    return image


def boxes(size: tuple[int, int], grid: int) -> list[Box]:
    """Left, top, right and bottom of each patch, row by row. They tile the image exactly."""
    across, down = ([side * step // grid for step in range(grid + 1)] for side in size)
    return [(x0, y0, x1, y1) for y0, y1 in pairwise(down) for x0, x1 in pairwise(across)]


def patch_names(grid: int) -> list[str]:
    return [f"r{row}c{column}" for row in range(grid) for column in range(grid)]


def patch_sentences(grid: int) -> list[str]:
    """Each patch's name, and the ninth of the image that its middle lies in."""
    ninths = [
        ["top left", "top", "top right"],
        ["left", "centre", "right"],
        ["bottom left", "bottom", "bottom right"],
    ]
    thirds = [int(3 * (step + 0.5) / grid) for step in range(grid)]
    places = [ninths[down][across] for down in thirds for across in thirds]
    return [
        f"patch {name}, at the {place} of the image"
        for name, place in zip(patch_names(grid), places, strict=True)
    ]


def example_image() -> str:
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
            raise BadImage(f"the image cannot be read: {error.strerror}") from None
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        raise BadImage("the image must be base64 text")
    if value.startswith(("http:", "https:", "file:")):
        raise BadImage("the image must be base64; URLs are not fetched")
    text = value.partition(",")[2] if value.startswith("data:") else value
    text = "".join(text.split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise BadImage("the image is not valid base64") from None
