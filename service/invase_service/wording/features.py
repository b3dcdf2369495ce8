"""Applies a wording to one feature. Training and `invase reword` share this."""

import sys
from collections.abc import Callable, Collection

import numpy as np

from invase_service.bundle.manifest import Feature, Special, Spelling
from invase_service.data.batch import LENIENT
from invase_service.errors import InvaseError, quote, suggest
from invase_service.modalities.table.values import OrderedReader
from invase_service.parsing import cells
from invase_service.wording.file import FeatureWords, Wording, place


def worded(feature: Feature, wording: Wording, special: list[Special]) -> Feature:
    words = wording.features.get(feature.name, FeatureWords())
    if words.change in ("up", "down") and feature.categories is not None:
        location = place("features", feature.name, "change")
        raise InvaseError(f'{location}: categories have no order, so use "fixed" or "any".')
    return feature.model_copy(update=dict(words) | {"special": special})


def special_values(
    wording: Wording,
    name: str,
    kind: str,
    spelling: Spelling,
    categories: Collection[str] | None,
    occurs: Callable[[Special], bool],
) -> list[Special]:
    """A column's own special values, and those defaults that occur in it if it holds numbers."""
    special: dict[float | str, Special] = {}
    for key, text in wording.features.get(name, FeatureWords()).special.items():
        location = place("features", name, "special", key)
        value: float | str | None
        if categories is None:
            value = _number(OrderedReader(name, kind, spelling), key, location)
        else:
            value = _category(categories, key, location)
        if value in special:
            raise InvaseError(f"{location}: this value is there twice.")
        if value is not None:
            special[value] = Special(value=value, text=text)
    for key, text in wording.defaults.special.items() if kind == "number" else ():
        reader = OrderedReader(name, kind, Spelling())
        default = Special(value=_number(reader, key, place("defaults", "special", key)), text=text)
        if occurs(default):
            special.setdefault(default.value, default)
    return list(special.values())


def _number(reader: OrderedReader, key: str | float, location: str) -> float:
    try:
        number = reader.read_one(key, LENIENT)
    except cells.ParseError as error:
        raise InvaseError(f"{location}: {quote(key)} {error}.") from None
    if np.isnan(number):
        raise InvaseError(
            f"{location}: this is read as missing, which is a state of its own already."
        )
    return number


def _category(categories: Collection[str], key: str | float, location: str) -> str | None:
    text = cells.category_text(key)
    canonical = {cells.loose_category(category): category for category in categories}
    found = text if text in categories else canonical.get(cells.loose_category(text))
    if found is None:
        # A rare code may well be absent from one month's rows.
        hint = suggest(text, categories)
        print(f"Warning: {location}: no row has this category.{hint}", file=sys.stderr)
    return found
