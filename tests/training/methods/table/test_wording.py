import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invase_service import Client, InvaseError, plots
from invase_training import train
from tests.support import serving

WORDING = """
[features.months]
label = "Months since a late payment"
special = { "-7" = "never late", "-9" = "no bureau record" }

[features.plan]
label = "Plan"
special = { "X" = "an old contract" }

[features.closed]
special = { "9999-12-31" = "still open" }

[features.Age]
shown = false

[groups.R12]
label = "Debts"
features = ["cards", "loans"]
"""
INSTANCE = {
    "months": 30,
    "plan": "a",
    "closed": "2024-03-01",
    "age": 40,
    "cards": 2.0,
    "loans": 2.0,
}


def applicants(rows):
    """The two codes lie side by side, and mean opposite things."""
    rng = np.random.default_rng(0)
    code = rng.choice([0, -7, -9], rows, p=[0.6, 0.2, 0.2])
    days = np.datetime64("2024-01-01") + rng.integers(0, 400, rows)
    frame = pd.DataFrame(
        {
            "months": np.where(code, code, rng.integers(0, 60, rows)),
            "plan": rng.choice(["a", "x"], rows),
            "closed": np.where(rng.random(rows) < 0.3, "9999-12-31", days.astype(str)),
            "age": rng.integers(20, 70, rows),
            "cards": rng.normal(size=rows),
            "loans": rng.normal(size=rows),
        }
    )
    risk = 4 * (code == -9) - 4 * (code == -7) + (frame.age - 45) / 10 + frame.cards + frame.loans
    risk += 3 * (frame.plan == "x") - 3 * (frame.closed == "9999-12-31")
    return frame.assign(risk=risk + 0.1 * rng.normal(size=rows))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("worded")


@pytest.fixture(scope="module")
def model(folder):
    (folder / "wording.toml").write_text(WORDING, encoding="utf-8-sig", newline="\r\n")
    return train(
        applicants(1000),
        target="risk",
        out=folder / "loans",
        wording=folder / "wording.toml",
        effort=0.25,
    )


def items(model, **changes):
    reasons = model.explain([INSTANCE | changes], reasons=True)[0].reasons
    return {item.feature: item for item in reasons.items}


def test_a_special_value_is_a_state_of_its_own(model):
    never, unknown = (items(model, months=code)["months"] for code in (-7, "-9"))
    assert (never.value, never.text) == (-7, "Months since a late payment: never late")
    assert unknown.text == "Months since a late payment: no bureau record"
    assert never.effect < -3 < 3 < unknown.effect
    assert items(model, closed="9999-12-31")["closed"].text == "closed: still open"
    assert items(model, plan="x")["plan"].text == "Plan: an old contract"
    assert items(model)["plan"].text == "Plan is a"


@pytest.mark.parametrize(
    ("changes", "warns"),
    [
        ({"months": -9}, False),
        ({"closed": "9999-12-31"}, False),
        ({"months": 61}, False),
        ({"age": 19}, False),
        ({"months": -8}, True),
        ({"months": -1}, True),
        ({"months": 80}, True),
        ({"age": 5}, True),
    ],
)
def test_only_an_implausible_value_warns(model, changes, warns):
    codes = [warning.code for warning in model.predict([INSTANCE | changes])[0].warnings]
    assert codes == ["out_of_range"] * warns


@given(st.sampled_from([-9, -7, 3]), st.integers(20, 70), st.floats(-3, 3), st.floats(-3, 3))
def test_groups_and_withheld_effects_add_up(model, months, age, cards, loans):
    instance = INSTANCE | {"months": months, "age": age, "cards": cards, "loans": loans}
    explanation = model.explain([instance], reasons=True)[0]
    reasons, effects = explanation.reasons, [item.effect for item in explanation.reasons.items]
    total = reasons.base + sum(effects) + reasons.withheld + reasons.rest
    assert total == pytest.approx(explanation.full_prediction.value, abs=1e-4)
    assert effects == sorted(effects, key=abs, reverse=True)
    named = [name for item in reasons.items for name in item.members or [item.feature]]
    assert sorted(named) == sorted(set(explanation.selected_features) - {"age"})


