"""Reads and validates the `--wording` file: labels, groups and special values for columns."""

import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from invase_service.bundle.manifest import MAX_SENTENCE_PART, Change, FeatureGroup, Target
from invase_service.engine.predictions import positive_class
from invase_service.errors import InvaseError, printable, quote, suggest

MAX_BYTES = 1 << 20
# Each adds a comparison to every value of its column.
MAX_SPECIAL = 50

Words = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=MAX_SENTENCE_PART, pattern=r"^[^\p{Cc}]*$"
    ),
]
_ERROR_TEXTS = {
    "string_type": "must be text in quotes",
    "string_too_short": "is empty",
    "string_too_long": f"is longer than the limit of {MAX_SENTENCE_PART} characters",
    "string_pattern_mismatch": "must be one line of plain text",
    "literal_error": 'must be "fixed", "up", "down" or "any"',
    "bool_type": "must be true or false, without quotes",
    "list_type": 'must be a list, such as ["age", "income"]',
    "dict_type": "must be a table of keys and values",
    "model_type": "must be a table of keys and values",
    "missing": "is missing",
    "too_short": "is empty",
    "too_long": f"has more than the limit of {MAX_SPECIAL} values",
}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Defaults(_Section):
    special: dict[str | int | float, Words] = Field(default={}, max_length=MAX_SPECIAL)


class _Texts(_Section):
    label: Words | None = None
    raises: Words | None = None
    lowers: Words | None = None


class FeatureWords(_Texts, Defaults):
    code: Words | None = None
    change: Change | None = None
    shown: bool = True


class GroupWords(_Texts):
    features: list[str] = Field(min_length=1)


class Wording(_Section):
    defaults: Defaults = Defaults()
    features: dict[str, FeatureWords] = {}
    groups: dict[Words, GroupWords] = {}

    def matched(self, column: Callable[[str, str], str], columns: Collection[str]) -> "Wording":
        """Resolves names to the table's columns. `column(name, location)` finds one or raises."""
        features: dict[str, FeatureWords] = {}
        for name, words in self.features.items():
            found = column(name, place("features", name))
            if features.setdefault(found, words) is not words:
                raise InvaseError(f"{place('features', name)}: {quote(found)} is there twice.")
        groups: dict[str, GroupWords] = {}
        owners: dict[str, str] = {}
        for key, group in self.groups.items():
            location = place("groups", key)
            members = list(dict.fromkeys(column(name, location) for name in group.features))
            for name in members:
                if (owner := owners.setdefault(name, key)) != key:
                    raise InvaseError(
                        f"{location}: {quote(name)} is in the group {quote(owner)} too."
                    )
            if key in columns and key not in members:
                raise InvaseError(
                    f"{location}: a column has this name too. Give the group another."
                )
            groups[key] = group.model_copy(update={"features": members})
        return Wording(defaults=self.defaults, features=features, groups=groups)

    def check_directions(self, target: Target) -> None:
        """`raises` and `lowers` would be the wrong way round if the class were guessed."""
        sections: dict[str, Mapping[str, _Texts]] = {
            "features": self.features,
            "groups": self.groups,
        }
        for section, entries in sections.items():
            for name, words in entries.items():
                if (
                    (words.raises or words.lowers)
                    and target.classes
                    and positive_class(target) is None
                ):
                    remedy = "Name it with --positive, in training."
                    if len(target.classes) > 2:
                        remedy = "A model with more than two classes has none."
                    raise InvaseError(
                        f"{place(section, name)}: `raises` and `lowers` are about the positive "
                        f"class. {remedy}"
                    )

    def groups_among(self, names: Collection[str]) -> dict[str, FeatureGroup]:
        """Without the columns that did not become features."""
        return {
            key: FeatureGroup(
                label=group.label or key, features=members, raises=group.raises, lowers=group.lowers
            )
            for key, group in self.groups.items()
            if (members := [name for name in group.features if name in names])
        }


def place(*keys: object) -> str:
    return f"--wording, at {'.'.join(printable(str(key)) for key in keys)}"


def load_wording(source: str | os.PathLike[str] | Mapping[str, Any] | None) -> Wording:
    if source is None:
        return Wording()
    try:
        return Wording.model_validate(
            dict(source) if isinstance(source, Mapping) else _parsed(Path(source))
        )
    except ValidationError as error:
        raise InvaseError(_error_message(error.errors()[0])) from None


def _parsed(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InvaseError(f"--wording: {path} is larger than the limit of 1 MiB.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InvaseError(f"--wording: cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InvaseError(f"--wording: {path} is not UTF-8. Save it in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvaseError(f"--wording: {path} is not valid TOML: {error}.") from None


def _error_message(error: Mapping[str, Any]) -> str:
    keys = error["loc"]
    detail = f"this {_ERROR_TEXTS.get(error['type'], 'is not valid')}."
    if error["type"] == "extra_forbidden":
        sections: dict[str, type[_Section]] = {
            "defaults": Defaults,
            "features": FeatureWords,
            "groups": GroupWords,
        }
        known = list(sections.get(keys[0], Wording).model_fields)
        hint = suggest(str(keys[-1]), known) or f" The keys here are {', '.join(known)}."
        detail = f"there is no such key.{hint}"
    if (
        len(keys) > 2
        and isinstance(error["input"], dict)
        and error["type"].startswith(("extra", "string"))
    ):
        detail += ' A name or a number with a point in it needs quotes, as in "d.time".'
    return f"{place(*keys)}: {detail}"
