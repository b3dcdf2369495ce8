"""Pictures of one small object, a ring or a cross, at a random place among clutter."""

import numpy as np
from PIL import Image, ImageDraw

SIDE = 224


def draw_picture(label, rng):
    """The picture, and the object's box."""

    def colour():
        return tuple(rng.integers(0, 256, 3).tolist())

    picture = Image.new("RGB", (SIDE, SIDE), tuple(rng.integers(90, 200, 3).tolist()))
    pen = ImageDraw.Draw(picture)
    for _ in range(40):
        x, y = rng.integers(-10, SIDE, 2).tolist()
        width, height = rng.integers(8, 40, 2).tolist()
        kind = rng.integers(3)
        if kind == 0:
            pen.rectangle((x, y, x + width, y + height), colour())
        elif kind == 1:
            pen.polygon([(x, y), (x + width, y), (x, y + height)], colour())
        else:
            pen.line((x, y, x + width, y + height - 24), colour(), 2)
    size = int(rng.integers(24, 33))
    left, top = rng.integers(0, SIDE - size, 2).tolist()
    right, bottom = left + size, top + size
    ink = ["black", "white"][rng.integers(2)]
    if label == "ring":
        pen.ellipse((left, top, right, bottom), None, ink, 6)
    else:
        pen.line((left, top + size // 2, right, top + size // 2), ink, 7)
        pen.line((left + size // 2, top, left + size // 2, bottom), ink, 7)
    return picture, (left, top, right, bottom)


def write_folder(folder, per_class, seed):
    """Returns each file's object box."""
    rng, boxes = np.random.default_rng(seed), {}
    for label in ("cross", "ring"):
        (folder / label).mkdir(parents=True, exist_ok=True)
        for index in range(per_class):
            path = folder / label / f"{index:03}.png"
            picture, boxes[path] = draw_picture(label, rng)
            picture.save(path)
    return boxes