def test_a_group_is_one_reason(model):
    group = items(model, cards=0.5, loans=2.0)["R12"]
    assert (group.text, group.value, group.members) == ("Debts", None, ["loans", "cards"])
    assert group.effect == pytest.approx(2.5, abs=0.7)


def test_the_sheet_and_the_plots_follow_it(model):
    frame = applicants(200)
    sheet = model.explain_frame(frame, reasons=6).filter(like="reason_")
    texts = set(sheet.stack().dropna())
    assert {"Debts", "Months since a late payment: never late"} <= texts
    assert not [text for text in texts if text.startswith(("age", "cards", "loans", "months"))]
    explanations = model.explain(frame, reasons=True)
    names = {label.get_text() for label in plots.frequency(explanations).get_yticklabels()}
    assert names == {"Debts", "Months since a late payment", "Plan", "closed"}
    strip = plots.effect_by_value(explanations, "months").child_axes[0]
    assert [t.get_text() for t in strip.get_xticklabels()] == ["never late", "no bureau record"]
    shap = plots.to_shap(explanations)
    full = [explanation.full_prediction.value for explanation in explanations]
    np.testing.assert_allclose(shap.base_values + shap.values.sum(1), full, atol=1e-4)


def test_the_service_follows_it_and_the_report_owns_up(model, folder):
    with serving(folder / "loans") as server:
        served = Client(server.url).explain([INSTANCE], reasons=True)[0].reasons
        details = server.get("/models/loans").json()
        report = server.get("/models/loans/report").text
        inputs = [
            {"name": name, "shape": [1], "datatype": "BYTES", "data": [str(value)]}
            for name, value in INSTANCE.items()
        ]
        body = {"inputs": inputs, "parameters": {"reasons": True}}
        outputs = server.post("/v2/models/loans/infer", json=body).json()["outputs"]
    assert served == model.explain([INSTANCE], reasons=True)[0].reasons
    tensors = {output["name"]: output["data"] for output in outputs}
    assert (tensors["effects"][3], tensors["texts"][3]) == (0, "")
    assert tensors["withheld"] == [pytest.approx(served.withheld)]
    assert details["groups"] == {"R12": {"label": "Debts", "features": ["cards", "loans"]}}
    # Two ages from 20 to 69 are 16.7 years apart on average.
    assert details["metrics"]["withheld"]["moves"] == pytest.approx(1.67, abs=0.4)
    assert "undeclared_codes" not in [f["code"] for f in details["metrics"]["findings"]]
    assert "Never shown as a reason" in report
    assert "R12 (Debts)" in report


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[features.month]",
            "at features.month: there is no column 'month'. Did you mean 'months'",
        ),
        ("[features.age]\nlable = 'x'", "at features.age.lable: .* Did you mean 'label'"),
        ("[feature.age]", "at feature: .* Did you mean 'features'"),
        ("[features.age]\nshown = 'no'", "at features.age.shown: this must be true or false"),
        ("[features.age]\nlabel = ' '", "at features.age.label: this is empty"),
        ('[features.age]\nlabel = "a\\nb"', "must be one line"),
        ("[features.age]\n[features.AGE]", "'age' is there twice"),
        ("[features.d.time]", "needs quotes"),
        ("[features.age]\nspecial = { 1.5 = 'x' }", "needs quotes"),
        ("[features.age]\nspecial = { old = 'x' }", "at features.age.special.old: 'old' is not a"),
        ("[groups.A]\nfeatures = ['card']", "at groups.A: .* Did you mean 'cards'"),
        ("[groups.A]\nlabel = 'x'", "at groups.A.features: this is missing"),
        ("[groups.age]\nfeatures = ['cards']", "a column has this name too"),
        (
            "[groups.A]\nfeatures = ['age']\n[groups.B]\nfeatures = ['age']",
            "at groups.B: 'age' is in the group 'A' too",
        ),
        ("[features.age]\nlabel = Age", "not valid TOML: .*line 2"),
    ],
)
def test_a_mistake_is_rejected_with_its_place(tmp_path, text, message):
    (tmp_path / "wording.toml").write_text(text)
    with pytest.raises(InvaseError, match=message):
        train(applicants(60), target="risk", out=tmp_path / "m", wording=tmp_path / "wording.toml")
    assert not (tmp_path / "m/1").exists()
