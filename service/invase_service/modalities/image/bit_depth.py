"""Reducing 16-bit PNG images to 8 bits. Sensors often use only part of the 16-bit range."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

Box = tuple[int, int, int, int]

# Pillow keeps only the high bytes of these raw modes. Decoding again as the paired raw mode puts
# the low bytes in the listed bands.
LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 1, 1, 3]),
}
RAW_MODES = {"I;16B", *LOW_BYTES}
SENSOR_DEPTHS = (8, 10, 12, 14, 16)
LEVELS = 2**16
# This share of the values at each end, such as hot and dead pixels, does not set the scale.
OUTLIER_SHARE = 0.001
# Values that span less than this share of their depth's range would look flat, and are stretched.
MIN_SPAN = 1 / 16
_TILE = 512


class SixteenBitImage:
    """Decodes a PNG that was just opened, and infers which values are black and white."""

    def __init__(self, image: Image.Image, raw_mode: str) -> None:
        self._image, self._low_bytes = image, None
        if raw_mode in LOW_BYTES:
            assert isinstance(image, ImageFile.ImageFile)
            assert isinstance(image.fp, io.BytesIO)
            low = Image.open(io.BytesIO(image.fp.getvalue()), formats=["PNG"])
            swapped, bands = LOW_BYTES[raw_mode]
            low.tile = [tile._replace(args=swapped) for tile in low.tile]
            self._low_bytes = low, bands
        image.load()

        counts, self._opaque = np.zeros(LEVELS, np.int64), 255
        for top in range(0, image.height, _TILE):
            for left in range(0, image.width, _TILE):
                box = left, top, min(left + _TILE, image.width), min(top + _TILE, image.height)
                colours, alpha = self._samples(box)
                counts += np.bincount(colours[alpha > 0].ravel(), minlength=LEVELS)
                self._opaque = max(self._opaque, int(alpha.max()))
        self._black, self._levels = _scale(counts)

    @property
    def warning(self) -> str | None:
        """What to tell the user, if the scale was inferred."""
        if self._levels == LEVELS:
            return None
        return (
            f"The image uses only part of its 16-bit range, so {self._black:,} was read as black "
            f"and {self._black + self._levels - 1:,} as white."
        )

    def crop(self, box: Box) -> Image.Image:
        """That part of the image, in 8 bits."""
        colours, alpha = self._samples(box)
        scaled = ((colours.astype(np.int32) - self._black) * 256 // self._levels).clip(0, 255)
        # A sensor's alpha may have the depth of its colours.
        opacity = alpha // (max(self._levels if self._opaque < self._levels else LEVELS, 256) >> 8)
        return Image.fromarray(np.dstack([scaled.astype(np.uint8), opacity.astype(np.uint8)]))

    def _samples(self, box: Box) -> tuple[NDArray[np.uint16], NDArray[np.uint16]]:
        """The colours, as [height, width, 1 or 3], and the alpha."""
        values = np.atleast_3d(np.asarray(self._image.crop(box), np.uint16))
        if self._low_bytes:
            low, bands = self._low_bytes
            values = values << 8 | np.asarray(low.crop(box))[..., bands]
        if values.shape[2] == 4:
            return values[..., :3], values[..., 3]
        is_visible = (values != np.array(self._image.info.get("transparency", -1))).any(2)
        return values, is_visible * np.uint16(LEVELS - 1)


def _scale(counts: NDArray[np.int64]) -> tuple[int, int]:
    """From a histogram: the value that is black, and how many levels reach from it to white."""
    totals = counts.cumsum()
    outliers = int(OUTLIER_SHARE * totals[-1])
    low, high = totals.searchsorted([outliers + 1, totals[-1] - outliers]).tolist()
    if low >= high:
        # On a flat background, the outliers are all that the image shows.
        low, high = totals.searchsorted([1, totals[-1]]).tolist()
    if not high:
        return 0, LEVELS
    levels = next(2**depth for depth in SENSOR_DEPTHS if high < 2**depth)
    return (low, high - low + 1) if 0 < high - low < MIN_SPAN * levels else (0, levels)
