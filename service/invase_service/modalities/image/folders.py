"""Folders of images: listing them, explaining them, and writing overlays."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from invase_service.arrays import Floats
from invase_service.data.batch import Batch
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.streaming import Part, Rows
from invase_service.errors import InvalidInput, InvaseError, printable
from invase_service.modalities.image.overlays import drawn_on
from invase_service.modalities.modality import FileJob
from invase_service.runtime.atomic_write import atomic_write

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp"}


def list_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images under a folder, sorted by name, and all other files."""
    found: tuple[list[Path], list[Path]] = [], []
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file():
            found[is_hidden or path.suffix.lower() not in SUFFIXES].append(path)
    return found


def explain_images(
    job: FileJob,
    explain: Callable[[Batch], ExplanationBatch],
    effects: Callable[[Path, ExplanationBatch], Floats],
) -> Iterator[Part]:
    """The job's data is a folder or one image. Each explanation carries its file's name."""
    data, overlays = job.data, job.overlays
    folder = data if data.is_dir() else data.parent
    paths, skipped = list_files(data) if data.is_dir() else ([data], [])
    if not paths:
        raise InvaseError(f"{data} holds no JPEG, PNG or WebP file.")
    for path in skipped:
        print(f"Skipped {printable(str(path), 200)}: not an image.", file=sys.stderr)
    for path in paths:
        try:
            explanations = explain(Batch([[path]]))
        except InvalidInput as error:
            raise InvaseError(f"{printable(str(path), 200)}: {error.faults[0].detail}.") from None
        name = path.relative_to(folder)
        if overlays:
            by_patch = dict(
                zip(explanations.manifest.feature_names, effects(path, explanations), strict=True)
            )
            with atomic_write(overlays / f"{name}.png") as file:
                drawn_on(path, explanations.to_json()[0]["boxes"], by_patch).save(file, "PNG")
        yield Rows({"file": [name.as_posix().encode(errors="replace").decode()]}), explanations
