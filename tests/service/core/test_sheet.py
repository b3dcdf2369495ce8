import pandas as pd
import polars as pl
import pytest

from invase_service import InvalidInput
from tests.support import random_penguins

ROWS = random_penguins(40)
FRAME = pd.DataFrame(ROWS, index=[7, 3] * 20).astype({"island": "category"})
ADDED = ["prediction", "probability", "reason_1", "effect_1", "reason_2", "effect_2", "warnings"]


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
