"""`train`: from a table, its column of text or a folder of images to a new version of a model."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
from threadpoolctl import threadpool_limits

from invase_service import Explainer
from invase_service.bundle.manifest import Attribution, Label, Method
from invase_service.bundle.promotion import read_promotion
from invase_service.bundle.publish import earlier_features, output_folder
from invase_service.errors import InvaseError, needs_extra
from invase_service.loading import load_version
from invase_service.readers.parquet_parts import holds_parquet
from invase_service.readers.source import ReadOptions
from invase_training.core.modality import TrainingModality
from invase_training.core.request import Request
from invase_training.core.settings import BACKBONE, Device, Settings, Task, check_choice
from invase_training.core.threads import torch_threads
from invase_training.data.column_names import with_names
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
    model: Any = None,
    model_inputs: Sequence[str] = (),
    model_categories: str | os.PathLike[str] | Mapping[str, Sequence[Any]] | None = None,
    trust_pickle: bool = False,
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
    attribution: Attribution | None = None,
) -> Explainer:
    """Train a model, audit it, and publish it as a new version under `out`.

    For a table or text, give `target` to learn from labels, or `predictions` or `model` to explain
    a model that you already have. For images, give none of them. The arguments match the options
    of `invase train`. Progress goes to stderr.

    Args:
        data: A table in memory (such as a pandas or polars frame), the path of a table file or
            Parquet folder, or a folder with one sub-folder of images per class.
        out: The model's folder, or its `s3://`, `gs://` or `az://` URL. Each run adds a numbered
            version to it.
        target: The column to predict. With `predictions` or `model`, the column of true labels,
            which the audit scores your model on.
        text: A text column. The model reads only this column, and selects among its words.
        predictions: The column that holds your model's outputs, one column of probabilities per
            class, or your model's `predict` or `predict_proba`. A function is called with the
            frame (without `target`, `drop`, `group` and `weight`) and, for a table, with augmented
            rows. With `model`, the columns are only used to check its outputs.
        model: Your model, which then gives the full predictions: a fitted LightGBM, XGBoost,
            CatBoost or scikit-learn model, its saved file, an ONNX file, or an MLflow model's
            folder or URI. Needs `method="staged"`.
        model_inputs: The columns that `model` takes, in its order. By default they are matched by
            name, or in the table's order if the model takes one matrix.
        model_categories: For columns that `model` takes as codes, where its file does not say:
            each one's categories in the order of their codes, as a dict or a JSON file's path.
        trust_pickle: Allow `model` to be a pickle or joblib file. Loading one can run any code.
        time: A column of dates or numbers. The audit holds out the latest rows.
        group: A column whose rows with equal values stay on one side of every split. It is not
            used as a feature.
        weight: A column of non-negative sample weights, for training and for the audit's scores.
            It is not used as a feature.
        test: A second table or file to audit on, instead of rows held out of `data`.
        wording: Labels, groups and special values for reasons, as the path of a TOML file or the
            equivalent dict.
        task: `"classification"` or `"regression"`. `"auto"` infers it from the target.
        positive: The positive class of a binary target.
        cutoff: The probability from which the label is `positive`; 0.5 by default. It needs
            `positive` unless the classes are 0 and 1, false and true, or no and yes.
        drop: Columns to leave out.
        categorical: Columns to read as categories, whatever they look like.
        numeric: Columns to read as numbers. Other values in them are read as missing.
        method: `"staged"`, the published INVASE algorithm (`"joint"`), or `"l2x"`.
        penalty: The sparsity penalty, in nats per selected feature. A higher one gives shorter
            explanations. `"auto"` chooses it from the data.
        max_features: The most features in a selection. `"l2x"` needs it, and selects that many.
        seed: The random seed, from 0 to 2**32 - 1. It does not affect which rows are held out.
        device: `"cpu"`, `"cuda"` or `"auto"`, for the image backbone.
        backbone: The name or folder of a pretrained model: DINOv2 for images, or an encoder for
            text. Each has its own default.
        effort: A multiplier on the number of training steps, from 0.01 to 100. Use 0.2 for a
            first look.
        encoding: The file's text encoding. Detected by default.
        separator: The file's column separator. Detected by default.
        decimal: The decimal mark. Detected by default.
        header_row: The number of the row that holds the column names, counting from 1. Detected
            by default.
        date_order: How to read a date such as 03/04/2024. Detected by default.
        strict: Publish nothing if the audit has a serious finding.
        attribution: What reasons describe unless a request says otherwise: `"selection"` or, for
            a table, `"shap"`. By default it is `"shap"` where that is exact.

    Returns:
        An `Explainer` of the new version.

    Raises:
        InvaseError: The data or an argument is invalid. Nothing is written.
        ModelRejected: `strict` is set and the audit has a serious finding. Its `details` hold the
            findings and metrics.

    Example:
        ```python
        import pandas as pd
        from invase_training import train

        penguins = pd.read_csv("penguins.csv")
        explainer = train(penguins, target="species", drop=["year"], out="models/penguins")
        print(explainer.explain(penguins.head(1))[0].selected_features)
        ```
    """
    try:
        fixed_penalty = None if penalty == "auto" else float(penalty)
    except ValueError:
        fixed_penalty = 0.0
    settings = Settings(method, fixed_penalty, max_features, seed, device, effort, attribution)
    check_choice("--task", task, Task)
    if decimal not in (None, ".", ",") or date_order not in (None, "day-first", "month-first"):
        raise InvaseError("--decimal is '.' or ',', and --date-order is day-first or month-first.")
    folder = output_folder(out)
    # A damaged promotion is better found now than after training.
    read_promotion(folder)
    if hasattr(predictions, "predict") and not hasattr(predictions, "columns"):
        predictions = getattr(
            predictions, "predict_proba" if hasattr(predictions, "predict_proba") else "predict"
        )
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
        model_categories=model_categories,
        trust_pickle=trust_pickle,
    )
    # A stream of rows can be read only once, and both training and its hash need them.
    request = with_names(request)
    with _reproducible(seed):
        modality = _open_modality(request, settings)
        origin = provenance(request, settings, modality.description.model_source)
        return Explainer(*load_version(run_pipeline(modality, settings, origin, folder, strict)))


def _open_modality(request: Request, settings: Settings) -> TrainingModality:
    """Chooses the modality. No other part of the pipeline branches on it."""
    path = Path(request.data) if isinstance(request.data, str | os.PathLike) else None
    is_images = path and path.is_dir() and not holds_parquet(path)
    if settings.attribution == "shap" and (is_images or request.text is not None):
        raise InvaseError("--attribution shap is only for models of tables.")
    if is_images:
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
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        torch_threads(1),
        threadpool_limits(1, "blas"),
    ):
        torch.manual_seed(seed)
        yield
