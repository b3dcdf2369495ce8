"""What a caller may ask of an explanation."""

from dataclasses import dataclass
from typing import get_args

from invase_service.bundle.manifest import Attribution, Label
from invase_service.errors import ErrorDetail, InvalidInput
from invase_service.parsing.cells import ParseError, category_text


@dataclass(frozen=True)
class Options:
    threshold: float = 0.5
    max_features: int | None = None
    contributions: bool = False
    reasons: bool = False
    toward: Label | None = None
    until_agreed: bool | None = None
    """None turns it on for reasons that describe the selection."""
    selection_probabilities: bool = True
    """Whether a response over HTTP lists them."""
    attribution: Attribution | None = None
    """None is the model's default."""

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InvalidInput([ErrorDetail(("threshold",), "must lie between 0 and 1")])
        if self.max_features is not None and self.max_features < 0:
            raise InvalidInput([ErrorDetail(("max_features",), "must not be negative")])
        if self.attribution not in (None, *get_args(Attribution)):
            raise InvalidInput([ErrorDetail(("attribution",), "must be 'selection' or 'shap'")])
        if self.attribution and not self.reasons:
            raise InvalidInput(
                [ErrorDetail(("attribution",), "is for reasons, so ask for those too")]
            )
        if self.toward is None:
            return
        if not self.reasons:
            raise InvalidInput([ErrorDetail(("toward",), "is for reasons, so ask for those too")])
        try:
            # True equals 1, and options that are equal must mean the same.
            object.__setattr__(self, "toward", category_text(self.toward))
        except ParseError:
            raise InvalidInput([ErrorDetail(("toward",), "must be one of the classes")]) from None
