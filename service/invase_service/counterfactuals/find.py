"""Counterfactuals for a batch: searching for each instance, verifying, and putting into words."""

import math
import re
from typing import Any

import numpy as np

from invase_service.arrays import Indices, Mask
from invase_service.bundle.manifest import MAX_SENTENCE_PART, Feature, label_text
from invase_service.counterfactuals.request import Query
from invase_service.counterfactuals.search import Search
from invase_service.counterfactuals.space import Neighbourhood, Space
from invase_service.data.batch import Batch, listed
from invase_service.engine.json_columns import parsed
from invase_service.engine.warnings import Warnings
from invase_service.errors import printable
from invase_service.loading import Model
from invase_service.modalities.table.encoding import EncodedTable
from invase_service.modalities.table.modality import TableModality
from invase_service.modalities.table.sentences import format_value

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


def find_counterfactuals(
    model: Model, batch: Batch, query: Query
) -> tuple[list[dict[str, Any]], Warnings]:
    """Each instance's result as JSON, and the warnings that those hold."""
    modality, tables = model.modality, list[EncodedTable]()
    assert isinstance(modality, TableModality)
    texts, warnings = model.engine.predict(batch, None, tables.append)
    predictions, [table] = parsed(texts), tables
    space = Space(model.manifest, modality, query.constraints)
    is_met = np.array(list(map(query.goal.is_met, predictions)), bool)
    rows, options, unusual = _search(space, table, np.flatnonzero(~is_met), query)

    results: list[dict[str, Any]] = [{"prediction": p, "options": []} for p in predictions]
    verified = parsed(model.engine.predict(_changed(batch, space, rows, options), None)[0])
    changes = iter(_describe(space, table, rows, options))
    for row, moves, prediction in zip(rows, options, verified, strict=True):
        option = {"changes": [next(changes) for _ in moves], "prediction": prediction}
        if query.goal.is_met(prediction):
            results[row]["options"].append(option)

    has_options = np.array([bool(result["options"]) for result in results], bool)
    warnings.flag(is_met, "goal_met")
    warnings.flag(~is_met & ~has_options, "no_counterfactual")
    warnings.flag(has_options & unusual, "unusual_combination")
    warnings.flag(has_options & (not query.is_constrained), "unconstrained")
    is_surrogate = model.manifest.target.imitates_model and modality.user_model is None
    warnings.flag(np.full(len(results), is_surrogate), "surrogate_only")
    for row, result in enumerate(results):
        result["warnings"] = warnings.get(row, [])
    return results, warnings


def _search(
    space: Space, table: EncodedTable, rows: Indices, query: Query
) -> tuple[list[int], list[Indices], Mask]:
    """Each option's row and moves, and the rows whose options may be unusual combinations."""
    numbers, percentiles = space.numbers(table), space.percentiles(table)
    user_model = space.table.user_model
    inputs = user_model.to_inputs(table.read)[0] if user_model else []
    owners, options, unusual = [], [], np.zeros(len(table.codes), bool)
    for row in rows.tolist():
        own = [column[row : row + 1] for column in inputs]
        near = Neighbourhood(space, table.codes[row], numbers[row], percentiles[row], own)
        search = Search(near, query, usual_only=True)
        if not (found := search.run()) and search.met_unusual:
            found = Search(near, query, usual_only=False).run()
            unusual[row] = not all(near.is_usual(moves[None])[0] for moves in found)
        owners += [row] * len(found)
        options += [np.sort(moves) for moves in found]
    return owners, options, unusual


def _changed(batch: Batch, space: Space, rows: list[int], options: list[Indices]) -> Batch:
    """For each option, its instance as it was sent, with the values that will be returned."""
    columns = [[values[row] for row in rows] for values in map(listed, batch.columns)]
    for index, moves in enumerate(options):
        for move in moves:
            columns[space.feature[move]][index] = space.values[move]
    return Batch(columns, batch.dialect)


def _describe(
    space: Space, table: EncodedTable, rows: list[int], options: list[Indices]
) -> list[dict[str, Any]]:
    moves = np.concatenate([np.zeros(0, np.intp), *options])
    owners, features = (
        np.repeat(rows, list(map(len, options))).astype(np.intp),
        space.feature[moves],
    )
    before, numbers = (
        space.table.sentences.describe(table, owners, features)[0],
        space.numbers(table),
    )
    changes = []
    for move, row, at, old in zip(moves, owners, features, before, strict=True):
        feature, new = space.manifest.features[at], space.values[move]
        text = _sentence(feature, old, new, float(numbers[row, at]), float(space.number[move]))
        # A category that was given as the number 2 becomes 3, and not "3".
        if type(old) in (int, float) and isinstance(new, str) and _INTEGER.fullmatch(new):
            new = int(new)
        changes.append({"feature": feature.name, "from": old, "to": new, "text": text})
    return changes


def _sentence(feature: Feature, old: Any, new: Any, old_number: float, new_number: float) -> str:
    def shown(value: Any, number: float) -> str:
        if not math.isnan(number):
            return format_value(feature, number)[1]
        special = (one.text for one in feature.special if one.value == value)
        plain = "missing" if value is None else printable(label_text(value), MAX_SENTENCE_PART)
        return next(special, plain)

    verb = "change"
    if feature.kind == "number" and not math.isnan(old_number):
        verb = "raise" if new_number > old_number else "lower"
    name = printable(feature.title, MAX_SENTENCE_PART)
    return f"{verb} {name} from {shown(old, old_number)} to {shown(new, new_number)}"
