"""`train`: from a table, its column of text or a folder of images to a new version of a model."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch

from invase_service import Explainer
from invase_service.bundle.manifest import Label, Method
from invase_service.bundle.promotion import read_promotion
from invase_service.errors import InvaseError, needs_extra
from invase_service.readers.parquet_parts import holds_parquet
from invase_service.readers.source import ReadOptions
from invase_training.core.modality import TrainingModality
from invase_training.core.request import Request
from invase_training.core.settings import BACKBONE, Device, Settings, Task, check_choice
from invase_training.core.threads import torch_threads
from invase_training.data.column_names import with_names
from invase_training.export.publish import check_writable, earlier_features
from invase_training.methods.table.training import TableTraining
from invase_training.methods.text.training import TextTraining
from invase_training.pipeline import run_pipeline
from invase_training.provenance import provenance


def train(
    data: Any,
    *,
    out: str | os.PathLike[str],
    target: str | None = None,
    text: str | None = None,
    predictions: str | Sequence[str] | Callable[[Any], Any] | None = None,
    model: str | os.PathLike[str] | None = None,
    model_inputs: Sequence[str] = (),
    time: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    test: Any = None,
    wording: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    task: Task = "auto",
    positive: Label | None = None,
    cutoff: float | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    method: Method = "staged",
    penalty: float | Literal["auto"] = "auto",
    max_features: int | None = None,
    seed: int = 0,
    device: Device = "auto",
    backbone: str | os.PathLike[str] = BACKBONE,
    effort: float = 1.0,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header_row: int | None = None,
    date_order: Literal["day-first", "month-first"] | None = None,
    strict: bool = False,
) -> Explainer:
    """Train on `data`, write a new version under `out`, and return an `Explainer` of it.

    `data` is a table in memory, such as a frame, or a file's path. Give `target`, the column to
    predict, or else `predictions`, to explain a model that you already have: the column or
    columns that hold its outputs, or its `predict` or `predict_proba`, which is called with the
    frame, less the columns in `drop`, and then with many mixtures of its rows. With both,
    `target` holds the true labels, and the audit scores your model on them.

    `model` is the path of your model's ONNX file, which then gives the full predictions itself.
    `model_inputs` names the columns that it takes, in its order, where they cannot be told.

    The audit holds out the latest rows by the column `time`, and keeps together the rows that
    share a value of `group`. `test` is a second frame or file, to audit on instead. The column
    `weight` says how much each row counts.

    `wording` gives reasons your own words. It is the path of a TOML file, or the same as a dict.

    With `text`, the model reads that column alone, and selects among its words.

    `data` may also be a folder with a sub-folder of images for each class; then give neither.

    With `strict`, a serious finding raises `ModelRejected`, and nothing is published.

    The other arguments are the options of `invase train`. Progress goes to stderr. A mistake in
    the data or the arguments raises `InvaseError`, and nothing is written.
    """
    try:
        price = None if penalty == "auto" else float(penalty)
    except ValueError:
        price = 0.0
    settings = Settings(method, price, max_features, seed, device, effort)
    check_choice("--task", task, Task)
    if decimal not in (None, ".", ",") or date_order not in (None, "day-first", "month-first"):
        raise InvaseError("--decimal is '.' or ',', and --date-order is day-first or month-first.")
    folder = Path(out)
    check_writable(folder)
    # A damaged promotion is better found now than after training.
    read_promotion(folder)
    request = Request(
        data,
        target,
        predictions,
        task,
        drop,
        categorical,
        numeric,
        positive,
        cutoff,
        ReadOptions(encoding, separator, decimal, header_row, date_order),
        str(backbone),
        earlier_features(folder),
        model,
        model_inputs,
        time,
        group,
        weight,
        test,
        wording=wording,
        text=text,
    )
    # A stream of rows can be read only once, and both training and its hash need them.
    request = with_names(request)
    with _reproducible(seed):
        kind = _read(request, settings)
        made = provenance(request, settings)
        return Explainer.load(run_pipeline(kind, settings, made, folder, strict))


def _read(request: Request, settings: Settings) -> TrainingModality:
    """The one place that tells the kinds of input apart."""
    path = Path(request.data) if isinstance(request.data, str | os.PathLike) else None
    if path and path.is_dir() and not holds_parquet(path):
        with needs_extra("images"):
            from invase_training.methods.image.training import ImageTraining
        return ImageTraining(request, settings)
    if request.text is not None:
        return TextTraining(request, settings)
    return TableTraining(request, settings)


@contextmanager
def _reproducible(seed: int) -> Iterator[None]:
    """The one place that seeds. The caller's random state and thread count are put back.

    All networks but the image backbone are so small that a second thread gains little, and stalls
    them when its core is busy. With one, their result does not depend on how many cores there are.
    """
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), torch_threads(1):
        torch.manual_seed(seed)
        yield
