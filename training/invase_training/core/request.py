"""The data and data options of a training run. Each modality uses the fields that apply."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from invase_service.bundle.manifest import Label
from invase_service.readers.source import ReadOptions
from invase_training.core.settings import BACKBONE, Task


@dataclass(frozen=True)
class Request:
    data: Any
    target: str | None = None
    predictions: str | Sequence[str] | Callable[[Any], Any] | None = None
    task: Task = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    positive: Label | None = None
    cutoff: float | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    backbone: str = BACKBONE
    earlier_order: Sequence[str] = ()
    """The previous version's features, whose order a new one keeps."""
    model: Any = None
    model_inputs: Sequence[str] = ()
    time: str | None = None
    group: str | None = None
    weight: str | None = None
    test: Any = None
    wording: str | os.PathLike[str] | Mapping[str, Any] | None = None
    text: str | None = None
    model_categories: Any = None
    trust_pickle: bool = False
