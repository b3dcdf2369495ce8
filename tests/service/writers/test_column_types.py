from datetime import date

import pytest

from invase_service.bundle.manifest import Spelling
from invase_service.writers.column_types import ColumnType


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1", "NA", "1,234.5"], [1, None, 1234.5]),
        (["2024-01-31", ""], [date(2024, 1, 31), None]),
        (["1", "2024-01-31"], None),
        (["1", "1234567890123456"], None),
        (["1", "+4420"], None),
        (["1", "12E3"], None),
        (["1", "12 kg"], None),
        (["01/02/2024"], None),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
    ],
)
def test_text_is_converted_only_where_nothing_is_lost(column, expected):
    kind = ColumnType(Spelling())
    for value in column:
        kind.update([value])
    assert kind.to_arrow(column).to_pylist() == (expected or column)
