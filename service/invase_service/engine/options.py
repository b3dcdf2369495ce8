"""What a caller may ask of an explanation."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal, get_args

from invase_service.bundle.manifest import Attribution, Label
from invase_service.errors import ErrorDetail, InvalidInput
from invase_service.parsing.cells import ParseError, category_text

Direction = Literal["raises", "lowers"]
_CHOICES = {"attribution": get_args(Attribution), "direction": get_args(Direction)}


@dataclass(frozen=True)
class Options:
    threshold: float = 0.5
    max_features: int | None = None
    contributions: bool = False
    reasons: bool | int = False
    """A number becomes true, and sets `max_reasons`."""
    toward: Label | None = None
    until_agreed: bool | None = None
    """None turns it on for reasons that describe the selection."""
    selection_probabilities: bool = True
    """Whether a response over HTTP lists them."""
    attribution: Attribution | None = None
    """None is the model's default."""
    direction: Direction | None = None
    max_reasons: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InvalidInput([ErrorDetail(("threshold",), "must lie between 0 and 1")])
        if self.max_features is not None and self.max_features < 0:
            raise InvalidInput([ErrorDetail(("max_features",), "must not be negative")])
        if not isinstance(self.reasons, bool) and isinstance(self.reasons, Integral):
            if self.reasons < 0:
                raise InvalidInput([ErrorDetail(("reasons",), "must not be negative")])
            # True equals 1, and options that are equal must mean the same.
            object.__setattr__(self, "max_reasons", int(self.reasons) or None)
        object.__setattr__(self, "reasons", bool(self.reasons))
        if self.attribution is None and self.direction is None and self.toward is None:
            return
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                detail = "must be " + " or ".join(map(repr, choices))
                raise InvalidInput([ErrorDetail((name,), detail)])
        for name in ("attribution", "direction", "toward"):
            if getattr(self, name) is not None and not self.reasons:
                raise InvalidInput([ErrorDetail((name,), "is for reasons, so ask for those too")])
        if self.toward is None:
            return
        try:
            object.__setattr__(self, "toward", category_text(self.toward))
        except ParseError:
            raise InvalidInput([ErrorDetail(("toward",), "must be one of the classes")]) from None

    def as_arguments(self) -> dict[str, Any]:
        """The arguments that differ from the defaults, as a request would give them."""
        given = vars(self) | {"reasons": self.max_reasons or self.reasons, "max_reasons": None}
        return {f.name: given[f.name] for f in fields(self) if given[f.name] != f.default}
