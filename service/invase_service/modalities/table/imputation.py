"""What the networks get for a value that training never saw, and the warnings that say so."""

from typing import Any

from invase_service.bundle.manifest import Feature
from invase_service.errors import quote
from invase_service.modalities.table.formatting import format_number

USER_MODEL_REMARK = " The user model gets the original value, and treats it in its own way."
# With this many categories that occur once, the networks have learnt what a rare category implies,
# which says more about a new one than the commonest does.
MIN_SINGLETONS = 15


def with_substitutes(feature: Feature, singletons: int) -> Feature:
    """Chooses a feature's substitutes. `singletons` counts its categories that occur once."""
    if feature.categories is None:
        typical: float | str | None = feature.percentiles[len(feature.percentiles) // 2 - 1]
    else:
        typical = next(iter(feature.categories), None)
    is_closed = feature.kind in ("category", "boolean") and singletons < MIN_SINGLETONS
    return feature.model_copy(
        update={
            "if_missing": None if feature.has_missing else typical,
            "if_unseen": typical if is_closed else None,
        }
    )


def missing_message(feature: Feature) -> str:
    return f"Missing here, but never in training. {_treatment(feature, feature.if_missing)}"


def unseen_message(feature: Feature, value: Any) -> str:
    return f"{quote(value)} was not seen in training. {_treatment(feature, feature.if_unseen)}"


def out_of_range_message(feature: Feature) -> str:
    kept = f", but keep the date's own {' and '.join(feature.rhythms)}" if feature.rhythms else ""
    return f"Far outside the range seen in training. The networks use the nearest end of it{kept}."


def _treatment(feature: Feature, substitute: float | str | None) -> str:
    if substitute is None:
        return "The networks use no substitute, so their prediction may be unreliable."
    if isinstance(substitute, str):
        return f"The networks use the commonest value, {quote(substitute)}."
    return f"The networks use the median, {format_number(feature, substitute)}."
