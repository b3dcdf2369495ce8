"""The training settings that all modalities share."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

from invase_service.bundle.manifest import Attribution, Method
from invase_service.errors import InvaseError, quote
from invase_training.core.config import CONFIG, StagedConfig

BACKBONE = "facebook/dinov2-small"

Task = Literal["auto", "classification", "regression"]
Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Settings:
    method: Method = "staged"
    penalty: float | None = None
    """Nats per selected feature. None chooses it automatically."""
    max_features: int | None = None
    seed: int = 0
    device: Device = "auto"
    effort: float = 1.0
    """Scales the number of steps of every stage."""
    attribution: Attribution | None = None
    """The bundle's default. None chooses SHAP values where they are exact."""
    config: StagedConfig = field(default_factory=lambda: CONFIG)

    def __post_init__(self) -> None:
        check_choice("--method", self.method, Method)
        check_choice("--device", self.device, Device)
        check_choice("--attribution", self.attribution or "shap", Attribution)
        if self.penalty is not None and not 0 < self.penalty < math.inf:
            raise InvaseError("--penalty must be 'auto' or a number above 0, such as 0.003.")
        if self.max_features is not None and self.max_features < 1:
            raise InvaseError("--max-features must be 1 or more.")
        if self.method == "l2x" and self.max_features is None:
            raise InvaseError("--method l2x selects a fixed number: give it as --max-features K.")
        if not 0 <= self.seed < 2**32:
            raise InvaseError("--seed must be a whole number from 0 to 4294967295.")
        if not 0.01 <= self.effort <= 100:
            raise InvaseError("--effort must lie between 0.01 and 100.")


def check_choice(option: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise InvaseError(
            f"{option} must be one of {', '.join(get_args(choices))}, not {quote(value)}."
        )
