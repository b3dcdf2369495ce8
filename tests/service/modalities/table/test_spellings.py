"""Text in a request means what its sender meant, however the training file was spelt."""

import numpy as np
import pytest

from invase_service import InvalidInput
from invase_service.bundle.manifest import Feature, Spelling
from invase_service.data.batch import STRICT, Batch, from_rows, match_columns
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import FIRST_VALUE, TableEncoder
from invase_service.modalities.table.values import OrderedReader
from invase_service.readers.source import ReadOptions, spellings_of


@pytest.mark.parametrize(
    ("thousands", "expected"),
    [
        (False, [2.12, 2.125, 2.125, 2125.5]),
        (True, [None, 2125, 2.125, 2125.5]),
        (None, [2.12, None, 2.125, 2125.5]),
    ],
)
def test_a_point_has_one_meaning_for_a_model_of_decimal_commas(thousands, expected):
    spelling, errors = Spelling(decimal=",", thousands=thousands), {}
    texts = ["2.12", "2.125", "2,125", "2.125,5"]
    numbers = OrderedReader("x", "number", spelling).read(texts, STRICT, errors)
    assert [None if row in errors else number for row, number in enumerate(numbers)] == expected
    in_a_file = spellings_of({"x": ["2.125"]}, None, ReadOptions(), {"x": spelling})["x"]
    assert in_a_file.decimal == {False: ".", True: ",", None: None}[thousands]


@pytest.mark.parametrize("category", ["0.1", "0.10000000149011612"])
def test_a_float32_is_the_category_that_it_was_made_from(category):
    encoder = TableEncoder([Feature(name="x", kind="category", categories=[category, "0.2"])])
    for values in (np.float32([0.1]), [np.float32(0.1)], [0.1], ["0.10000000149011612"]):
        assert encoder.encode(Batch([values]), Warnings()).codes.tolist() == [[FIRST_VALUE]]


def test_an_absent_column_points_to_its_near_match():
    with pytest.raises(InvalidInput, match="but there is 'Senior Citizen'"):
        match_columns(["SeniorCitizen", "age"], ["age", "Senior Citizen"])
    with pytest.raises(InvalidInput, match="but there is 'Senior Citizen'"):
        from_rows([{"Senior Citizen": 1}], ["SeniorCitizen"])
    with pytest.raises(InvalidInput, match=r"no column is named 'age1'$"):
        match_columns(["age1", "age2"], ["age2"])
