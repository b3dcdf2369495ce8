import json

import numpy as np
import pytest

from invase_service.engine.json_columns import (
    of_fields,
    of_lists,
    of_named_numbers,
    of_named_shares,
    of_numbers,
)

NAMES = ["%b", "100%", 'a "b"', "],[", "two\nlines\r", "é,\u2028", "", "\0"]


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("width", [1, len(NAMES)])
def test_any_names_and_numbers_read_back_exactly(rows, width):
    random, names = np.random.default_rng(0), NAMES[:width]
    matrix = (random.normal(size=(width, rows)) * 10.0 ** random.integers(-30, 30, rows)).T
    fields = {
        "named": of_named_numbers(names, matrix),
        "list": of_numbers(matrix),
        "first": of_numbers(matrix[:, 0]),
    }
    assert list(map(json.loads, of_fields(fields))) == [
        {"named": dict(zip(names, row, strict=True)), "list": row, "first": row[0]}
        for row in matrix.tolist()
    ]


@pytest.mark.parametrize("rows", [0, 1, 500])
def test_shares_of_six_decimals_read_back_exactly(rows):
    shares = np.random.default_rng(0).random((len(NAMES), rows)).T.round(6)
    shares[:1, :4] = 0, 1, 1e-6, 0.999999
    assert list(map(json.loads, of_named_shares(NAMES, shares))) == [
        dict(zip(NAMES, row, strict=True)) for row in shares.tolist()
    ]


def test_each_list_takes_its_own_items():
    lists = of_lists([b"1", b"2", b"3"], np.array([1, 0, 2]), np.array([0, 2, 0, 1]))
    assert lists == [b"[]", b"[2,1]", b"[]", b"[3]"]
    assert of_lists([b"1"], np.array([], int), np.array([0])) == [b"[]"]
