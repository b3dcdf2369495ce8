"""Importance and segments: in the audit, its report, the plot and the explorer's route."""

import contextlib
import io
import json
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from invase_service import Explainer, InvaseError, plots
from invase_service.bundle.manifest import Feature, Special, Spelling
from invase_service.cli import main
from invase_service.evaluation.conditions import column_bins
from invase_service.evaluation.segments import find_segments
from tests.support import FIXTURES, ROOT, random_penguins, run

DATA = "Telco-Customer-Churn.csv"


def customers(rows=600):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customerID": [f"{at:04}-C" for at in range(rows)],
            "gender": rng.choice(["Male", "Female"], rows),
            "tenure": rng.integers(0, 73, rows),
            "InternetService": rng.choice(["Fiber optic", "DSL", "No"], rows),
            "Contract": rng.choice(["Month-to-month", "One year", "Two year"], rows),
        }
    )
    risk = 4 * (frame.Contract == "Month-to-month") + 2 * (frame.InternetService == "Fiber optic")
    risk += rng.logistic(size=rows) / 2 - frame.tenure / 20
    return frame.assign(Churn=np.where(risk > 1.5, "Yes", "No"))


FRAME = customers()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds what the guide's commands made and printed."""
    root = tmp_path_factory.mktemp("churn")
    FRAME.to_csv(root / DATA, index=False)
    commands = (ROOT / "examples/segments.sh").read_text().split("set -eu\n")[1]
    assert commands in (ROOT / "docs/how-to/segments.md").read_text()
    train, explain, audit = (line.split()[1:] for line in commands.replace("\\\n", "").splitlines())
    with contextlib.chdir(root):
        assert main([*train, "--effort", "0.05"]) == main(explain) == 0
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(audit) == 0
    (root / "printed.txt").write_text(printed.getvalue())
    return root


@pytest.fixture(scope="module")
def model(folder):
    return Explainer.load(folder / "models/churn")


@pytest.fixture(scope="module")
def audit(model):
    return model.audit(FRAME, by="Contract")


def effects_of(explanations):
    return pd.DataFrame([{r.feature: r.effect for r in e.reasons.items} for e in explanations])


def rows_that_meet(description, frame):
    """Reads a description as a person would."""
    meets = np.ones(len(frame), dtype=bool)
    for part in re.split(", (?:and )?", description):
        name, words = part.split(" is ")
        column = frame[name]
        if excluded := re.fullmatch("(?:not|neither) (.*)", words):
            meets &= ~column.astype(object).fillna("missing").isin(excluded[1].split(" nor "))
        elif column.dtype.kind not in "if":
            meets &= column.isin(words.split(" or "))
        else:
            low, high = (re.search(p, words) for p in (r"(\S+) (?:or more|to)", r"under (\S+)"))
            inside = column == float(words) if words[-1].isdigit() and not high else column.notna()
            inside &= column >= (float(low[1]) if low else -np.inf)
            inside &= column < (float(high[1]) if high else np.inf)
            meets &= (inside & (words != "missing")) | (column.isna() & ("missing" in words))
    return np.asarray(meets)


def test_the_guide_gives_a_ranked_list_a_chart_and_segments(folder, audit):
    ranked = pd.read_excel(folder / "at-risk.xlsx")
    assert (len(ranked), ranked.probability.is_monotonic_decreasing) == (200, True)
    printed, page = ((folder / name).read_text() for name in ("printed.txt", "churn.html"))
    assert "largest first: Contract, tenure, InternetService" in page
    assert "(SHAP values, in the probability of “Yes”)" in printed
    assert all(s["description"] in page and s["description"] in printed for s in audit["segments"])
    assert re.search(r"'Month-to-month', .*\n.*\n.*\n +reasons +Contract \+0\.\d{3}", printed)


def test_every_figure_is_that_of_the_rows_shap_values(model, audit):
    explanations = model.explain(FRAME, reasons=True, attribution="shap", toward="Yes")
    effects = effects_of(explanations).reindex(columns=list(audit["importance"])).fillna(0)
    chances = np.array([e.full_prediction.probabilities["Yes"] for e in explanations])

    def check(found, rows):
        for name, of in found.items():
            expected = effects[name][rows].abs().mean(), effects[name][rows].mean()
            assert (of["mean_abs_effect"], of["mean_effect"]) == pytest.approx(expected, abs=1e-6)

    check(audit["importance"], slice(None))
    for group in audit["groups"]:
        check(group["effects"], FRAME.Contract == group["value"])
    members = [rows_that_meet(segment["description"], FRAME) for segment in audit["segments"]]
    assert 3 <= len(members) <= 8
    assert (np.sum(members, 0) == 1).all()
    for segment, rows in zip(audit["segments"], members, strict=True):
        check(segment["effects"], rows)
        assert segment["rows"] == rows.sum()
        assert segment["mean_prediction"] == pytest.approx(chances[rows].mean(), abs=1e-6)
        assert segment["decision_rate"] == (chances[rows] > 0.5).mean()
    assert "Contract is Month-to-month" in audit["segments"][0]["description"]


def test_a_large_file_is_sampled_for_segments_but_not_for_importance(model, audit, monkeypatch):
    monkeypatch.setattr("invase_service.evaluation.population.MAX_SAMPLE_ROWS", 200)
    sampled = model.audit(FRAME)
    assert (sampled["sampled_rows"], audit["sampled_rows"]) == (200, None)
    assert sampled["importance"] == audit["importance"]
    assert sum(segment["rows"] for segment in sampled["segments"]) == len(FRAME)


