"""One table gives the same explanations, whichever way it comes in."""

import json
import pickle
from dataclasses import asdict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from invase_service import Client, InvalidInput, ServiceError
from invase_service.cli import main
from invase_service.results.explanation import explanation_from_json
from tests.support import DEMO, PENGUIN, random_penguins

ROWS = random_penguins(3)
FRAME = pd.DataFrame(ROWS)
ODD = PENGUIN | {"island": "Atlantis"}
TABLES = {
    "LazyFrame": lambda: pl.LazyFrame(ROWS),
    "Arrow table": lambda: pa.Table.from_pylist(ROWS),
    "Arrow batch": lambda: pa.RecordBatch.from_pylist(ROWS),
    "list of dicts": lambda: ROWS,
    "generator": lambda: (row for row in ROWS),
    "dict of lists": lambda: FRAME.to_dict("list"),
    "dict of dicts": FRAME.to_dict,
    "dict of arrays": lambda: {name: FRAME[name].to_numpy() for name in FRAME},
    "record array": lambda: FRAME.to_records(index=False),
    "named tuples": lambda: FRAME.itertuples(index=False),
    "list of series": lambda: [row for _, row in FRAME.iterrows()],
    "series of dicts": lambda: pd.Series(ROWS),
    "names in capitals": lambda: FRAME.rename(columns=str.upper),
    "missing values as text": lambda: FRAME.fillna("n/a"),
}


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url, "penguins", batch_size=2) as client:
        yield client


def awkward_rows(seed):
    """With missing values, unseen and misspelt categories, and numbers far out of range."""
    rng, rows = np.random.default_rng(seed), random_penguins(20, seed)
    for row in rows:
        for name, value in row.items():
            is_text = isinstance(value, str)
            odd = [None, value.upper(), "Ångström, Jr"] if is_text else [None, value and value * 50]
            row[name] = odd[rng.integers(len(odd))] if rng.random() < 0.15 else value
    return rows


@pytest.mark.parametrize("seed", range(3))
def test_a_file_a_frame_json_csv_and_tensors_agree(demo, server, client, tmp_path, seed):
    rows = awkward_rows(seed)
    frame, expected = pd.DataFrame(rows), demo.explain(rows, reasons=True)
    assert any(explanation.warnings for explanation in expected)

    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    csv = (tmp_path / "rows.csv").read_bytes()
    responses = [
        server.explain(*rows, reasons=True).json()["explanations"],
        server.post("/models/penguins/explain-csv?reasons=true", content=csv).json()[
            "explanations"
        ],
    ]
    for name in "rows.csv", "rows.parquet":
        out = tmp_path / f"{name}.jsonl"
        main(["explain", str(DEMO), str(tmp_path / name), "--reasons", "9", "--out", str(out)])
        responses.append(map(json.loads, out.read_text().splitlines()))
    for response in responses:
        assert list(map(explanation_from_json, response)) == expected
    for table in frame, pl.DataFrame(rows), pa.Table.from_pylist(rows):
        assert demo.explain(table, reasons=True) == expected
    with Client(server.url) as whole:
        assert whole.explain(frame, reasons=True) == expected

    inputs = [
        {
            "name": name,
            "shape": [len(rows)],
            "datatype": "BYTES" if name in ("island", "sex") else "FP64",
            "data": [row[name] for row in rows],
        }
        for name in PENGUIN
    ]
    body = {"inputs": inputs, "parameters": {"until_agreed": True}}
    outputs = server.post("/v2/models/penguins/infer", json=body).json()["outputs"]
    tensors = {output["name"]: output["data"] for output in outputs}
    for name in "masked_prediction", "full_prediction":
        shares = [p for e in expected for p in getattr(e, name).probabilities.values()]
        assert tensors[name] == pytest.approx(shares, abs=1e-6)


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_any_table_in_memory_is_taken_everywhere(demo, client, make):
    assert demo.explain(make()) == client.explain(make()) == demo.explain(ROWS)
    assert demo.predict(make()) == client.predict(make()) == demo.predict(ROWS)
    for options in {}, {"reasons": 1, "top": 2}:
        name = "probability" if options else "divergence"
        expected = demo.explain_frame(FRAME, **options)[name]
        assert np.asarray(demo.explain_frame(make(), **options)[name]).tolist() == list(expected)


def test_a_series_is_one_row(demo, client):
    assert demo.explain(FRAME.iloc[1]) == client.explain(FRAME.iloc[1]) == demo.explain(ROWS[1])


def test_columns_that_are_not_needed_may_hold_anything(demo, client):
    spare = pd.DataFrame([[{(1, 2): np.inf}, b"\xff", pd.NaT]] * 3, columns=["a", "a", (1, 2)])
    frame = pd.concat([FRAME, spare], axis=1)
    assert demo.predict(frame) == client.predict(frame) == demo.predict(ROWS)
    assert len(demo.explain_frame(frame, reasons=1)) == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.to_numpy(), "the columns have no names"),
        (pd.concat([FRAME, FRAME[["sex"]]], axis=1), "more than one column is named 'sex'"),
        (pl.Series([1, 2]), "Pass a frame"),
        (pl.LazyFrame(ROWS).select("absent"), "the LazyFrame fails"),
        ({"island": ["Dream"], "sex": []}, "differ in length"),
        ("penguins.csv", "Read the file into a frame"),
        (None, "is not a table"),
    ],
)
def test_what_is_no_table_is_rejected_with_a_remedy(demo, client, table, message):
    for call in demo.explain, demo.explain_frame, demo.predict, client.explain:
        with pytest.raises((InvalidInput, ServiceError), match=message):
            call(table)


def test_predictions_carry_their_warnings(demo, client, server):
    rows = [PENGUIN, PENGUIN, ODD]
    expected = [[], [], [w for w in demo.explain(ODD)[0].warnings if w.feature]]
    assert expected[2][0].code == "unseen_category"
    for predictions in demo.predict(rows), client.predict(rows):
        assert [p.warnings for p in pickle.loads(pickle.dumps(predictions))] == expected
    response = server.post("/v1/models/penguins:predict", json={"instances": rows}).json()
    assert response["warnings"] == [list(map(asdict, row)) for row in expected]


def test_warnings_change_neither_a_predictions_equality_nor_its_fields(demo):
    [prediction] = demo.predict([ODD])
    assert prediction == demo.explain([ODD])[0].full_prediction
    assert list(asdict(prediction)) == ["label", "probabilities"]
