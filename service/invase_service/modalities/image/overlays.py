"""An image with its selected patches drawn on it."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from invase_service.errors import InvaseError
from invase_service.modalities.image import preprocessing
from invase_service.results.waterfall import GREY, LOWERS, RAISES

# Minimum frame width and font size, as fractions of the image's shorter side.
LINE_WIDTH, FONT_SIZE = 1 / 448, 1 / 30
# In pixels: the smallest font, and the smallest patch that gets a label.
MIN_FONT_SIZE, MIN_PATCH = 9, 22
# A smaller effect rounds to 0 and is drawn in grey.
MIN_EFFECT = 0.005


def drawn_on(
    value: Any, boxes: Mapping[str, Sequence[int]], effects: Mapping[str, float]
) -> Image.Image:
    """The image, given as in an instance, dimmed except for the selected patches.

    A frame's colour shows the sign of its patch's effect, and its width the magnitude. The label is
    the effect in percentage points.
    """
    try:
        image = preprocessing.upright_rgb(preprocessing.open_image(value, None))
    except preprocessing.BadImage as error:
        raise InvaseError(f"No overlay can be drawn: {error}.") from None
    if any(box[2] > image.width or box[3] > image.height for box in boxes.values()):
        raise InvaseError("The patches lie outside this image. Give the one that was explained.")
    drawn = image.point(lambda value: value * 2 // 5)
    pen, line = ImageDraw.Draw(drawn), LINE_WIDTH * min(image.size)
    font = ImageFont.load_default(max(FONT_SIZE * min(image.size), MIN_FONT_SIZE))
    strongest = max([MIN_EFFECT, *map(abs, effects.values())])
    for name, (left, top, right, bottom) in boxes.items():
        effect = effects.get(name, 0.0)
        colour = GREY if abs(effect) < MIN_EFFECT else RAISES if effect > 0 else LOWERS
        width = max(1, round(line * (1 + 5 * abs(effect) / strongest)))
        drawn.paste(image.crop((left, top, right, bottom)), (left, top))
        pen.rectangle((left, top, right - 1, bottom - 1), None, colour, width)
        if colour != GREY and min(right - left, bottom - top) >= MIN_PATCH:
            margin, text = max(1, 2 * line), f"{100 * effect:+.0f}"
            place = left + margin, top + margin
            _, _, end, foot = pen.textbbox(place, text, font, "lt")
            pen.rectangle((left, top, end + margin, foot + margin), colour)
            pen.text(place, text, "white", font, "lt")
    return drawn
