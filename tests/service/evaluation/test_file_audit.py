import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from invase_service import Explainer, InvaseError
from invase_service.cli import main
from invase_service.evaluation.file_audit import audit_data
from invase_service.evaluation.file_summary import headline
from invase_service.evaluation.reservoir import Reservoir
from invase_training import train
from tests.support import FIXTURES, edit_manifest, run, simple_frame


def table(rows=2000, seed=1, start="2025-01-01"):
    frame, random = simple_frame(rows, seed), np.random.default_rng(seed + 100)
    days = pd.Timestamp(start) + pd.to_timedelta(random.integers(300, size=rows), "D")
    return frame.assign(day=days, town=[f"town {n}" for n in random.zipf(1.6, rows) % 150])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "simple"
    train(table(600, 0, "2024-01-01"), target="y", out=out, effort=0.05)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return Explainer.load(folder)


def codes(audit):
    return {finding["code"] for finding in audit["findings"]}


def drifted(audit):
    return [name for name, drift in audit["drift"].items() if drift["drifted"]]


def test_twenty_fresh_samples_with_later_dates_raise_one_alarm_at_most(model):
    assert sum(model.audit(table(seed=seed))["alarm"] for seed in range(1, 21)) <= 1


@pytest.mark.parametrize("name", ["signal", "noise"])
def test_a_column_shifted_by_half_a_deviation_is_found_and_named(model, name):
    frame = table()
    frame[name] += 0.5
    audit = model.audit(frame.drop(columns="y"))
    assert (audit["alarm"], drifted(audit), audit["metrics"]) == (True, [name], None)
    assert f"'{name}' has drifted" in audit["findings"][0]["message"]


def test_missing_values_new_categories_earlier_dates_and_flipped_reasons_are_drift(model):
    frame = table(start="2020-01-01").assign(signal=lambda of: abs(of.signal))
    frame.loc[:200, ["noise", "colour"]] = [np.nan, "blue"]
    audit = model.audit(frame)
    assert drifted(audit) == ["signal", "noise", "colour", "day"]
    assert audit["reason_drift"]["signal"]["drifted"]


def test_a_tiny_effect_in_a_large_table_is_no_alarm(model):
    frame = table(30_000).drop(columns="y")
    assert not model.audit(frame.assign(noise=frame.noise + 0.05))["alarm"]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda of: of[:5].drop(columns="y"), "few_rows", "only 5 row"),
        (lambda of: of.assign(y=of.y[:30]), "few_rows", "Only 30 rows are scored"),
        (lambda of: of.assign(y=of.y.where(of.y == "yes")), "partly_checked", "AUROC could not"),
        (lambda of: of.assign(y=["no"] + ["yes"] * 299), "partly_checked", "All but 1 "),
        (lambda of: of.assign(noise=np.nan), "partly_checked", "the values of 'noise'"),
    ],
)
def test_what_could_not_be_measured_is_not_passed(model, change, code, words):
    audit = audit_data(model._model, change(table(300)))
    assert any(f.code == code and words in f.message for f in audit.findings)
    assert headline(audit).startswith(("Not everything could be checked", "Look into this"))


def test_a_constant_target_has_no_r2():
    old = Explainer.load(FIXTURES / "format-2/regression")
    target = json.loads(next(FIXTURES.glob("format-2/regression/*/manifest.json")).read_text())
    audit = old.audit([old.example | {target["target"]["name"]: 1.5}] * 100)
    assert audit["metrics"]["full"]["r2"] is None
    assert any("R² could not be measured" in finding["message"] for finding in audit["findings"])


def test_an_unexpected_value_predicts_as_its_named_substitute_and_still_drifts(model, folder):
    features = json.loads((folder / "1/manifest.json").read_text())["features"]
    known = {feature["name"]: feature for feature in features}
    median, commonest = known["signal"]["if_missing"], known["colour"]["categories"][0]
    assert median == pytest.approx(table(600, 0).signal.median(), abs=0.03)
    for name, sent, used, words in [
        ("signal", None, median, f"the median, {median:.6g}."),
        ("colour", None, commonest, f"the commonest value, '{commonest}'."),
        ("colour", "blue", commonest, f"the commonest value, '{commonest}'."),
    ]:
        odd, plain = model.explain([model.example | {name: value} for value in (sent, used)])
        assert replace(odd, warnings=[]) == replace(plain, warnings=[])
        assert odd.warnings[0].message.endswith(words)
        assert drifted(model.audit(table(300).assign(**{name: sent}))) == [name]
    assert known["town"]["if_unseen"] is None


