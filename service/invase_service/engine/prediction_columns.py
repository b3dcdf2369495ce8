"""The columns of a file that hold supplied predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

from invase_service.bundle.manifest import Target
from invase_service.data.batch import Values, listed
from invase_service.engine import supplied_predictions
from invase_service.errors import quote
from invase_service.parsing import cells
from invase_service.readers.source import ReadOptions, spellings_of


class ScoreColumns:
    """Settled by a file's `first` chunk. Its `numeric` columns help to tell the decimal mark."""

    def __init__(
        self,
        names: Sequence[str],
        target: Target,
        first: Mapping[str, Values],
        numeric: Sequence[str],
        separator: str | None,
        reading: ReadOptions,
    ) -> None:
        self.names = supplied_predictions.find_columns(names, list(first))
        self._are_probabilities = bool(target.classes)
        columns = {name: first[name] for name in [*numeric, *self.names]}
        self._spellings = spellings_of(columns, separator, reading)

    def read(self, columns: Mapping[str, Values]) -> list[Any]:
        return supplied_predictions.by_row(
            {
                name: [self._cell(v, row, name) for row, v in enumerate(listed(columns[name]))]
                for name in self.names
            }
        )

    def _cell(self, value: Any, row: int, name: str) -> Any:
        if not isinstance(value, str):
            return None if cells.is_null(value) else value
        if cells.fold(value) in cells.MISSING_NUMBER_WORDS:
            return None
        try:
            number, unit = cells.read_number(value, self._spellings[name].decimal)
        except cells.ParseError as error:
            raise supplied_predictions.predictions_error(
                f"{quote(value)} {error}", row, name
            ) from None
        if unit and self._are_probabilities:
            return number / 100 if unit == "%" else value
        return number
