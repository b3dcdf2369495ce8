import numpy as np
import pytest
from PIL import Image, ImageColor

from invase_service import InvaseError
from invase_service.modalities.image.overlays import drawn_on
from invase_service.results.waterfall import GREY, LOWERS, RAISES
from tests.support import encoded

WHITE = encoded(Image.new("RGB", (400, 400), "white"))
BOXES = {name: [50 * at, 0, 50 * at + 50, 50] for at, name in enumerate("abcd")}


def test_a_frame_shows_its_effects_direction_and_strength():
    pixels = np.asarray(drawn_on(WHITE, BOXES, {"a": 0.4, "b": 0.1, "c": -0.4, "d": 0.001}))

    def width(name, colour):
        across = pixels[40, BOXES[name][0] : BOXES[name][2]]
        return (across == ImageColor.getrgb(colour)).all(1).sum()

    assert width("a", RAISES) == width("c", LOWERS) > width("b", RAISES) > width("d", GREY) > 0
    assert (pixels[35, 25].tolist(), pixels[200, 200].tolist()) == ([255] * 3, [102] * 3)


def test_another_image_or_none_is_rejected():
    with pytest.raises(InvaseError, match="outside this image"):
        drawn_on(encoded(Image.new("RGB", (90, 90))), BOXES, {})
    with pytest.raises(InvaseError, match="not a JPEG"):
        drawn_on(b"text", BOXES, {})