def test_a_file_in_chunks_scores_as_its_frame_does_by_hand(model, tmp_path, monkeypatch):
    monkeypatch.setattr("invase_service.readers.source.CHUNK_CELLS", 2000)
    frame = table()
    frame.assign(y=frame.y.str.upper()).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    audit, direct = model.audit(tmp_path / "a.csv", by="colour"), model.audit(frame)
    right = model.explain_frame(frame).full_label == frame.y
    assert audit["metrics"]["full"]["accuracy"] == pytest.approx(right.mean())
    assert (audit["drift"], audit["reason_drift"]) == (direct["drift"], direct["reason_drift"])
    by_colour = {group["value"]: group["scores"]["accuracy"] for group in audit["groups"]}
    assert by_colour == pytest.approx(right.groupby(frame.colour).mean().to_dict())


def test_shuffled_labels_exit_with_3_where_torch_cannot_be_imported(folder, tmp_path):
    frame = table()
    frame["y"] = frame.y.sample(frac=1, random_state=0).values
    frame.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('torch')")
    program = "import sys; sys.path.insert(0, sys.argv.pop()); from invase_service import cli"
    arguments = ["audit", folder, tmp_path / "a.csv", "--json", "--report", tmp_path / "a.html"]
    done = run(sys.executable, "-c", f"{program}; sys.exit(cli.main())", *arguments, tmp_path)
    assert (done.returncode, codes(json.loads(done.stdout))) == (3, {"scores_fell"})
    assert "the scores have degraded" in (tmp_path / "a.html").read_text()


def test_labels_that_the_model_does_not_know_are_named(model):
    audit = model.audit(table().replace({"y": {"yes": "sure"}}))
    assert "new_labels" in codes(audit)
    assert any("'sure'" in finding["message"] for finding in audit["findings"])


def test_groups_that_get_other_decisions_are_pointed_out_as_text(model, tmp_path):
    frame = table().assign(team=lambda of: np.where(of.signal > 0, "<b>high", None))
    audit = model.audit(frame, by="team", report=tmp_path / "a.html")
    rates = {group["value"]: group["decision_rates"]["yes"] for group in audit["groups"]}
    assert rates["<b>high"] > 0.8 > 0.2 > rates[None]
    assert (codes(audit), audit["alarm"]) == ({"groups_differ"}, False)
    assert "<b>" not in (tmp_path / "a.html").read_text()
    with pytest.raises(InvaseError, match="too many to group by"):
        model.audit(frame, by="noise")
    frame.to_csv(tmp_path / "a.csv")
    with pytest.raises(InvaseError, match="Did you mean 'team'"):
        model.audit(tmp_path / "a.csv", by="teem")


def test_a_worse_version_is_told_from_the_better_one(folder, tmp_path, capsys):
    for version in "12":
        shutil.copytree(folder / "1", tmp_path / version)
    target = json.loads((folder / "1/manifest.json").read_text())["target"]
    edit_manifest(tmp_path / "2", target=target | {"positive": "yes", "cutoff": 0.99})
    audit = Explainer.load(tmp_path).audit(table(), against=1)
    assert "worse_version" in codes(audit)
    assert audit["against"]["labels_changed"] > 0.2
    assert audit["against"]["mean_difference"] == audit["against"]["selections_changed"] == 0
    table().to_parquet(tmp_path / "a.parquet")
    command = ["audit", str(tmp_path), str(tmp_path / "a.parquet"), "--version", "1", "--against"]
    assert (main([*command, "2"]), main([*command, "7"])) == (0, 1)
    assert "no version '7'" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["classification", "regression"])
def test_a_format_1_bundle_gets_what_can_be_had(kind, tmp_path):
    folder = FIXTURES / "format-1" / kind
    old = Explainer.load(folder)
    manifest = json.loads(next(folder.rglob("manifest.json")).read_text())
    name = next(f["name"] for f in manifest["features"] if f["kind"] == "number")
    target = manifest["target"]
    labels = (target["classes"] or [1.5, 2.5])[:2] * 100
    rows = [old.example | {name: -1e9, target["name"]: label} for label in labels]
    audit = old.audit(rows, report=tmp_path / "a.html")
    assert (drifted(audit), audit["metrics"]["rows"]) == ([name], 200)
    assert {"partly_checked", "scores_fell"} <= codes(audit)


def test_an_image_model_is_rejected(tmp_path):
    with pytest.raises(InvaseError, match="Only a model of tables"):
        Explainer.load(FIXTURES / "format-1/image").audit(tmp_path)


def test_a_sample_is_bounded_and_even():
    sample = Reservoir(1000)
    for start in range(0, 50_000, 500):
        sample.add({"row": start + np.arange(500)}, np.arange(500))
    rows = sample.arrays()["row"]
    assert len(set(rows)) == 1000
    assert rows.mean() == pytest.approx(25_000, rel=0.06)
