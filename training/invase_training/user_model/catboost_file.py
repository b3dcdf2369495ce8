"""A user model in CatBoost's format, which holds only the hashes of its categories."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.audit_records import Finding
from invase_service.errors import InvaseError, quote
from invase_service.parsing.cells import ParseError, category_text, read_number
from invase_service.user_models.layout import ModelInput, ModelLayout
from invase_service.user_models.runtimes import CatBoost, Columns
from invase_training.data.raw import RawTable
from invase_training.data.targets import as_label
from invase_training.user_model.categories import Categories, as_names, comparable, distinct_values
from invase_training.user_model.tree_files import TreeFile

# How pandas may have spelt a value that our reader gives otherwise. The first wins a tie.
_SPELLINGS: list[Callable[[str], str]] = [
    lambda word: word,
    lambda word: " " + word,
    lambda word: word.title() if word.lower() in ("true", "false") else word,
    lambda word: str(int(text)) if (text := category_text(word)).isdecimal() else word,
    lambda word: f"{int(word)}.0" if word.removeprefix("-").isdecimal() else word,
]
_UNSEEN = "\N{REPLACEMENT CHARACTER}"


class CatBoostFile(TreeFile):
    library = "catboost"
    runtime: CatBoost
    # CatBoost rejects a missing category, so its users fill in one of these.
    _FILLERS = ("nan", "None", "", "NaN", "NA", "N/A", "<NA>", "missing", "Missing", "MISSING",
                "__missing__", "unknown", "Unknown", "null", "?", "-1", "-999")  # fmt: skip
    _PROBED_ROWS = 500

    def _describe(self) -> tuple[str, int]:
        model, loss = self.runtime.model, self.runtime.loss
        if model.get_text_feature_indices() or model.get_embedding_feature_indices():
            raise InvaseError(
                "--model: CatBoost's text and embedding features are not supported. "
                "In Python, pass predictions=model.predict_proba to train a surrogate."
            )
        names = model.feature_names_
        self._count, self._trees = len(names), model.tree_count_
        self._names = None if names == as_names(range(self._count)) else names
        self._classes = [as_label(label) for label in model.classes_]
        is_classifier = self._classes or loss == "CrossEntropy"
        self._scores = "probabilities" if is_classifier else "value"
        if loss == "MultiClassOneVsAll":
            self._scores = "one_vs_all"
        is_multi = loss.startswith("Multi") and not loss.startswith("MultiClass")
        return loss, 2 if is_multi or loss == "RMSEWithUncertainty" else 1

    def inputs(
        self, table: RawTable, ignored: Mapping[str, str], named: Sequence[str]
    ) -> list[ModelInput]:
        inputs = super().inputs(table, ignored, named)
        rows = np.linspace(0, len(table.places) - 1, self._PROBED_ROWS).astype(int)
        columns: Columns = []
        for at, entry in enumerate(inputs):
            values = table.values(entry.name)
            read = _as_text if at in self.runtime.categorical else _as_number
            columns.append(np.array([read(values[row]) for row in rows], object))
        layout = self.layout(inputs, {})
        for at in self.runtime.categorical:
            name, probe = inputs[at].name, _Probe(self.runtime, layout, columns, at)
            spell = probe.spelling()
            held = list(dict.fromkeys(map(spell, distinct_values(table, name))))
            doubtful = [word for word in held if not comparable([word])]
            known = [w for w in dict.fromkeys([*doubtful, *self._FILLERS]) if probe.knows(w)]
            fillers = [word for word in known if word not in held] or known
            vocabulary = [word for word in held if word not in doubtful or word in known]
            missing = next((w for w in fillers if not comparable([w]) or w not in held), "nan")
            fields = {"type": "string", "vocabulary": vocabulary, "missing": missing}
            inputs[at] = inputs[at].model_copy(update=fields)
            if not probe.recognised(list(map(spell, columns[at]))) and self._uses(at):
                message = (
                    f"Your model uses {quote(name)}, but seems to know none of its values. If it "
                    "was fitted on codes or on other spellings, its predictions here are wrong."
                )
                self.findings.append(Finding(code="category_codes", message=message))
        return inputs

    def _uses(self, at: int) -> bool:
        # A model without leaf weights has no importances.
        model = self.runtime.model
        return bool(model.get_leaf_weights().any() and model.get_feature_importance()[at] > 0)

    def categories(
        self, table: RawTable, inputs: list[ModelInput], given: Categories, raw: Sequence[str]
    ) -> Categories:
        if texts := [e.name for e in inputs if e.type == "string" and e.name in given]:
            raise InvaseError(f"--model-categories: CatBoost takes {quote(texts[0])} by name.")
        return given


class _Probe:
    """Tries words in one column. A word is known if it acts otherwise than a new word does."""

    def __init__(self, runtime: CatBoost, layout: ModelLayout, columns: Columns, at: int) -> None:
        self._runtime, self._layout, self._columns, self._at = runtime, layout, columns, at
        self._rows = len(columns[at])
        self._unseen = self._scores([_UNSEEN] * self._rows)

    def spelling(self) -> Callable[[str], str]:
        """The spelling under which the model knows most of the column's values."""
        distinct: dict[tuple[str, ...], Callable[[str], str]] = {}
        for spell in _SPELLINGS:
            distinct.setdefault(tuple(map(spell, self._columns[self._at])), spell)
        return distinct[max(distinct, key=self.recognised)]

    def knows(self, word: str) -> bool:
        return self.recognised([word] * self._rows) > 0

    def recognised(self, words: Sequence[str]) -> int:
        """In how many rows the model knows the word."""
        return int((self._scores(words) != self._unseen).any(1).sum())

    def _scores(self, words: Sequence[str]) -> Floats:
        columns = list(self._columns)
        columns[self._at] = np.array(words, object)
        return self._runtime.run(columns, self._layout)


def _as_text(value: Any) -> str:
    return as_names([value])[0] if value == value and value is not None else "nan"


def _as_number(value: Any) -> float:
    try:
        return read_number(_as_text(value), ".")[0]
    except ParseError:
        return math.nan
