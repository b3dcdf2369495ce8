"""Counterfactuals, checked on the user's own model."""

import json
import re
from dataclasses import asdict
from itertools import combinations

import lightgbm
import numpy as np
import pandas as pd
import pytest

from invase_service import Client, Explainer, InvalidInput
from invase_service.bundle.manifest import Feature, Special
from invase_service.cli import main
from invase_service.counterfactuals.candidates import candidates
from invase_service.counterfactuals.request import Constraint
from invase_training import train
from tests.support import FIXTURES, PENGUIN, ROOT, serving
from tests.user_models import graph

_rng, COUNT = np.random.default_rng(0), 900
_internet = _rng.choice(["none", "dsl", "fibre"], COUNT)
ROWS = pd.DataFrame(
    {
        "income": _rng.lognormal(10, 0.5, COUNT).round(2),
        "age": _rng.integers(20, 70, COUNT),
        "debts": np.where(_rng.random(COUNT) < 0.1, -9, _rng.integers(0, 9, COUNT)),
        "internet": _internet,
        "security": np.where(_internet == "none", "n/a here", _rng.choice(["on", "off"], COUNT)),
        "region": _rng.choice(["north", "south"], COUNT),
    }
).astype(dict.fromkeys(["internet", "security", "region"], "category"))
_score = (
    2 * np.log(ROWS.income / 22_000)
    + ROWS.age / 15
    - abs(ROWS.debts) / 3
    + 2 * (ROWS.security == "on")
)
_score += 2 * (ROWS.region == "north") + _rng.normal(size=COUNT) / 3
TREES = lightgbm.LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1).fit(
    ROWS, np.where(_score > 4, "good", "bad")
)
WORDING = {
    "features": {
        "age": {"change": "up"},
        "region": {"shown": False},
        "debts": {"special": {-9: "no record"}},
    }
}
CUTOFF = 0.3
DECLINED = ROWS[TREES.predict_proba(ROWS)[:, 0] >= CUTOFF][:40]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("counterfactuals") / "loans"
    train(ROWS, model=TREES, wording=WORDING, positive="bad", cutoff=CUTOFF, out=out, effort=0.1)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return Explainer.load(folder)


def changed(row, changes):
    return row | {change.feature: change.to for change in changes}


def risks(rows):
    return TREES.predict_proba(
        pd.DataFrame(rows).astype(ROWS.dtypes.drop(["income", "age", "debts"]))
    )[:, 0]


def test_options_are_valid_minimal_plausible_and_different(model):
    results = model.counterfactuals(DECLINED, "good", count=3)
    assert all(result.options for result in results)
    whole, stated, parts = [], [], []
    for row, result in zip(DECLINED.to_dict("records"), results, strict=True):
        features = [{change.feature for change in option.changes} for option in result.options]
        assert not any(a <= b or b <= a for a, b in combinations(features, 2))
        assert list(map(len, features)) == sorted(map(len, features))
        for option in result.options:
            new = changed(row, option.changes)
            whole.append(new)
            stated.append(option.prediction.probabilities["bad"])
            parts += [
                changed(row, some) for some in combinations(option.changes, len(option.changes) - 1)
            ]
            assert all(
                change.from_ == row[change.feature] != change.to for change in option.changes
            )
            assert (new["region"], new["age"] >= row["age"], type(new["age"])) == (
                row["region"],
                True,
                int,
            )
            assert new["debts"] == row["debts"] or new["debts"] >= 0
            assert new["income"] == row["income"] or new["income"] % 10 == 0
            assert ROWS.income.min() <= new["income"] <= ROWS.income.max()
            if "unusual_combination" not in [warning.code for warning in result.warnings]:
                assert (new["internet"] == "none") == (new["security"] == "n/a here")
    assert risks(whole) == pytest.approx(stated)
    assert risks(whole).max() < CUTOFF <= risks(parts).min()


