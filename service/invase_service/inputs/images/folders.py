"""Folders of pictures: listing them, explaining them, and drawing the answers on them."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from invase_service.core.answers import Answers
from invase_service.core.batch import Batch
from invase_service.core.networks import Floats
from invase_service.errors import InvalidInput, InvaseError, printable
from invase_service.files.streaming import Part, Rows
from invase_service.files.whole_file import whole_file
from invase_service.inputs.images.overlays import drawn_on
from invase_service.inputs.kind import FileJob

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp"}


def list_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The pictures under a folder, in order of name, and the stray files."""
    found: tuple[list[Path], list[Path]] = [], []
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file():
            found[is_hidden or path.suffix.lower() not in SUFFIXES].append(path)
    return found


def explain_pictures(
    job: FileJob,
    explain: Callable[[Batch], Answers],
    effects: Callable[[Path, Answers], Floats],
) -> Iterator[Part]:
    """The job's data is a folder or one picture. Each answer carries its file's name."""
    data, overlays = job.data, job.overlays
    folder = data if data.is_dir() else data.parent
    paths, strays = list_files(data) if data.is_dir() else ([data], [])
    if not paths:
        raise InvaseError(f"{data} holds no JPEG, PNG or WebP file.")
    for stray in strays:
        print(f"Skipped {printable(str(stray), 200)}: not a picture.", file=sys.stderr)
    for path in paths:
        try:
            answers = explain(Batch([[path]]))
        except InvalidInput as error:
            raise InvaseError(f"{printable(str(path), 200)}: {error.faults[0].detail}.") from None
        name = path.relative_to(folder)
        if overlays:
            by_patch = dict(
                zip(answers.manifest.feature_names, effects(path, answers), strict=True)
            )
            with whole_file(overlays / f"{name}.png") as file:
                drawn_on(path, answers.to_json()[0]["boxes"], by_patch).save(file, "PNG")
        yield Rows({"file": [name.as_posix().encode(errors="replace").decode()]}), answers
