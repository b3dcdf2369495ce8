"""Each dtype becomes the feature that its owner expects, however its values are sent later."""

import enum
import io
import json
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from invase_service import InvaseError
from invase_service.client.request_json import json_rows
from invase_service.data.batch import from_rows
from invase_service.data.json_values import json_value
from invase_service.data.tables import table_of
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_service.modalities.table.sentences import Sentences
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset

REPEATS = 12
ROWS = 4 * REPEATS
OTHERS = {"other": np.linspace(0.5, 9, ROWS), "y": ["a", "a", "b"] * (ROWS // 3)}
WHOLES, HALVES, WORDS = [3, 10, 200], [1.5, 2.25, 7.0], ["low", "mid", "high"]
DAYS = [date(2024, 1, 31), date(2024, 5, 2), date(2025, 1, 1)]
MOMENTS = [datetime(2024, 1, 31, 14, 5), datetime(2024, 5, 2), datetime(2025, 1, 1, 9)]
TIMES = [time(14, 5), time(15), time(23, 59, 59, 500_000)]
LENGTHS = [timedelta(minutes=90), timedelta(days=2, seconds=1.5), timedelta(hours=-1)]
DECIMALS = [Decimal("1.500"), Decimal("2.250"), Decimal("7.000")]
PLAIN = pd.DataFrame({"x": WHOLES * (ROWS // 3), **OTHERS})
Size = enum.Enum("Size", WORDS)


def pandas(values, dtype=None):
    return pd.DataFrame({"x": pd.Series([*values, None] * REPEATS, dtype=dtype), **OTHERS})


def filled(values, dtype):
    return pd.DataFrame({"x": pd.Series([*values, values[0]] * REPEATS, dtype=dtype), **OTHERS})


def polars(values, dtype=None):
    return pl.DataFrame({"x": pl.Series([*values, None] * REPEATS, dtype=dtype), **OTHERS})


def arrow(values, kind=None, then=lambda array: array):
    return pa.table({"x": then(pa.array([*values, None] * REPEATS, kind)), **OTHERS})


def periods(frequency):
    return pandas([pd.Period(day, frequency) for day in DAYS], f"period[{frequency}]")


def texts(template):
    """Too many different ones to be taken for names."""
    return pd.DataFrame({"x": [template.format(n, n % 24) for n in range(12, 12 + ROWS)], **OTHERS})


NUMBER, CATEGORY = ("number", "x is 3, lower"), ("category", "x is 3")
HALF, WORD, TRUE = ("number", "x is 1.5, "), ("category", "x is low"), ("boolean", "x is true")
DAY, MOMENT = ("date", "x is 2024-01-31, earlier"), ("date", "x is 2024-01-31 14:05")
TIME, LENGTH = ("time", "x is 14:05, earlier"), ("duration", "x is 1 hour 30 minutes, ")
BAND = "category", "x is (0"
FEATURES = {
    "pandas uint8": (filled(WHOLES, "uint8"), ("number", "x is 3, ")),
    "pandas nullable": (pandas(WHOLES, "Int16"), NUMBER),
    "pandas uint64": (pandas([3, 2**63, 2**64 - 1], "UInt64"), NUMBER),
    "pandas float16": (pandas(HALVES, "float16"), HALF),
    "pandas Float32": (pandas(HALVES, "Float32"), HALF),
    "pandas decimals": (pandas(DECIMALS), HALF),
    "pandas sparse": (pandas(HALVES, "Sparse[float]"), HALF),
    "pandas sparse booleans": (filled([True, False, False], "Sparse[bool]"), TRUE),
    "pandas boolean": (pandas([True, False, False], "boolean"), TRUE),
    "pandas string": (pandas(WORDS, "string"), WORD),
    "pandas padded digits": (pandas(["02134", "10001", "94110"]), ("category", "x is 02134")),
    "pandas categorical": (pandas(WHOLES, pd.CategoricalDtype(WHOLES)), CATEGORY),
    "pandas categorical digits": (pandas(["3", "10", "200"], "category"), CATEGORY),
    "pandas categorical floats": (pandas(HALVES, "category"), ("category", "x is 1.5")),
    "pandas categorical booleans": (pandas([True, False, False], "category"), TRUE),
    "pandas categorical dates": (pandas(MOMENTS, "category"), MOMENT),
    "pandas ordered": (pandas(WORDS, pd.CategoricalDtype(WORDS, ordered=True)), WORD),
    "pandas cut": (pandas(WHOLES).assign(x=lambda f: pd.cut(f.x, [0, 5, 50, 500])), BAND),
    "pandas interval": (pandas([pd.Interval(0, n) for n in WHOLES], "interval"), BAND),
    "pandas dates": (pandas(DAYS), DAY),
    "pandas seconds": (pandas(MOMENTS, "datetime64[s]"), MOMENT),
    "pandas zone": (pandas(MOMENTS, "datetime64[ns, Asia/Tokyo]"), ("date", "x is 2024-01-31")),
    "pandas years": (periods("Y"), ("number", "x is 2024, ")),
    "pandas quarters": (periods("Q"), ("date", "x is 2024-01-01")),
    "pandas months": (periods("M"), ("date", "x is 2024-01-01")),
    "pandas weeks": (periods("W"), ("date", "x is 2024-01-29")),
    "pandas times": (pandas(TIMES), TIME),
    "pandas durations": (pandas(LENGTHS, "timedelta64[ns]"), LENGTH),
    "pandas days": (pandas([timedelta(n) for n in WHOLES]), ("duration", "x is 3 days, shorter")),
    "pandas enums": (pandas(list(Size), object), WORD),
    "pandas mixed": (pandas(["low", 2, True], object), WORD),
    "pandas mixed numbers": (pandas([3, "10", Decimal(200)], object), NUMBER),
    "pandas on Arrow": (pandas(WHOLES, "int32[pyarrow]"), NUMBER),
    "pandas on Arrow, durations": (pandas(LENGTHS, "duration[ns][pyarrow]"), LENGTH),
    "polars Int128": (polars([3, 10, 2**100], pl.Int128), NUMBER),
    "polars UInt8": (polars(WHOLES, pl.UInt8), NUMBER),
    "polars Float16": (polars(HALVES, pl.Float16), HALF),
    "polars Decimal": (polars(DECIMALS), HALF),
    "polars Boolean": (polars([True, False, False]), TRUE),
    "polars Categorical": (polars(["3", "10", "200"], pl.Categorical), CATEGORY),
    "polars Enum": (polars(WORDS, pl.Enum(WORDS)), WORD),
    "polars Date": (polars(DAYS), DAY),
    "polars Datetime": (polars(MOMENTS, pl.Datetime("ns")), MOMENT),
    "polars zone": (polars(MOMENTS, pl.Datetime("ms", "UTC")), MOMENT),
    "polars Time": (polars(TIMES), TIME),
    "polars Duration": (polars(LENGTHS, pl.Duration("ns")), LENGTH),
    "Arrow dictionary": (arrow(WHOLES, then=pa.Array.dictionary_encode), CATEGORY),
    "Arrow decimal256": (arrow(DECIMALS, pa.decimal256(50, 3)), HALF),
    "Arrow string view": (arrow(WORDS, pa.string_view()), WORD),
    "Arrow text as binary": (arrow(WORDS, pa.binary()), WORD),
    "Arrow date64": (arrow(DAYS, pa.date64()), DAY),
    "Arrow timestamp": (arrow(MOMENTS, pa.timestamp("ns", "UTC")), MOMENT),
    "Arrow time32": (arrow(TIMES, pa.time32("ms")), TIME),
    "Arrow time64": (arrow(TIMES, pa.time64("ns")), TIME),
    "Arrow duration": (arrow(LENGTHS, pa.duration("ms")), LENGTH),
    "text times": (texts("{1}:{0}"), ("time", "x is 12:12, ")),
    "text with am and pm": (pandas(["2:05 PM", "3:00 pm", "11:59 p.m."]), TIME),
    "text durations": (texts("{0}:30:00"), ("duration", "x is 12 hours 30 minutes, shorter")),
    "text in mixed units": (pandas(["90 min", "2 h", "1d 2h"]), LENGTH),
    "text amounts": (texts("USD {0}.50"), ("number", "x is USD 12.50, lower")),
    "text decades": (pandas(["20s", "30s", "40s"]), ("category", "x is 20s")),
    "text shifts": (pandas(["06:00-14:00", "14:00-22:00", "22:00-06:00"]), ("category", "x is 06")),
}
NESTED = "a value is a list or an object"
LEFT_OUT = {
    "lists": (polars([[1], [2, 3], []]), NESTED),
    "arrays": (pandas([np.ones(2), np.zeros(2), np.ones(2)], object), NESTED),
    "tuples": (pandas([(1, 2), (3, 4), (5, 6)]), NESTED),
    "structs": (arrow([{"a": 1}, {"a": 2}, {"a": 3}]), NESTED),
    "maps": (arrow([[("a", 1)], [], []], pa.map_(pa.string(), pa.int8())), NESTED),
    "binary": (polars([b"\xff\x00", b"\x89PNG", b""]), "a value is binary data"),
    "complex": (filled([1j, 2, 3], "complex64"), "a value is a complex number"),
    "nulls": (polars([None] * 3), "it has no values"),
    "Arrow nulls": (arrow([None] * 3), "it has no values"),
    "uuids": (PLAIN.assign(x=[uuid.UUID(int=n) for n in range(ROWS)]), "like an id"),
    "ids": (texts("INV {0}"), "like an id"),
}


def read(data, target="y", **options):
    return build_dataset(Request(data, target, **options), Settings())


def as_csv(frame):
    if isinstance(frame, pa.Table):
        if pa.types.is_duration(frame["x"].type):
            return frame.to_pandas().to_csv(index=False)
        frame = pl.DataFrame({"x": frame["x"].cast(pa.string()).to_pylist(), **OTHERS})
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(pl.selectors.duration().dt.to_string()).write_csv()
    return frame.to_csv(index=False).replace("Size.", "")


@pytest.mark.parametrize(("frame", "expected"), FEATURES.values(), ids=FEATURES)
def test_a_dtype_becomes_its_feature_and_is_read_alike_from_json_and_csv(frame, expected):
    feature = read(frame).features[0]
    encoder, warnings = TableEncoder([feature]), Warnings()
    table = encoder.encode(table_of(frame).batch(["x"]), warnings)
    first = np.zeros(1, int)
    [value], [sentence] = Sentences([feature]).describe(table, first, first)
    assert (feature.name, feature.kind, sentence[: len(expected[1])]) == ("x", *expected)
    assert len(np.unique(table.codes)) > 1

    rows = json.loads(json.dumps(json_rows(table_of(frame), []), default=json_value))
    written = pd.read_csv(io.StringIO(as_csv(frame)), dtype=str, keep_default_na=False)
    for batch in from_rows(rows, ["x"]), table_of(written).batch(["x"]):
        assert encoder.encode(batch, warnings).codes.tolist() == table.codes.tolist()
    again = encoder.encode(from_rows([{"x": value}, {"x": feature.example}], ["x"]), warnings)
    assert again.codes[0] == table.codes[0]
    assert not warnings


# Parquet cannot hold these.
UNWRITTEN = ("sparse", "mixed", "enums", "cut", "Int128")


@pytest.mark.parametrize("case", [c for c in FEATURES if not any(word in c for word in UNWRITTEN)])
def test_a_parquet_file_is_read_as_its_frame_is(case, tmp_path):
    frame, path = FEATURES[case][0], tmp_path / "table.parquet"
    if isinstance(frame, pl.DataFrame):
        frame.write_parquet(path)
    else:
        pq.write_table(pa.table(frame), path)
    assert read(path).features == read(frame).features


@pytest.mark.parametrize(("frame", "reason"), LEFT_OUT.values(), ids=LEFT_OUT)
def test_a_dtype_that_is_no_feature_is_left_out_for_its_true_reason(frame, reason):
    assert reason in read(frame).left_out["x"]
    assert json.dumps(json_rows(table_of(frame), []), default=json_value)


def test_minutes_or_hours_are_not_guessed():
    with pytest.raises(InvaseError, match="hours and minutes, or minutes and seconds"):
        read(texts("{0}:30"))


def test_an_option_overrules_the_dtype():
    assert read(FEATURES["pandas categorical"][0], numeric=["x"]).features[0].kind == "number"
    assert read(pandas(LENGTHS), categorical=["x"]).features[0].kind == "category"


def test_a_categorical_target_has_classes_however_many():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 120), "y": pd.Categorical(list(range(12)) * 10)})
    assert read(frame).target.classes == list(range(12))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pl.from_pandas(PLAIN).lazy(),
        lambda: pa.table(PLAIN).to_reader(),
        lambda: PLAIN.to_dict("list"),
        lambda: (row for row in PLAIN.to_dict("records")),
        lambda: PLAIN.to_records(index=False),
    ],
)
def test_training_takes_any_table_in_memory(make):
    assert read(make()).features == read(PLAIN).features


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([0, 1, 2], {"target": np.int64(2), "drop": 1, "categorical": pd.Index([0])}),
        (
            pd.MultiIndex.from_tuples([("a", "x"), ("b", "other"), ("y", "")]),
            {"target": ("y", ""), "drop": "b", "categorical": [("a", "x")]},
        ),
    ],
)
def test_options_take_any_label(labels, options):
    dataset = read(PLAIN.set_axis(labels, axis=1), **options)
    assert [(f.name, f.kind) for f in dataset.features] == [(str(labels[0]), "category")]
    assert dataset.target.name == str(labels[2])


@pytest.mark.parametrize(
    ("data", "target", "message"),
    [
        (PLAIN, PLAIN.y, "must name a column"),
        (PLAIN.set_axis(["x", "x", "y"], axis=1), "y", "Rename all but one"),
        (PLAIN.to_numpy().tolist(), "y", "a row must be a dict"),
        (None, "y", "is not a table"),
    ],
)
def test_training_says_what_to_pass_instead(data, target, message):
    with pytest.raises(InvaseError, match=message):
        read(data, target)
