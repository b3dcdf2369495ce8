"""Reasons, on the demo. The model trained here is in tests/training/tables/effects."""

from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from invase_service import Explainer, InvalidInput
from tests.support import FIXTURES, PENGUIN, random_penguins
from tests.test_promises import leaves

ROWS = random_penguins(200)
measurements = st.none() | st.floats(-1e4, 1e4)
penguins = st.fixed_dictionaries(
    dict.fromkeys(PENGUIN, measurements)
    | dict.fromkeys(["island", "sex"], st.sampled_from([None, "Dream", "male", "other"]))
)


@given(
    row=penguins,
    threshold=st.sampled_from([0, 0.5, 1]),
    max_features=st.none() | st.integers(0, 6),
    toward=st.sampled_from([None, "Adelie", "Chinstrap", "Gentoo"]),
    until_agreed=st.booleans(),
)
def test_reasons_add_up_whatever_is_asked(demo, row, **options):
    [e] = demo.explain(row, reasons=True, **options)
    reasons, effects = e.reasons, [item.effect for item in e.reasons.items]
    assert reasons.toward == (options["toward"] or e.full_prediction.label)
    masked, full = (
        p.probabilities[reasons.toward] for p in (e.masked_prediction, e.full_prediction)
    )
    assert reasons.base + sum(effects) == pytest.approx(masked, abs=1e-6)
    assert masked + reasons.rest == pytest.approx(full, abs=1e-6)
    assert sorted(item.feature for item in reasons.items) == sorted(e.selected_features)
    assert effects == sorted(effects, key=abs, reverse=True)
    assert options["max_features"] is None or len(effects) <= options["max_features"]
    differs = e.masked_prediction.label != e.full_prediction.label
    assert ("label_differs" in [w.code for w in e.warnings]) == differs


def test_a_row_gets_the_same_reasons_alone_and_in_a_batch(demo):
    for row, together in zip(ROWS[:40], demo.explain(ROWS, reasons=True), strict=False):
        [alone] = demo.explain(row, reasons=True)
        assert leaves(asdict(alone)) == pytest.approx(leaves(asdict(together)), abs=1e-5)


def test_features_are_added_until_the_predictions_agree_and_the_answer_says_so(demo):
    plain, agreed = (demo.explain(ROWS, until_agreed=asked) for asked in (False, True))
    assert any(e.masked_prediction.label != e.full_prediction.label for e in plain)
    for row, before, after in zip(ROWS, plain, agreed, strict=True):
        masked, full = after.masked_prediction, after.full_prediction
        assert masked.label == full.label
        assert masked.probabilities == pytest.approx(full.probabilities, abs=0.05)
        assert set(before.selected_features) <= set(after.selected_features)
        grew = len(after.selected_features) > len(before.selected_features)
        assert ("extended" in [w.code for w in after.warnings]) == grew
        [again] = demo.predict(row, keep=after.selected_features)
        assert again.probabilities == pytest.approx(masked.probabilities, abs=1e-5)


def test_with_everything_shown_the_masked_prediction_is_the_full_one(demo):
    assert demo.predict(ROWS, keep=demo.features) == demo.predict(ROWS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reasons": True, "toward": "Gento"}, "Did you mean 'Gentoo'"),
        ({"reasons": True, "toward": ["Gentoo"]}, "one of the classes"),
        ({"toward": "Gentoo"}, "is for reasons"),
    ],
)
def test_a_wrong_class_is_rejected(demo, options, message):
    with pytest.raises(InvalidInput, match=message):
        demo.explain(PENGUIN, **options)


def test_a_format_1_model_must_be_retrained_for_reasons_but_can_be_made_to_agree():
    old = Explainer.load(FIXTURES / "format-1/regression")
    with pytest.raises(InvalidInput, match="retrain"):
        old.explain(old.example, reasons=True)
    [e] = old.explain(old.example, threshold=1, until_agreed=True)
    spread = old._model.manifest.target.scale
    assert e.masked_prediction.value == pytest.approx(e.full_prediction.value, abs=0.1 * spread)
