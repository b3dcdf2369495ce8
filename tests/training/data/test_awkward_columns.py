"""One model, trained on every kind of column that has broken other explainers."""

import math

import numpy as np
import pandas as pd
import pytest

from invase_service import Explainer, InvalidInput, InvaseError
from invase_service.bundle.folder import read_manifest
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_training import train

BIG = 2**70
ROWS = 600
rng = np.random.default_rng(0)
absent = rng.random(ROWS) < 0.4
FRAME = pd.DataFrame(
    {
        "customer_id": rng.permutation(10**6)[:ROWS],
        "constant": 1,
        "notes": [f"called on day {i} about a bill" for i in range(ROWS)],
        "sometimes": pd.array(np.where(absent, None, rng.integers(0, 50, ROWS)), dtype="Int64"),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, ROWS), "D"),
        "huge": [BIG * int(n) for n in rng.integers(1, 99, ROWS)],
        "account": [BIG + int(n) for n in rng.integers(0, 3, ROWS)],
        "plan": rng.choice([1, 2, 3], ROWS),
        "member": rng.choice(["TRUE", "false"], ROWS),
        "country": rng.choice(["NA", "ZA", "US"], ROWS),
        "charge": rng.choice(["29.85", "NA", "10.5", "7"], ROWS),
        "job": rng.choice([" ?", " clerk", " cook"], ROWS),
        "vast": rng.normal(size=ROWS) * 1e40,
        "tiny": rng.normal(size=ROWS) * 1e-40,
        "y": np.concatenate([[2.0] * 5, [np.nan] * 3, absent[8:] * 1.0]),
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("awkward")
    train(FRAME, target="y", categorical=["plan", "account"], out=out, effort=0.2)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return Explainer.load(folder)


def answer(model, **changes):
    """The row's codes show any difference in how a value is read, even in a column of noise."""
    row, engine = model.example | changes, model._engine
    codes = TableEncoder(engine.manifest.features).encode(engine.batch([row]), Warnings()).codes
    return codes.tolist(), [w.code for w in model.explain(row)[0].warnings]


def test_ids_constants_and_free_text_are_left_out_with_a_reason(folder):
    left_out = read_manifest(folder / "1")[0].left_out
    assert list(left_out) == ["y", "customer_id", "constant", "notes"]
    assert "an id" in left_out["customer_id"]
    assert "free text" in left_out["notes"]


def test_rows_with_no_target_are_skipped_and_a_tiny_class_survives(folder):
    manifest = read_manifest(folder / "1")[0]
    assert manifest.settings.rows + manifest.metrics.rows == ROWS - 3
    assert [(type(c), c) for c in manifest.target.classes] == [(int, 0), (int, 1), (int, 2)]


def test_missingness_alone_can_be_selected(model):
    [explanation] = model.explain(model.example | {"sometimes": None})
    assert explanation.selected_features == ["sometimes"]
    assert explanation.masked_prediction.label == 1
    assert list(explanation.masked_prediction.probabilities) == ["0", "1", "2"]
    assert model.explain(model.example | {"sometimes": 0})[0].masked_prediction.label == 0


def test_the_audit_says_that_one_column_leaks_the_target(model):
    messages = [f["message"] for f in model.metrics["findings"] if f["code"] == "giveaway"]
    assert [message.split()[0] for message in messages] == ["'sometimes'"]


def test_the_training_frame_is_explained_with_finite_answers_and_no_warning(model):
    for explanation in model.explain(FRAME):
        assert math.isfinite(explanation.divergence)
        assert explanation.warnings == []


@pytest.mark.parametrize(
    ("name", "same", "other"),
    [
        ("plan", [2, 2.0, "2"], 3),
        ("member", [True, "TRUE", "True", 1], False),
        ("charge", [29.85, "29.85", " 29.85"], 7),
        ("charge", [None, "NA", ""], 7),
        ("job", [None, " ?", "?"], "cook"),
        ("country", ["NA"], None),
        ("account", [BIG + 1, str(BIG + 1)], BIG + 2),
        ("huge", [BIG * 5, float(BIG * 5)], BIG * 90),
        ("joined", ["2021-03-14", pd.Timestamp("2021-03-14"), "14 March 2021"], "2020-01-02"),
        ("vast", [1e40], -1e40),
        ("tiny", [1e-40], -1e-40),
    ],
)
def test_spellings_of_one_value_agree(model, name, same, other):
    first = answer(model, **{name: same[0]})
    assert first[1] == []
    assert all(answer(model, **{name: value}) == first for value in same)
    assert answer(model, **{name: other})[0] != first[0]


@pytest.mark.parametrize("change", [{"joined": 45000}, {"joined": "1/2/2021"}, {"member": "maybe"}])
def test_a_value_of_another_kind_is_rejected(model, change):
    with pytest.raises(InvalidInput, match=next(iter(change))):
        model.explain(model.example | change)


def test_limits_on_classes_and_categories(tmp_path):
    many = pd.DataFrame({"x": np.arange(50_001) % 300, "code": [f"c{i}" for i in range(50_001)]})
    with pytest.raises(InvaseError, match="300 classes, and the limit is 200"):
        train(many, target="x", task="classification", out=tmp_path)
    with pytest.raises(InvaseError, match="50,001 categories, and the limit is 50,000"):
        train(many, target="x", categorical=["code"], out=tmp_path)