def test_one_change_is_found_wherever_one_is_enough(model):
    only_debts = dict.fromkeys(["income", "age", "internet", "security"], "fixed")
    results = model.counterfactuals(DECLINED, "good", constraints=only_debts)
    solvable = []
    for row, result in zip(DECLINED.to_dict("records"), results, strict=True):
        works = np.flatnonzero(risks([row | {"debts": debts} for debts in range(9)]) < CUTOFF)
        solvable.append(bool(len(works)))
        codes = [warning.code for warning in result.warnings]
        assert (bool(result.options), "no_counterfactual" not in codes) == (solvable[-1],) * 2
        if len(works) and row["debts"] >= 0:
            [change] = result.options[0].changes
            assert change.to == works.max()
            assert change.text == f"lower debts from {row['debts']} to {change.to}"
    assert set(solvable) == {True, False}


def test_ranges_and_categories_are_obeyed_alone_or_in_a_batch(model):
    constraints = {
        "income": {"min": 10_000, "max": 31_234},
        "internet": ["DSL"],
        "age": {"max": 50},
    }
    results = model.counterfactuals(
        DECLINED, "good", constraints=constraints, max_changes=2, count=2
    )
    options = [option.changes for result in results for option in result.options]
    assert {len(changes) for changes in options} == {1, 2}
    allowed = {"income": range(10_000, 31_235), "internet": ["dsl"], "age": range(51)}
    assert all(c.to in allowed.get(c.feature, [c.to]) for changes in options for c in changes)
    for at in (0, 7, 39):
        assert model.counterfactuals(
            DECLINED[at : at + 1], "good", constraints=constraints, max_changes=2, count=2
        ) == [results[at]]


@pytest.mark.parametrize(
    ("options", "pointer"),
    [
        ({"goal": "god"}, "/goal"),
        ({"goal": {"at_least": 1}}, "/goal"),
        ({"count": 0}, "/count"),
        ({"max_changes": 11}, "/max_changes"),
        ({"constraints": {"wage": "up"}}, "/constraints/wage"),
        ({"constraints": {"age": "down"}}, "/constraints/age"),
        ({"constraints": {"region": "any"}}, "/constraints/region"),
        ({"constraints": {"internet": "up"}}, "/constraints/internet"),
        ({"constraints": {"internet": ["dsl", "cable"]}}, "/constraints/internet/1"),
        ({"constraints": {"income": ["high"]}}, "/constraints/income"),
        ({"constraints": {"income": {"min": "low"}}}, "/constraints/income/min"),
        ({"constraints": {"income": {"min": 2, "max": 1}}}, "/constraints/income"),
        ({"constraints": {"income": {"max": ""}}}, "/constraints/income/max"),
        ({"constraints": {"income": np.array([1, 2])}}, "/constraints/income"),
    ],
    ids=range(14),
)
def test_a_bad_goal_or_constraint_is_pointed_at(model, options, pointer):
    with pytest.raises(InvalidInput) as error:
        model.counterfactuals(DECLINED[:1], **{"goal": "good"} | options)
    assert error.value.faults[0].pointer == pointer


@pytest.mark.parametrize(
    ("bundle", "message"),
    [
        ("format-3/text", "only a model of tables"),
        ("format-3/image", "only a model of tables"),
        ("format-1/classification", "retrain"),
    ],
)
def test_a_model_without_counterfactuals_says_so(bundle, message):
    other = Explainer.load(FIXTURES / bundle)
    with pytest.raises(InvalidInput, match=message):
        other.counterfactuals(other.example, "yes")


def test_many_classes_and_the_warnings(demo):
    met, moved = (demo.counterfactuals(PENGUIN, goal)[0] for goal in ("Gentoo", "Chinstrap"))
    assert (met.options, [warning.code for warning in met.warnings]) == ([], ["goal_met"])
    assert [warning.code for warning in moved.warnings] == ["unconstrained"]
    assert demo.predict(changed(PENGUIN, moved.options[0].changes))[0].label == "Chinstrap"
    assert demo.counterfactuals([], "Gentoo") == []


