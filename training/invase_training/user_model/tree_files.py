"""What native files of boosted trees share, and those of LightGBM and XGBoost."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Label
from invase_service.errors import InvaseError, quote
from invase_service.user_models.layout import ModelInput, ModelLayout, Scores
from invase_service.user_models.runtimes import Columns, LightGbm, XgBoost
from invase_training.core.settings import Task
from invase_training.data.raw import RawTable
from invase_training.data.targets import as_label
from invase_training.user_model.categories import (
    REMEDY,
    Categories,
    as_names,
    assign_in_order,
    comparable,
    distinct_values,
)
from invase_training.user_model.matching import match_slots, slots_for
from invase_training.user_model.saved_model import SavedModel

# For a row's cost, which is counted and not timed so that a bundle is repeatable.
TREES_A_MICROSECOND, CALL_MICROSECONDS = 10, 100
# Words in the names of the three libraries' ranking objectives.
_RANKING = ("rank", "pair", "query", "lambda", "stochasticfilter", "groupquantile")


class TreeFile(SavedModel):
    """What the three libraries share. `estimator` is the object that the file came from, if any."""

    _names: list[str] | None
    _count: int
    _trees: int
    _scores: Scores
    _missing: float | None = None

    def __init__(self, content: bytes, path: str, estimator: Any = None) -> None:
        self._load(content, path)
        self._classes = [as_label(label) for label in getattr(estimator, "classes_", [])]
        self._estimator = estimator
        objective, targets = self._describe()
        if objective != "cross_entropy_lambda" and any(w in objective.lower() for w in _RANKING):
            raise InvaseError(
                f"--model: {path} is a ranker ({quote(objective)}). Its scores only order the rows "
                "of a query, so only classifiers and regressors can be explained."
            )
        if targets > 1:
            raise InvaseError(_multi_output(quote(objective)))
        self.is_regressor = self._scores == "value" and objective != "custom"

    def _describe(self) -> tuple[str, int]:
        """Sets the attributes above, and returns the objective and the number of targets."""
        raise NotImplementedError

    def inputs(
        self, table: RawTable, ignored: Mapping[str, str], named: Sequence[str]
    ) -> list[ModelInput]:
        matched = match_slots(slots_for(self._names, self._count), table, ignored, named)
        names = [name for columns in matched for name in columns]
        return [ModelInput(name=name, type="double", columns=[name]) for name in names]

    def layout(self, inputs: list[ModelInput], categories: Categories) -> ModelLayout:
        return ModelLayout(
            library=self.library,
            inputs=inputs,
            categories=categories,
            missing=self._missing,
            scores=self._scores,
            width=1,
            bytes_per_row=0,
            cost=CALL_MICROSECONDS + self._trees // TREES_A_MICROSECOND,
        )

    def meaning(self, layout: ModelLayout, columns: Columns, scores: Floats, task: Task) -> Scores:
        width = scores.shape[1]
        if width > 1 and self._scores == "value":
            if task != "classification":
                raise InvaseError(_multi_output(f"{width} values a row"))
            return "logits"
        if task == "regression" and width > 1:
            raise InvaseError(f"The model gives {width} numbers a row, and regression needs one.")
        if task == "classification" and self._scores == "value":
            return "probability" if 0 <= scores.min() <= scores.max() <= 1 else "logit"
        return "value" if task == "regression" else self._scores

    def classes(self) -> list[Label]:
        return self._classes


class LightGbmFile(TreeFile):
    library = "lightgbm"
    runtime: LightGbm

    def _load(self, content: bytes, path: str) -> None:
        """LightGBM aborts the process if a tree is not where the header says."""
        content = content.replace(b"\r\n", b"\n")
        trees, _, rest = content.partition(b"end of trees\n")
        listed = re.search(rb"^tree_sizes=(.*)$", trees, re.MULTILINE)
        sizes = [b"%d" % len(tree) for tree in re.split(rb"(?m)^(?=Tree=)", trees)[1:]]
        # The categories come last, so a file that is cut short would load without them.
        if b"end of parameters" not in rest or (listed and listed[1].split() != sizes):
            raise InvaseError(f"--model: {path} is a damaged or incomplete LightGBM file.")
        super()._load(content, path)

    def _describe(self) -> tuple[str, int]:
        booster = self.runtime.booster
        self._header = booster.dump_model(num_iteration=1)
        self._count, self._trees = booster.num_feature(), booster.num_trees()
        names = booster.feature_name()
        self._names = None if names == [f"Column_{at}" for at in range(self._count)] else names
        objective = self._header.get("objective", "custom").split()[0]
        kinds: dict[str, Scores] = {
            "binary": "probability",
            "cross_entropy": "probability",
            "multiclass": "probabilities",
            "multiclassova": "one_vs_all",
        }
        self._scores = kinds.get(objective, "value")
        return objective, 1

    def categories(
        self, table: RawTable, inputs: list[ModelInput], given: Categories, raw: Sequence[str]
    ) -> Categories:
        """The file lists the categories of pandas columns in order, without the columns' names."""
        lists = [as_names(names) for names in self._header.get("pandas_categorical") or []]
        columns = [entry.name for entry in inputs]
        infos = [self._header["feature_infos"].get(name) for name in self._header["feature_names"]]
        ranges = dict(zip(columns, infos, strict=True))
        held = cache(lambda column: comparable(distinct_values(table, column)))

        def fits(column: str, names: list[str] | None) -> bool:
            if column in given:
                return names is None or len(names) == len(given[column])
            if names is None:
                return column in raw or not _has_text(held(column))
            info, known = ranges[column], comparable(names)
            if info and not {info["min_value"], info["max_value"]} <= set(range(-1, len(names))):
                return False
            return column not in raw and (bool(held(column) & known) or not known)

        ways = assign_in_order(lists, columns, fits) if lists else [{}]
        if len({json.dumps(way | given, sort_keys=True) for way in ways}) != 1:
            raise InvaseError(
                f"The model was fitted on {len(lists)} pandas `category` column(s), which its file "
                "does not name, and the table's values do not show which they are. Each must hold "
                f"its categories' names, and not their codes. If they do, {REMEDY}"
            )
        return ways[0] | given


