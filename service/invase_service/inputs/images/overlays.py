"""A picture with its selected patches drawn on it."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from invase_service.core.steps import GREY, LOWERS, RAISES
from invase_service.errors import InvaseError
from invase_service.inputs.images import pictures

# A smaller picture is enlarged, so that the figures fit in its patches.
LEAST_SIDE, MOST_ENLARGED_SIDE = 448, 2048
# An effect under this is written as 0, and has no direction.
LEAST_EFFECT = 0.005


def drawn_on(
    value: Any, boxes: Mapping[str, Sequence[int]], effects: Mapping[str, float]
) -> Image.Image:
    """The picture, given as in an instance, dimmed but for the selected patches.

    A frame's colour gives the direction of its patch's effect, and its width the strength. The
    figure is the effect in points of probability.
    """
    try:
        picture = pictures.upright_rgb(pictures.open_picture(value, None))
    except pictures.BadPicture as error:
        raise InvaseError(f"No overlay can be drawn: {error}.") from None
    if any(box[2] > picture.width or box[3] > picture.height for box in boxes.values()):
        raise InvaseError("The patches lie outside this picture. Give the one that was explained.")
    zoom = max(1, min(-(-LEAST_SIDE // min(picture.size)), MOST_ENLARGED_SIDE // max(picture.size)))
    if zoom > 1:
        picture = picture.resize((picture.width * zoom, picture.height * zoom))
    drawn = picture.point(lambda value: value * 2 // 5)
    pen, unit = ImageDraw.Draw(drawn), min(picture.size) / LEAST_SIDE
    font = ImageFont.load_default(max(13 * unit, 6))
    strongest = max([LEAST_EFFECT, *map(abs, effects.values())])
    for name, box in boxes.items():
        left, top, right, bottom = (zoom * edge for edge in box)
        effect = effects.get(name, 0.0)
        colour = GREY if abs(effect) < LEAST_EFFECT else RAISES if effect > 0 else LOWERS
        width = max(1, round(unit * (1 + 4 * abs(effect) / strongest)))
        drawn.paste(picture.crop((left, top, right, bottom)), (left, top))
        pen.rectangle((left, top, right - 1, bottom - 1), None, colour, width)
        if abs(effect) >= LEAST_EFFECT:
            place, text = (left + 2 * unit, top + 2 * unit), f"{100 * effect:+.0f}"
            _, _, end, foot = pen.textbbox(place, text, font, "lt")
            pen.rectangle((left, top, end + 2 * unit, foot + 2 * unit), colour)
            pen.text(place, text, "white", font, "lt")
    return drawn