def test_a_surrogate_says_that_it_is_one(tmp_path):
    scored = ROWS[["income", "age"]][:200].assign(score=lambda rows: rows.age * 10.5)
    surrogate = train(scored, predictions="score", out=tmp_path, effort=0.05)
    [result] = surrogate.counterfactuals({"income": 2e4, "age": 30}, {"at_least": 500})
    assert "surrogate_only" in [warning.code for warning in result.warnings]
    assert result.options[0].prediction.value >= 500


@pytest.mark.parametrize("seed", range(20))
def test_candidates_are_in_range_whole_and_never_special(seed):
    rng = np.random.default_rng(seed)
    values = (rng.standard_t(3, 500) + seed % 4) * 10.0 ** (seed % 9 - 3)
    values = values.round() if seed % 2 else values
    marks = np.percentile(values, np.arange(100) + 0.5, method="nearest").tolist()
    special = [Special(value=0, text="none")]
    feature = Feature(
        name="x",
        kind="number",
        range=(values.min(), values.max()),
        percentiles=marks,
        special=special,
    )
    for value in candidates(feature, Constraint(), 60):
        assert values.min() <= value <= values.max()
        assert value not in (0, None)
        assert isinstance(value, int) if seed % 2 else float(f"{value:.5g}") == value


def offered(values, kind="number", **bounds):
    marks = np.percentile(values, np.arange(100) + 0.5, method="nearest").tolist()
    feature = Feature(name="x", kind=kind, range=(min(values), max(values)), percentiles=marks)
    return candidates(feature, Constraint(**bounds), 60)


def test_candidates_suit_the_columns_shape():
    spread = np.random.default_rng(0).random(1000)
    mostly_one_value = np.where(spread < 0.9, 0.125, spread**30 * 900)
    first, *others = offered(mostly_one_value)
    assert (first, others) == (0.125, [float(f"{value:.3g}") for value in others])
    assert offered(mostly_one_value, low=300, high=301) == [300, 301]
    assert offered([36] * 60 + [60] * 40, low=40) == [60]
    for start, span, places in [(37.7, 0.1, 4), (1e6, 1, 2)]:
        values = offered(start + span * spread)
        assert len(values) > 50
        assert values == [round(value, places) for value in values]


def test_a_duration_has_only_the_two_units_that_its_sentence_shows():
    values = offered(np.random.default_rng(0).lognormal(9, 3, 1000), "duration")
    assert len(values) == 60
    assert not [value for value in values if re.search("D.*[MS]|H.*S|M.*[.]", value)]


def test_a_row_of_zeros_and_categories_in_any_collection(model):
    row = DECLINED[:1].assign(debts=0, income=9_000, age=20)
    results = [
        model.counterfactuals(row, "good", constraints={"internet": kind(["dsl", "fibre"])})
        for kind in (list, set, np.array, pd.Series)
    ]
    assert results == results[:1] * 4


def test_a_feature_that_matters_only_after_another_changes(tmp_path):
    product = graph(
        """(int64[7,1] hours, int32[7,1] rate) => (float[7,1] pay) {
            a = Cast<to=1>(hours)  b = Cast<to=1>(rate)  pay = Mul(a, b) }"""
    )
    (tmp_path / "pay.onnx").write_bytes(product.SerializeToString())
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"hours": rng.integers(0, 1000, 300), "rate": rng.integers(0, 4, 300)})
    pay = train(rows, model=tmp_path / "pay.onnx", out=tmp_path / "m", effort=0.05)
    idle = rows[rows.rate == 0][:15].to_dict("records")
    for row, result in zip(idle, pay.counterfactuals(idle, {"at_least": 2000}), strict=True):
        new = changed(row, result.options[0].changes)
        assert new["hours"] * new["rate"] >= 2000