class XgBoostFile(TreeFile):
    library = "xgboost"
    runtime: XgBoost

    def _describe(self) -> tuple[str, int]:
        booster, learner = self.runtime.booster, self.runtime.learner
        self.content = bytes(booster.save_raw("ubj"))
        self._names = None if booster.feature_names is None else list(booster.feature_names)
        self._count, self._trees = booster.num_features(), booster.num_boosted_rounds()
        missing = getattr(self._estimator, "missing", None)
        self._missing = None if missing is None or math.isnan(missing) else float(missing)
        objective = learner["objective"]["name"]
        if objective == "binary:hinge":
            raise InvaseError("--model: 'binary:hinge' gives no probabilities to explain.")
        kinds: dict[str, Scores] = {
            "binary:logistic": "probability",
            "binary:logitraw": "logit",
            "multi:softprob": "probabilities",
            "multi:softmax": "logits",
        }
        self._scores = kinds.get(objective, "value")
        return objective, int(learner["learner_model_param"]["num_target"])

    def categories(
        self, table: RawTable, inputs: list[ModelInput], given: Categories, raw: Sequence[str]
    ) -> Categories:
        booster = self.runtime.booster
        model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        stored = model.get("gbtree", model)["model"].get("cats", {}).get("enc")
        found = dict(given)
        for at, kind in enumerate(booster.feature_types or []):
            name = inputs[at].name
            if kind == "c" and name not in given and name not in raw:
                names = stored and _stored_names(stored[at], distinct_values(table, name))
                if not names:
                    raise InvaseError(
                        f"The model takes {quote(name)} as codes, and its file does not hold the "
                        f"categories' names. If the table holds codes too, say so with --numeric. "
                        f"Otherwise {REMEDY}"
                    )
                found[name] = names
        return found


def _stored_names(stored: dict[str, Any], in_table: list[str]) -> list[str] | None:
    if "offsets" not in stored:
        return as_names(stored["values"])
    text, offsets = bytes(byte % 256 for byte in stored["values"]), stored["offsets"]
    if text.isascii():
        return [text[start:end].decode() for start, end in pairwise(offsets)]
    # XGBoost 3.2 counts characters where it should count bytes, and so cuts other names short.
    # The table's own names are used, if they give what was stored.
    encoded = [name.encode() for name in in_table]
    spacings = [[0, *accumulate(map(len, names))] for names in (in_table, encoded)]
    return in_table if offsets in spacings and b"".join(encoded).startswith(text) else None


def _has_text(values: set[str]) -> bool:
    return any(word[:1].isalpha() for word in values - {"true", "false", "inf"})


def _multi_output(detail: str) -> str:
    return f"--model: this is a multi-output model ({detail}). Explain a model of one target."
