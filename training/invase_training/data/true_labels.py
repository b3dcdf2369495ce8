"""`--target` with a user model: the true labels, which only the audit uses."""

import re
from dataclasses import replace

import numpy as np

from invase_service.bundle.manifest import Label, label_text
from invase_service.errors import InvaseError, quote
from invase_service.evaluation.model_summary import quote_list
from invase_service.parsing.cells import category_text
from invase_training.core.progress import say
from invase_training.data.raw import RawTable
from invase_training.data.targets import SEVERAL_COLUMNS, Labels, read_target

MAX_NAMED = 6
# A correlation with the labels below this z-score means that the scores are for the other class.
REVERSED_Z_SCORE = -3.0


def with_true_labels(table: RawTable, name: str, labels: Labels, positive: Label | None) -> Labels:
    """Adds `truth` to a model's outputs. The true labels name classes that had no names."""
    target = labels.target
    true = read_target(table, name, target.task, imitates=False)
    found, classes = true.target.classes, target.classes
    indices = [_class_index(label, classes) for label in found]
    if len(set(indices) - {None}) < len(found):
        if len(found) != len(classes) or classes != list(range(len(classes))):
            raise InvaseError(
                f"--target: {quote(name)} holds {quote_list(found, MAX_NAMED)}, but the model's "
                f"classes are {quote_list(classes, MAX_NAMED)}. Give them the same names."
            )
        chosen = None if positive is None or len(found) > 2 else _class_index(positive, found)
        ordered = found[::-1] if chosen == 0 else found
        indices = [ordered.index(label) for label in found]
        pairs = [f"{index} for {quote(label)}" for index, label in enumerate(ordered)]
        say(f"The model's classes are taken to stand: {', '.join(pairs[:MAX_NAMED])}")
        if len(found) == 2:
            _check_direction(labels, true, ordered)
        if target.name != SEVERAL_COLUMNS or chosen is not None:
            target = target.model_copy(update={"classes": ordered})
    truth = np.full((len(true.present), labels.values.shape[1]), np.nan)
    truth[true.present] = (
        true.values @ np.eye(len(classes))[np.array(indices)] if classes else true.values
    )
    assert true.target.labels
    named = dict(zip(indices, found, strict=True))
    column = true.target.labels.model_copy(
        update={"classes": list(map(named.get, range(len(classes))))}
    )
    target = target.model_copy(update={"labels": column})
    return replace(labels, target=target, truth=truth)


def _class_index(label: Label, classes: list[Label]) -> int | None:
    """The label's index among the classes, by name or by a suffix such as that of `p_yes`."""
    texts = [category_text(other).casefold() for other in classes]
    text = category_text(label).casefold()
    ending = re.compile(rf".*[_ .:]{re.escape(text)}")
    for matches in (
        [label_text(other) == label_text(label) for other in classes],
        [other == text for other in texts],
        [bool(ending.fullmatch(other)) for other in texts],
    ):
        if sum(matches) == 1:
            return matches.index(True)
    return None


def _check_direction(labels: Labels, true: Labels, ordered: list[Label]) -> None:
    scores = labels.values[true.present[labels.present], 1]
    is_second = true.values[labels.present[true.present], true.target.classes.index(ordered[1])]
    if len(scores) and scores.std() and is_second.std():
        z_score = np.corrcoef(scores, is_second)[0, 1] * len(scores) ** 0.5
        if z_score < REVERSED_Z_SCORE:
            raise InvaseError(
                f"The model's class 1 was taken for {quote(ordered[1])}, but it goes with "
                f"{quote(ordered[0])}. Name the label that it stands for with --positive."
            )
