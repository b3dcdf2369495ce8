import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from invase_service import Explainer
from invase_service.modalities.image.preprocessing import BadImage, ImageLayout, cut, open_image

LAYOUT = ImageLayout(grid=2, patch_pixels=16, width=1, backbone="none")
SCENE = np.random.default_rng(0).integers(0, 256, (32, 32, 3))
GREY = SCENE[..., :1]


def png(values, depth=16):
    """Pillow cannot write 16-bit colour."""
    height, width, bands = values.shape
    rows = b"".join(b"\0" + row.astype(f">u{depth // 8}").tobytes() for row in values)
    header = struct.pack(">IIBB3x", width, height, depth, {1: 0, 2: 4, 3: 2, 4: 6}[bands])
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [(len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def read(content):
    warnings = []
    return cut(open_image(content, LAYOUT), LAYOUT, warnings.append)[0].astype(int), warnings


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("scene", [GREY, SCENE], ids=["grey", "colour"])
def test_low_bits_read_as_the_same_scene_in_eight_bits(scene, bits):
    values = scene << (bits - 8)
    alphas = [np.full_like(GREY, opaque) for opaque in (65535, 2**bits - 1)]
    for stored in [values, *(np.dstack([values, alpha]) for alpha in alphas)]:
        patches, warnings = read(png(stored))
        assert np.array_equal(patches, read(png(scene, 8))[0])
        assert [f"{2**bits - 1:,} as white" in text for text in warnings] == [True] * (bits < 16)


def test_a_hot_pixel_does_not_set_the_scale():
    hot, white = GREY << 4, GREY.copy()
    hot[0, 0], white[0, 0] = 65535, 255
    assert np.array_equal(read(png(hot))[0], read(png(white, 8))[0])


def test_a_narrow_band_is_stretched():
    patches, [warning] = read(png(29_000 + 4 * GREY))
    assert abs(patches - read(png(GREY, 8))[0]).max() <= 1
    assert "29,000 was read as black" in warning


def test_black_stays_black_and_a_cut_file_is_an_error():
    patches, warnings = read(png(0 * SCENE))
    assert (patches.max(), warnings) == (0, [])
    with pytest.raises(BadImage, match="damaged"):
        read(png(SCENE)[:-500])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_deeper_images_are_rejected_rather_than_clipped(dtype):
    file = io.BytesIO()
    Image.fromarray(GREY[..., 0].astype(dtype)).save(file, "TIFF")
    with pytest.raises(BadImage, match="not a JPEG, PNG or WebP"):
        read(file.getvalue())


def test_the_explanation_is_the_same_but_for_a_warning():
    model = Explainer.load(Path(__file__).parents[3] / "fixtures/format-2/image")
    plain, deep = model.explain([{"image": png(SCENE, 8)}, {"image": png(SCENE << 4)}])
    assert deep.full_prediction == plain.full_prediction
    assert [w.code for w in deep.warnings if w not in plain.warnings] == ["inferred_scale"]
