"""Reading and splitting a folder of images that has a sub-folder for each class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from invase_service.errors import InvaseError, printable, quote
from invase_service.modalities.image import preprocessing
from invase_service.modalities.image.folders import list_files
from invase_service.modalities.image.preprocessing import ImageLayout
from invase_training.core.progress import say, track
from invase_training.core.split import check_enough, split
from invase_training.nn.outcomes import MAX_CLASSES

MAX_IMAGES = 20_000
_PARTS = {"train", "test", "val", "valid", "validation"}


@dataclass
class LabelledImages:
    patches: Tensor
    """[images, patches, side, side, 3], bytes."""
    targets: Tensor


@dataclass
class FolderContents:
    classes: list[str]
    fitted: list[tuple[Path, int]]
    audited: list[tuple[Path, int]]
    """From `test/`, if there is one."""


def list_folder(folder: Path) -> FolderContents:
    """Lists and checks the files without opening any image."""
    files, skipped = list_files(folder)
    roots = _roots(folder, files)
    labelled: dict[bool, list[tuple[Path, str]]] = {False: [], True: []}
    for path in files:
        part = next((name for name, root in roots.items() if path.is_relative_to(root)), None)
        inner = path.relative_to(roots[part]).parts if part else ()
        if len(inner) > 1:
            labelled[part == "test"].append((path, inner[0]))
        else:
            skipped.append(path)
    classes = sorted({label for _, label in labelled[False]})
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InvaseError(
            f"{folder} has images of {len(classes)} class(es). Training needs a sub-folder of "
            f"JPEG, PNG or WebP files for each of 2 to {MAX_CLASSES} classes. "
            "For a table, name its file, or a folder of Parquet parts."
        )
    if {name.casefold() for name in classes} <= _PARTS:
        raise InvaseError(
            f"{folder} has only {', '.join(classes)}, which do not look like classes. "
            "Put a sub-folder for each class inside train/ and test/."
        )
    if unknown := {label for _, label in labelled[True]} - set(classes):
        raise InvaseError(f"The class {quote(min(unknown))} is in test/ but not in train/.")
    if len(files) > MAX_IMAGES:
        raise InvaseError(f"There are {len(files):,} images, and the limit is {MAX_IMAGES:,}.")
    check_enough(len(labelled[False]), "images")
    for path in skipped:
        say(f"Skipped {printable(str(path), 200)}: not an image in a class's folder.")
    numbered = ([(path, classes.index(c)) for path, c in labelled[k]] for k in (False, True))
    return FolderContents(classes, *numbered)


def _roots(folder: Path, files: list[Path]) -> dict[str, Path]:
    """The folders that hold the classes. `train` may itself be a class, beside `car` and `bus`."""
    parts = {p.name.casefold(): p for p in folder.iterdir() if p.is_dir()}
    train = parts.get("train")
    inside = [p.relative_to(train).parts for p in files if train and p.is_relative_to(train)]
    nested = [names[0] for names in inside if len(names) > 1]
    if len(set(nested)) > 1 and len(nested) > len(inside) / 2:
        return {name: path for name, path in parts.items() if name in _PARTS}
    return {"train": folder}


def read_images(
    listing: FolderContents, layout: ImageLayout, seed: int
) -> tuple[LabelledImages, LabelledImages]:
    """The training images and the audit's images, each in random order."""
    files = listing.fitted + listing.audited
    side = layout.patch_pixels
    patches = np.empty((len(files), layout.grid**2, side, side, 3), dtype=np.uint8)
    readable = np.ones(len(files), dtype=bool)
    rescaled: list[str] = []
    for index, (path, _) in enumerate(track(files, "Reading images")):
        try:
            image = preprocessing.open_image(path, layout)
            patches[index], _ = preprocessing.cut(image, layout, rescaled.append)
        except preprocessing.BadImage as error:
            say(f"Skipped {printable(str(path), 200)}: {error}.")
            readable[index] = False
    if rescaled:
        say(
            f"Warning: {len(rescaled):,} image(s) use only part of their 16-bit range, so each was "
            "scaled by its own values. If brightness matters, convert them all to 8 bits alike."
        )
    labels = np.array([label for _, label in files])
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(readable))
    fitted, audited = rows[rows < len(listing.fitted)], rows[rows >= len(listing.fitted)]
    check_enough(len(fitted), "readable images")
    if len(set(labels[fitted])) < 2:
        raise InvaseError("Only one class has readable images. Training needs two or more.")
    if len(audited) < 5:
        fitted, audited = (rows[part] for part in split(labels[rows]))
    one_hot = torch.eye(len(listing.classes))[labels]
    first, second = (
        LabelledImages(torch.from_numpy(patches[r]), one_hot[r]) for r in (fitted, audited)
    )
    return first, second
