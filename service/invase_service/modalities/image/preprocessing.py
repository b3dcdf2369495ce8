"""Decoding images and cutting them into patches, shared by training and serving."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from pydantic import Field

from invase_service.bundle.audit_records import Record
from invase_service.modalities.image import bit_depth
from invase_service.modalities.image.bit_depth import Box
from invase_service.runtime.cancellation import reserve_memory

FORMATS = ["JPEG", "PNG", "WEBP"]
MAX_PIXELS = 50_000_000
# The transpose that makes an image upright, for each EXIF orientation.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SWAPS_SIDES = {_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)}
_REVERSES_COLUMNS = {_TRANSPOSES[orientation] for orientation in (2, 3, 7, 8)}
_REVERSES_ROWS = {_TRANSPOSES[orientation] for orientation in (3, 4, 6, 7)}


class ImageLayout(Record):
    """An image model's patch grid and backbone."""

    grid: int = Field(gt=0)
    """Patches along each side."""
    patch_pixels: int = Field(gt=0)
    """The side that each patch is resized to."""
    width: int = Field(gt=0)
    """The length of the backbone's vectors."""
    backbone: str
    sizes: list[int] = []
    """Selection sizes to try, ascending. If empty, the selector's output is thresholded."""
    effect_work: int | None = Field(default=None, gt=0)
    """The most backbone work for one image's effects, where a run costs its patches plus one.

    With it, `until_agreed` also steps through `sizes`. Older bundles have none.
    """


class BadImage(ValueError):
    """An unreadable image. The message is a sentence about "the image"."""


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
    if max_bytes is not None:
        reserve_memory(size)
    return image


def decoding_size(image: Image.Image) -> int:
    """Roughly the bytes of memory that an image takes to decode, just after it was opened."""
    width, height = image.size
    per_pixel = 4.0 if len(image.getbands()) > 1 or image.mode == "I" else 2.0
    if image.format == "WEBP":
        # The WebP decoder keeps two canvases and returns a copy.
        per_pixel *= 4
    elif _raw_mode(image) in bit_depth.LOW_BYTES:
        # It is decoded twice.
        per_pixel *= 2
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
    """Decodes the whole image to RGB and applies its EXIF orientation."""
    crop, _ = _decode(image)
    return _to_upright_rgb(crop((0, 0, *image.size)), _exif_transpose(image))


def cut(
    image: Image.Image, layout: ImageLayout, warn: Callable[[str], None] | None = None
) -> tuple[NDArray[np.uint8], list[Box]]:
    """Decodes it into [patches, side, side, 3], and gives their boxes in the upright image.

    Each patch is cropped first, so no neighbour bleeds in and the whole is never copied. `warn` is
    given a message if the scale of a 16-bit image had to be inferred.
    """
    (crop, warning), transpose = _decode(image), _exif_transpose(image)
    if warn and warning:
        warn(warning)
    width, height = image.size
    upright = boxes((height, width) if transpose in _SWAPS_SIDES else (width, height), layout.grid)
    crops = (crop(_as_stored(box, transpose, width, height)) for box in upright)
    side = (layout.patch_pixels, layout.patch_pixels)
    patches = [
        np.asarray(_to_upright_rgb(part, transpose).resize(side, Image.Resampling.BICUBIC))
        for part in crops
    ]
    return np.stack(patches), upright


def _raw_mode(image: Image.Image) -> Any:
    """How the file stores its pixels. Pillow discards this on loading."""
    return next((tile.args for tile in getattr(image, "tile", ())), None)


def _decode(image: Image.Image) -> tuple[Callable[[Box], Image.Image], str | None]:
    """Loads the pixels. Returns a function that crops them in 8 bits, and any warning."""
    raw_mode = _raw_mode(image)
    try:
        if raw_mode in bit_depth.RAW_MODES:
            deep = bit_depth.SixteenBitImage(image, raw_mode)
            return deep.crop, deep.warning
        image.load()
    except MemoryError:
        raise
    # Pillow's decoders raise many kinds of error on damaged files.
    except Exception:
        raise BadImage("the image is damaged or cut short") from None
    # A PNG may name one grey as transparent, at its own depth, which Pillow does not scale.
    if "transparency" in image.info and raw_mode in ("L;2", "L;4"):
        image.info["transparency"] *= {"L;2": 85, "L;4": 17}[raw_mode]
    return image.crop, None


def _as_stored(box: Box, transpose: Image.Transpose | None, width: int, height: int) -> Box:
    """Where a box of the upright image lies in the stored one, which has this size."""
    left, top, right, bottom = box
    if transpose in _SWAPS_SIDES:
        left, top, right, bottom = top, left, bottom, right
    if transpose in _REVERSES_COLUMNS:
        left, right = width - right, width - left
    if transpose in _REVERSES_ROWS:
        top, bottom = height - bottom, height - top
    return left, top, right, bottom


def _to_upright_rgb(image: Image.Image, transpose: Image.Transpose | None) -> Image.Image:
    """Orients and converts to RGB, pixel by pixel. Transparency is composited on white."""
    if transpose is not None:
        image = image.transpose(transpose)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` writes all tags back, and fails if any one is mistyped."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return _TRANSPOSES.get(
            ord(orientation) if isinstance(orientation, bytes) else int(orientation)
        )
    # A viewer shows an image with unreadable tags as it is stored.
    except Exception:
        return None


def boxes(size: tuple[int, int], grid: int) -> list[Box]:
    """Left, top, right and bottom of each patch, row by row. They tile the image exactly."""
    across, down = ([side * step // grid for step in range(grid + 1)] for side in size)
    return [(x0, y0, x1, y1) for y0, y1 in pairwise(down) for x0, x1 in pairwise(across)]


def patch_names(grid: int) -> list[str]:
    return [f"r{row}c{column}" for row in range(grid) for column in range(grid)]


def patch_sentences(grid: int) -> list[str]:
    """Each patch's name, and which ninth of the image contains its centre."""
    ninths = [
        ["top left", "top", "top right"],
        ["left", "centre", "right"],
        ["bottom left", "bottom", "bottom right"],
    ]
    thirds = [int(3 * (step + 0.5) / grid) for step in range(grid)]
    regions = [ninths[down][across] for down in thirds for across in thirds]
    return [
        f"patch {name}, at the {region} of the image"
        for name, region in zip(patch_names(grid), regions, strict=True)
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