def test_the_wording_is_followed(folder, tmp_path):
    shutil.copytree(folder / "models/churn", tmp_path / "churn")
    (tmp_path / "words.toml").write_text(
        "[features.Contract]\nshown = false\n[features.tenure]\nlabel = '<Months>'\n"
        "[groups.G]\nlabel = 'Profile'\nfeatures = ['gender', 'InternetService']\n"
    )
    assert main(["reword", str(tmp_path / "churn"), "--wording", str(tmp_path / "words.toml")]) == 0
    audit = Explainer.load(tmp_path / "churn").audit(FRAME, report=tmp_path / "page.html")
    labels = {key: of["label"] for key, of in audit["importance"].items()}
    assert labels == {"tenure": "<Months>", "G": "Profile"}
    assert "Contract" not in json.dumps(audit["segments"])
    assert "&lt;Months&gt; is under" in (tmp_path / "page.html").read_text()


def test_the_plot_is_the_same_from_an_audit_and_from_explanations(model, audit):
    shap, selection = (
        model.explain(FRAME, reasons=True, attribution=name) for name in ("shap", "selection")
    )
    axes = [plots.importance(of, most=3, ax=Figure().add_subplot()) for of in (audit, shap)]
    expected = [of["mean_abs_effect"] for of in audit["importance"].values()][:3]
    for ax in axes:
        assert [bar.get_width() for bar in ax.patches] == pytest.approx(expected, abs=1e-6)
        assert [label.get_text() for label in ax.get_yticklabels()] == [*audit["importance"]][:3]
        assert "SHAP values" in ax.get_xlabel()
    with pytest.raises(InvaseError, match="different attributions"):
        plots.importance([*shap, *selection])


def test_the_explorer_finds_the_audits_segments_and_needs_no_extra(server, demo):
    frame = pd.DataFrame(random_penguins(90))
    response = server.post("/models/penguins/explorer-rows", content=frame.to_csv(index=False))
    segments = response.json()["population"]["segments"]
    expected = [(s["description"], s["rows"]) for s in demo.audit(frame)["segments"]]
    assert [(s["description"], len(s["members"])) for s in segments] == expected
    for segment in segments:
        meets = rows_that_meet(segment["description"], frame.fillna({"sex": "missing"}))
        assert segment["members"] == np.flatnonzero(meets).tolist()
    blocked = "import sys; sys.modules.update(scipy=None, sklearn=None, matplotlib=None); "
    assert not run(sys.executable, "-c", blocked + "import invase_service.server.app").stderr


@pytest.mark.parametrize(("version", "attribution"), [(1, None), (2, "selection")])
def test_an_older_bundle_gets_what_it_can_give(version, attribution):
    model = Explainer.load(FIXTURES / f"format-{version}/regression")
    audit = model.audit([model.example])
    described = audit["segments"] and [segment["description"] for segment in audit["segments"]]
    assert (audit["attribution"], described) == (attribution, attribution and ["All rows"])


@pytest.mark.parametrize("seed", range(20))
def test_a_description_picks_out_exactly_its_rows(seed):
    rng, names = np.random.default_rng(seed), list("abcdefg")
    size = np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400) * 10.0 ** (seed % 7 - 3))
    kind, flag = rng.integers(7, size=400), rng.integers(2, size=400)
    frame = pd.DataFrame({"size": size, "kind": np.take(names, kind), "flag": flag})
    columns = [
        column_bins(Feature(name="size", kind="number"), size),
        column_bins(Feature(name="kind", kind="category", categories=names), kind + 2.0),
        column_bins(Feature(name="flag", kind="number"), flag * 1.0),
    ]
    by_size = np.nan_to_num(size / np.nanstd(size), nan=3 * rng.normal())
    leaves = find_segments(columns, np.c_[by_size, rng.normal(size=7)[kind], 2 * flag])
    assert len(leaves) == 8
    for leaf in leaves:
        assert np.flatnonzero(rows_that_meet(leaf.description, frame)).tolist() == [*leaf.rows]


@pytest.mark.parametrize(
    ("fields", "values", "expected"),
    [
        ({"kind": "date"}, [0, 86_400, 200_000], ["before 1970-01-03", "1970-01-03 or later"]),
        ({"spelling": Spelling(unit="%", fractions=True)}, [0.1, 0.12, 0.37], ["under 20%", "37%"]),
        ({"special": [Special(value=-9, text="none")]}, [1, 2, -9], ["not “none”", "“none”"]),
        ({}, [0, 1, sys.float_info.max], ["under 1e+300", "1e+300 or more"]),
        (
            {"kind": "category", "categories": ["a"]},
            [0, 2, 1],
            ["a new category", "missing or a"],
        ),
    ],
    ids=range(5),
)
def test_values_are_put_in_words(fields, values, expected):
    feature = Feature(**{"name": "x", "kind": "number"} | fields)
    column = column_bins(feature, np.repeat(values, 10) * 1.0)
    leaves = find_segments([column], np.repeat([[0.0], [0.0], [1.0]], 10, axis=0))
    assert {leaf.description for leaf in leaves} == {f"x is {words}" for words in expected}