def test_classes_and_categories_that_are_numbers(tmp_path):
    plans = np.tile([1, 2, 10], 70)
    rows = pd.DataFrame({"plan": plans, "age": ROWS.age[:210], "left": 1 * (plans == 10)})
    numbered = train(rows, target="left", categorical=["plan"], out=tmp_path / "m", effort=0.1)
    [change] = numbered.counterfactuals({"plan": 2, "age": 40}, 1)[0].options[0].changes
    assert (change.from_, change.to) == (2, 10)

    rows[:6].to_csv(tmp_path / "in.csv", index=False)
    out = tmp_path / "out.parquet"
    command = [*map(str, ["explain", tmp_path / "m", tmp_path / "in.csv", "--out", out])]
    assert main([*command, "--max-changes", "2"]) == 1
    assert main([*command, "--goal", "1"]) == 0
    assert pd.read_parquet(out).prediction_after.dropna().tolist() == [1] * 4
    assert main([*command, "--goal", "1", "--reasons", "1"]) == 0
    solved = pd.read_parquet(out).dropna(subset="changes")
    assert set(solved.toward) == {0}
    assert solved.probability_after.max() < 0.5 < solved.probability.min()


def test_the_route_agrees_and_is_limited_counted_and_logged(folder, model, tmp_path):
    log, row = tmp_path / "decisions.jsonl", DECLINED.to_dict("records")[0]
    with (
        serving(folder, "--decision-log", log, "--max-instances", 30) as server,
        Client(server.url) as client,
    ):
        results = client.counterfactuals(DECLINED, "good", constraints={"income": "up"}, count=2)
        wrong = server.post("/counterfactuals", json={"instances": [row], "goal": "god"})
        assert (wrong.status_code, wrong.json()["errors"][0]["pointer"]) == (422, "/goal")
        assert (
            server.post(
                "/counterfactuals", json={"instances": [row] * 31, "goal": "good"}
            ).status_code
            == 413
        )
        assert server.metric('invase_rows_total{model="loans",operation="counterfactuals"}') == 40
    expected = model.counterfactuals(DECLINED, "good", constraints={"income": "up"}, count=2)
    assert list(map(asdict, results)) == list(map(asdict, expected))
    logged = [json.loads(line)["counterfactuals"] for line in log.read_text().splitlines()]
    assert logged[0]["options"][0]["changes"][0]["from"] == expected[0].options[0].changes[0].from_


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_sheet_gains_the_changes_and_the_prediction_after_them(folder, model, tmp_path, suffix):
    ROWS[:20].to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
    (tmp_path / "limits.json").write_text('{"debts": "fixed"}')
    options = [
        "--goal",
        "good",
        "--constraints",
        tmp_path / "limits.json",
        "--reasons",
        2,
        "--out",
        out := tmp_path / f"out{suffix}",
    ]
    assert main([*map(str, ["explain", folder, tmp_path / "in.csv", *options])]) == 0
    sheet = pd.read_csv(out) if suffix == ".csv" else pd.read_parquet(out)
    results = model.counterfactuals(ROWS[:20], "good", constraints={"debts": "fixed"})
    texts = ["; ".join(c.text for o in result.options for c in o.changes) for result in results]
    assert sheet.changes.fillna("").tolist() == texts
    solved = sheet[sheet.changes.notna()]
    assert (set(solved.prediction), set(solved.prediction_after)) == ({"bad"}, {"good"})
    assert (solved.probability_after < CUTOFF).all()


@pytest.mark.parametrize("goal", ["at_least=400", ">= 400", '{"at_least": 400}'])
def test_a_numbers_goal_on_the_command_line(tmp_path, capsys, goal):
    bundle = FIXTURES / "format-2/regression"
    pd.DataFrame([Explainer.load(bundle).example]).to_csv(tmp_path / "in.csv", index=False)
    assert main(["explain", str(bundle), str(tmp_path / "in.csv"), "--goal", goal]) == 0
    [option] = json.loads(capsys.readouterr().out)["counterfactuals"]["options"]
    assert option["prediction"]["value"] >= 400
    assert "since" not in [change["feature"] for change in option["changes"]]


def test_the_guides_example_runs(monkeypatch, capsys):
    guide = (ROOT / "docs/how-to/counterfactuals.md").read_text()
    monkeypatch.chdir(ROOT)
    exec(guide.split("```python")[1].split("```")[0], {})
    assert "raise bill_length_mm from" in capsys.readouterr().out
