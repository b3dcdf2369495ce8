"""Statistics of the selections, shared by the training audit and `invase audit`."""

from collections import Counter
from collections.abc import Sequence

from invase_service.arrays import Indices, Mask
from invase_service.bundle.audit_records import FeatureSet
from invase_service.bundle.manifest import Target, label_text

MAX_LISTED = 10


def common_sets(names: Sequence[str], selected: Mask) -> list[FeatureSet]:
    """The most frequent selections, each with its share of the rows."""
    counts = Counter(tuple(row.nonzero()[0].tolist()) for row in selected)
    return [
        FeatureSet(features=[names[i] for i in chosen], share=count / len(selected))
        for chosen, count in counts.most_common(MAX_LISTED)
    ]


def rates_by_class(
    target: Target, names: Sequence[str], selected: Mask, labels: Indices
) -> dict[str, dict[str, float]]:
    """Each feature's selection rate within each of the most frequent classes."""
    frequent = Counter(labels.tolist()).most_common(MAX_LISTED) if target.classes else []
    return {
        label_text(target.classes[label]): dict(
            zip(names, selected[labels == label].mean(0).tolist(), strict=True)
        )
        for label, _ in sorted(frequent)
    }
