import numpy as np
import pandas as pd
import polars as pl
import pytest

from invase_service import Explainer, InvalidInput
from invase_service.bundle.manifest import Target
from invase_service.engine.engine import Engine
from invase_service.engine.networks import Encoded, Networks
from invase_service.loading import load_model
from invase_service.writers.sheet import Sheet
from tests.support import DEMO, FIXTURES, random_penguins

ROWS = random_penguins(40)
FRAME = pd.DataFrame(ROWS, index=[7, 3] * 20).astype({"island": "category"})
ADDED = [
    "prediction",
    "probability",
    "toward",
    "reason_1",
    "effect_1",
    "reason_2",
    "effect_2",
    "warnings",
]


@pytest.mark.parametrize("toward", [None, "Gentoo"])
def test_a_frame_lists_the_explanations_largest_reasons(demo, toward):
    sheet = demo.explain_frame(FRAME.assign(ring=1), reasons=2, toward=toward)
    assert list(sheet) == [*FRAME, "ring", *ADDED]
    pd.testing.assert_frame_equal(sheet[list(FRAME)], FRAME)
    explanations = demo.explain(ROWS, reasons=True, toward=toward)
    for row, e in zip(sheet.itertuples(), explanations, strict=True):
        full = e.full_prediction
        assert row.prediction == full.label
        assert row.probability == full.probabilities[toward or full.label]
        cells = [(row.reason_1, row.effect_1), (row.reason_2, row.effect_2)]
        items = [(i.text, i.effect) for i in e.reasons.items if not toward or i.effect > 0]
        assert [cell for cell in cells if pd.notna(cell[0])] == items[:2]
        assert bool(row.warnings) == bool(e.warnings)


@pytest.mark.parametrize("frame", [FRAME, pl.DataFrame(ROWS)])
def test_types_do_not_depend_on_the_rows(demo, frame):
    empty, whole = (demo.explain_frame(part, reasons=9) for part in (frame[:0], frame))
    assert list(empty.dtypes) == list(whole.dtypes)


def test_polars_has_nulls_and_top_rows(demo):
    sheet = demo.explain_frame(pl.DataFrame(ROWS), reasons=9, toward="Gentoo", top=5)
    everyone = demo.explain_frame(FRAME, reasons=1, toward="Gentoo")
    assert list(sheet["probability"]) == sorted(everyone.probability, reverse=True)[:5]
    assert sheet["effect_9"].null_count() == sheet["reason_9"].null_count() == 5


def test_a_clash_of_names_loses_nothing(demo):
    sheet = demo.explain_frame(FRAME.assign(warnings=1, **{"input:warnings": 2}), reasons=1)
    assert sheet[["input:input:warnings", "input:warnings"]].iloc[0].tolist() == [1, 2]


@pytest.mark.parametrize("reasons", [True, 0, 1.5, 10**9])
def test_reasons_is_a_count(demo, reasons):
    with pytest.raises(InvalidInput, match="/reasons"):
        demo.explain_frame(FRAME, reasons=reasons)


class Sum(Networks):
    """Predicts the sum of the shown values, so that each one's effect is known."""

    chunk_rows, takes_predictions = 2, True

    def __init__(self, names):
        self.keys = self.names = names

    def encode(self, batch, warnings):
        names = np.array(self.keys, dtype=object)
        return Encoded(np.array(batch.columns).T, {}, lambda _, features: (None, names[features]))

    def select(self, inputs, threshold, budget):
        return (inputs != 0) * 0.9, self.full(inputs)

    def full(self, inputs):
        return self.masked(inputs, True)

    def masked(self, inputs, mask):
        return np.stack([(inputs * mask).sum(1), np.ones(len(inputs))], 1)

    def effects(self, inputs, mask, masked, toward):
        return inputs * mask


@pytest.mark.parametrize(("sent", "predicted"), [(None, [80, 120]), ([81.5, 119], [81.5, 119])])
def test_a_regression_sheet_is_in_the_targets_units(sent, predicted):
    target = Target(name="y", task="regression", centre=100, scale=10)
    manifest = load_model(DEMO)[1].manifest.model_copy(update={"target": target, "base": [0.0]})
    names, sheet = manifest.feature_names, Sheet(manifest, reasons=2)
    engine = Engine(manifest, Sum(names))
    frame = pd.DataFrame([[0, 1, -3, 0, 0, 0], [0, 0, 0, 2, 0, 0]], columns=names)
    table = pd.DataFrame(sheet.columns(engine.explain(engine.batch(frame, sent), sheet.options())))
    assert list(table) == [name for name in ADDED if name not in ("probability", "toward")]
    assert list(table.prediction) == predicted
    assert list(table.reason_1) == [names[2], names[3]]
    assert [*table.effect_1, *table.effect_2] == pytest.approx([-30, 20, 10, np.nan], nan_ok=True)


def test_a_regression_sheet_ranks_by_value_and_has_no_class():
    model = Explainer.load(FIXTURES / "format-1/regression")
    frame = pd.DataFrame([model.example | {"size": size} for size in (3, 12, 1, 7)])
    values = sorted((p.value for p in model.predict(frame)), reverse=True)
    assert list(model.explain_frame(frame, top=2).full_value) == values[:2]
    with pytest.raises(InvalidInput, match="predicts a number"):
        model.explain_frame(frame, top=2, toward="high")
