"""The columns of a file that hold supplied predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

from invase_service.bundle.manifest import Target
from invase_service.data.batch import Values, listed
from invase_service.engine import supplied_predictions
from invase_service.errors import MAX_ERRORS, ErrorDetail, InvalidInput, quote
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
        self._are_fractions = self._are_probabilities or target.fractions
        columns = {name: first[name] for name in [*numeric, *self.names]}
        self._spellings = spellings_of(columns, separator, reading)

    def read(self, columns: Mapping[str, Values]) -> list[Any]:
        """Each row's prediction. Raises `InvalidInput` that lists the invalid cells."""
        scores = {name: listed(columns[name]) for name in self.names}
        errors: list[ErrorDetail] = []
        for name, values in scores.items():
            for row, value in enumerate(values):
                try:
                    values[row] = self._cell(value, name)
                except cells.ParseError as error:
                    detail = f"{quote(value)} {error}"
                    errors += supplied_predictions.predictions_error(detail, row, name).faults
                    if len(errors) >= MAX_ERRORS:
                        break
        if errors:
            raise InvalidInput(errors)
        return supplied_predictions.by_row(scores)

    def _cell(self, value: Any, name: str) -> Any:
        if not isinstance(value, str):
            return None if cells.is_null(value) else value
        if cells.fold(value) in cells.MISSING_NUMBER_WORDS:
            return None
        number, unit = cells.read_number(value, self._spellings[name].decimal)
        if unit == "%" and self._are_fractions:
            return cells.shift_point(number, -2)
        return value if unit and self._are_probabilities else number
