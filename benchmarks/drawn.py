"""Families of images in which one small object, at a known place, decides the class.

A family's function takes a class and a random generator. It gives a background, the ink, and a
stencil that says where the ink goes. The stencil is blank for the class `nothing`.
"""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 224
# From Debian's package dataset-fashion-mnist.
FASHION = Path("/usr/share/datasets/fashion-mnist")
GARMENTS = {"top": 0, "trousers": 1, "dress": 3, "trainer": 7, "bag": 8}


def rings(label, rng):
    """A black or white ring or cross, about a patch wide, among coloured clutter."""
    stencil, pen = _blank((SIDE, SIDE))
    size = int(rng.integers(24, 33))
    left, top = rng.integers(0, SIDE - size, 2).tolist()
    right, bottom = left + size, top + size
    if label == "ring":
        pen.ellipse((left, top, right, bottom), None, 255, 6)
    elif label == "cross":
        pen.line((left, top + size // 2, right, top + size // 2), 255, 7)
        pen.line((left + size // 2, top, left + size // 2, bottom), 255, 7)
    return _clutter(rng), ["black", "white"][rng.integers(2)], stencil


def marks(label, rng):
    """A small dark spot or scratch on a smooth coloured background."""
    size = (256, 192)
    corners = Image.fromarray(rng.integers(110, 250, (3, 3, 3), dtype=np.uint8))
    stencil, pen = _blank(size)
    centre = _place(size, 24, rng)
    if label == "spot":
        pen.circle(centre.tolist(), rng.uniform(5, 11), 255)
    else:
        reach = rng.uniform(12, 24) * _direction(rng.uniform(0, np.pi))
        pen.line([*(centre - reach), *(centre + reach)], 255, 3)
    return corners.resize(size, Image.Resampling.BICUBIC), _colour(rng, 10, 70), stencil


def faults(label, rng):
    """A crack, a stain or nothing at all, on a grainy surface."""
    size = (320, 320)
    coarse = Image.fromarray(rng.normal(0, 9, (40, 12)).astype(np.float32))
    grain = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC)) + rng.normal(0, 6, size)
    surface = (grain[..., None] + _colour(rng, 130, 210)).clip(0, 255).astype(np.uint8)
    stencil, pen = _blank(size)
    centre = _place(size, 40, rng)
    if label == "crack":
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.7, 8)
        path = np.cumsum(9 * _direction(angles).T, 0)
        pen.line((centre + path - path.mean(0)).flatten().tolist(), 255, 3)
    elif label == "stain":
        for offset in rng.normal(0, 6, (5, 2)):
            pen.circle((centre + offset).tolist(), rng.uniform(5, 11), 190)
        stencil = stencil.filter(ImageFilter.GaussianBlur(1.5))
    return Image.fromarray(surface), _colour(rng, 20, 80), stencil


def garments(label, rng):
    """An item from Fashion-MNIST, about two patches wide, among coloured clutter."""
    items = _fashion()[label]
    size = int(rng.integers(44, 65))
    item = Image.fromarray(items[rng.integers(len(items))])
    item = item.resize((size, size), Image.Resampling.BICUBIC)
    place = tuple(rng.integers(0, SIDE - size, 2).tolist())
    ink, stencil = Image.new("L", (SIDE, SIDE)), Image.new("L", (SIDE, SIDE))
    ink.paste(item, place)
    stencil.paste(item.point(lambda value: min(255, 8 * value)), place)
    return _clutter(rng), ink.convert("RGB"), stencil


def signs(label, rng):
    """A star, an arrow, a letter or nothing, in any dark colour, on stripes and pale dots."""
    size = (400, 260)
    across, down = np.meshgrid(*map(np.arange, size))
    wave = rng.uniform(0.05, 0.25) * _direction(rng.uniform(0, np.pi))
    stripes = 20 * np.sin(across * wave[0] + down * wave[1])[..., None] + _colour(rng, 150, 230)
    background = Image.fromarray(stripes.astype(np.uint8))
    for _ in range(25):
        dot = _place(size, 0, rng).tolist(), rng.uniform(4, 14), _colour(rng, 120, 256)
        ImageDraw.Draw(background).circle(*dot)
    stencil, pen = _blank(size)
    centre, radius, turn = _place(size, 30, rng), rng.uniform(16, 28), rng.uniform(0, 2 * np.pi)
    if label == "letter":
        pen.text(centre.tolist(), "K", 255, anchor="mm", stroke_width=1, font_size=2.2 * radius)
    elif label != "nothing":
        star = np.tile([1, 0.4], 5) * np.exp(1j * np.pi * np.arange(10) / 5)
        arrow = np.array([1, 0.6j, 0.2j, -1 + 0.2j, -1 - 0.2j, -0.2j, -0.6j])
        points = radius * np.exp(1j * turn) * (star if label == "star" else arrow)
        pen.polygon([(centre[0] + p.real, centre[1] + p.imag) for p in points], 255)
    return background, _colour(rng, 0, 110), stencil


FAMILIES = {
    "rings": (rings, ["cross", "ring"]),
    "ring-or-not": (rings, ["nothing", "ring"]),
    "marks": (marks, ["scratch", "spot"]),
    "faults": (faults, ["crack", "nothing", "stain"]),
    "garments": (garments, sorted(GARMENTS)),
    "signs": (signs, ["arrow", "letter", "nothing", "star"]),
}


def write_folder(family, folder, per_class, seed):
    """Returns, for each file, which of its pixels are the object's."""
    (draw, labels), rng, objects = FAMILIES[family], np.random.default_rng(seed), {}
    for label in labels:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for index in range(per_class):
            image, ink, stencil = draw(label, rng)
            image.paste(ink, mask=stencil)
            path = folder / label / f"{index:03}.png"
            image.save(path, compress_level=1)
            objects[path] = np.asarray(stencil) > 127
    return objects


def _blank(size):
    stencil = Image.new("L", size)
    return stencil, ImageDraw.Draw(stencil)


def _colour(rng, least=0, most=256):
    return tuple(rng.integers(least, most, 3).tolist())


def _place(size, margin, rng):
    return rng.uniform(margin, np.array(size) - margin)


def _direction(angle):
    return np.array([np.cos(angle), np.sin(angle)])


def _clutter(rng):
    image = Image.new("RGB", (SIDE, SIDE), _colour(rng, 90, 200))
    pen = ImageDraw.Draw(image)
    for _ in range(40):
        x, y = rng.integers(-10, SIDE, 2).tolist()
        width, height = rng.integers(8, 40, 2).tolist()
        kind = rng.integers(3)
        if kind == 0:
            pen.rectangle((x, y, x + width, y + height), _colour(rng))
        elif kind == 1:
            pen.polygon([(x, y), (x + width, y), (x, y + height)], _colour(rng))
        else:
            pen.line((x, y, x + width, y + height - 24), _colour(rng), 2)
    return image


@cache
def _fashion():
    def read(name, header):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, -1, header)

    items = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read("train-labels-idx1-ubyte.gz", 8)
    return {name: items[labels == number] for name, number in GARMENTS.items()}
