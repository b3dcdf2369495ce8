import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from invase_service.modalities.image.preprocessing import (
    BadImage,
    ImageLayout,
    boxes,
    cut,
    open_image,
    upright_rgb,
)

LAYOUT = ImageLayout(grid=1, patch_pixels=1, width=1, backbone="none")
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (8, 16, 3), dtype=np.uint8))
BYTE, TEXT, SHORT = 1, 2, 3
ORIENTATION, RESOLUTION = 274, 282


def exif(*tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


def saved(form, tags):
    file = io.BytesIO()
    NOISE.save(file, form, exif=tags)
    return file.getvalue()


def pixels(content):
    return np.asarray(upright_rgb(open_image(content, LAYOUT))).tolist()


def assert_cut_as_if_whole(content, grid):
    layout = LAYOUT.model_copy(update={"grid": grid, "patch_pixels": 4})
    whole = upright_rgb(open_image(content, layout))
    patches, indices = cut(open_image(content, layout), layout)
    assert indices == boxes(whole.size, grid)
    assert np.array_equal(patches, [np.asarray(whole.crop(box).resize((4, 4))) for box in indices])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_pillow_turns_it(orientation):
    content = saved("JPEG", exif((ORIENTATION, SHORT, 1, bytes([orientation]))))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert pixels(content) == np.asarray(expected).tolist()
    assert_cut_as_if_whole(content, 3)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("tags", "orientation"),
    [
        (exif((ORIENTATION, SHORT, 1, b"\6"), (RESOLUTION, TEXT, 3, b"72")), b"\6"),
        (exif((ORIENTATION, TEXT, 2, b"6")), b"\6"),
        (exif((ORIENTATION, BYTE, 1, b"\6")), b"\6"),
        (exif((ORIENTATION, SHORT, 1, b"\6"), (271, TEXT, 999, b"\xff\xff")), b"\6"),
        (exif((ORIENTATION, TEXT, 3, b"up")), b"\1"),
        (b"Exif\0\0nonsense", b"\1"),
    ],
    ids=range(6),
)
def test_damaged_tags_do_not_spoil_an_image(form, tags, orientation):
    sound = exif((ORIENTATION, SHORT, 1, orientation))
    assert pixels(saved(form, tags)) == pixels(saved(form, sound))


@pytest.mark.parametrize(
    ("depth", "colours", "row", "clear"),
    [
        (16, 0, "2222 5555", "2222"),
        (16, 0, "5554 5555", "5554"),
        (16, 2, "221122112211 555555555555", "221122112211"),
        (16, 4, "22220000 5555ffff", ""),
        (8, 0, "22 55", "0022"),
        (4, 0, "25", "0002"),
        (2, 0, "90", "0002"),
    ],
)
def test_transparency_shows_as_white_at_every_depth(depth, colours, row, clear):
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", 2, 1, depth, colours),
        *[b"tRNS" + bytes.fromhex(clear)] * bool(clear),
        b"IDAT" + zlib.compress(bytes.fromhex("00" + row)),
        b"IEND",
    ]
    framed = [(len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks]
    assert pixels(b"\x89PNG\r\n\x1a\n" + b"".join(framed)) == [[[255] * 3, [0x55] * 3]]
    assert_cut_as_if_whole(b"\x89PNG\r\n\x1a\n" + b"".join(framed), 1)


@pytest.mark.parametrize(
    ("form", "options", "fits"),
    [
        ("PNG", {}, True),
        ("JPEG", {}, True),
        ("JPEG", {"progressive": True}, False),
        ("WEBP", {}, False),
    ],
)
def test_the_limit_on_memory_goes_by_how_a_format_is_decoded(form, options, fits):
    file = io.BytesIO()
    NOISE.resize((200, 200)).save(file, form, **options)
    if fits:
        assert cut(open_image(file.getvalue(), LAYOUT, 200_000), LAYOUT)[1] == [(0, 0, 200, 200)]
    else:
        with pytest.raises(BadImage, match="over the limit of 200,000"):
            open_image(file.getvalue(), LAYOUT, 200_000)
