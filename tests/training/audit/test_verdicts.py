"""Each verdict, on a model that deserves it."""

import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from invase_service import Explainer
from invase_service.bundle.folder import read_bundle
from invase_service.bundle.manifest import Target
from invase_service.cli import main
from invase_service.evaluation.metrics import score
from invase_service.evaluation.quality_findings import probability_findings, score_findings
from invase_service.evaluation.training_findings import findings
from invase_service.evaluation.verdict import verdict
from invase_training import train
from tests.support import DEMO, FIXTURES, simple_frame

CLASSES = Target(name="y", task="classification", classes=[0, 1])


def trained(frame, out, **options):
    """The findings' seriousness by code, the report's colour, and the words at its top."""
    metrics = train(frame, target="y", out=out, effort=0.02, **options).metrics
    page = (out / "1/report.html").read_text()
    top = html.unescape(page[page.index("<h1>") : page.index("<h2>Scores")])
    assert all(finding["message"] in top for finding in metrics["findings"])
    found = {finding["code"]: finding["seriousness"] for finding in metrics["findings"]}
    return found, re.search(r'"verdict (\w+)"', top)[1], top, metrics


def scored(chances, labels):
    return score(CLASSES, np.eye(2)[labels.astype(int)], np.c_[1 - chances, chances])


def test_a_sound_model_is_green_and_is_set_beside_guessing(tmp_path):
    found, colour, top, metrics = trained(simple_frame(800), tmp_path, drop=["noise"])
    assert (found, colour) == ({}, "good")
    assert f"right label for {metrics['full']['accuracy']:.1%} of rows" in top
    assert re.search(r"commonest label gets 5\d\.\d%", top)
    assert "enough to make nearly the same prediction" in top
    assert "training was told not to use it" in (tmp_path / "1/report.html").read_text()


def test_a_model_that_explains_a_tenth_of_the_variation_is_amber(tmp_path):
    signal, noise = np.random.default_rng(0).normal(size=(2, 3000))
    frame = pd.DataFrame({"signal": signal, "y": signal + 2.8 * noise})
    found, colour, top, metrics = trained(frame, tmp_path)
    assert metrics["full"]["r2"] == pytest.approx(0.1, abs=0.05)
    assert (found, colour) == ({"low_score": "caution"}, "doubt")
    assert "nothing wrong" not in top
    error, guess = map(float, re.findall(r"off by (\d\.\d+)", top))
    # The mean size of a normal error is 0.8 of its standard deviation.
    assert error == pytest.approx(0.8 * 2.8, rel=0.1)
    assert error < guess


def test_a_cutoff_and_duplicates_are_put_in_plain_words(tmp_path):
    frame = simple_frame(400)
    _, _, top, _ = trained(pd.concat([frame, frame[:40]]), tmp_path, positive="yes", cutoff=0.7)
    assert "it can answer 'no' even when it thinks 'yes' more likely" in top
    assert re.search(r"right \d+% of the time, where answering 'yes' at random gets [45]", top)
    assert "40 duplicate rows" in top
    assert "<dfn>AUROC</dfn>" in top
    page = (tmp_path / "1/report.html").read_text()
    assert "(s)" not in page
    # The reasons point to 'yes', and are turned round for the rows that get 'no'.
    classes = page.split('id="classes"')[1].split("</table>")[0]
    no, yes = map(float, re.findall(r"signal <[^>]*>\(typically about (\S+)\)", classes))
    assert no < 0 < yes


def test_an_image_report_names_its_classes_and_lists_only_selections_that_recur():
    bundle = read_bundle(FIXTURES / "format-3/image/1")
    metrics, page = bundle.manifest.metrics, html.unescape(bundle.files["report.html"].decode())
    assert "<title>Model report: images of 'blue' or 'red'</title>" in page
    assert all(of.share * metrics.rows > 1.5 for of in metrics.common_sets)


def test_selections_that_lose_most_of_the_prediction_are_red(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 6))).add_prefix("x")
    found, colour, top, _ = trained(frame.assign(y=frame.sum(axis=1)), tmp_path, max_features=1)
    assert (found["poor_fidelity"], colour) == ("serious", "bad")
    assert "Do not rely on these explanations." in top
    assert "enough" not in top
    Explainer.load(tmp_path).audit(frame, report=tmp_path / "later.html")
    assert '"verdict bad"' in (tmp_path / "later.html").read_text()


def test_a_model_that_ranks_well_with_wrong_probabilities_is_red(tmp_path):
    later = simple_frame(400, seed=1)
    later["y"] = np.where(later.signal + later.noise > 1.5, "yes", "no")
    found, colour, _, metrics = trained(simple_frame(), tmp_path, test=later)
    assert metrics["full"]["auroc"] > 0.8
    assert (found, colour) == ({"poor_calibration": "serious"}, "bad")


@pytest.mark.parametrize(
    ("shift", "evidence", "expected"),
    [(0.18, 5, ["serious"]), (0.55, 5, ["caution"]), (0.55, 2, ["serious"]), (1, 2, [])],
)
def test_a_low_auroc_is_serious_if_it_is_near_guessing_or_may_be_luck(shift, evidence, expected):
    """These shifts give AUROCs of 0.55, 0.65 and 0.76."""
    labels = np.arange(10_000) % 2
    seen = np.random.default_rng(0).normal(shift * labels)
    found = score_findings(scored(1 / (1 + np.exp(-seen)), labels), "It", evidence)
    assert [finding.seriousness for finding in found] == expected


@pytest.mark.parametrize("rows", [100, 1000])
def test_true_probabilities_are_seldom_called_poor_and_overconfident_ones_are(rows):
    random, accused = np.random.default_rng(0), []
    for _ in range(30):
        chances = random.random(rows)
        labels = random.random(rows) < chances
        both = chances, np.where(chances > 0.5, 0.98, 0.02)
        accused.append([len(probability_findings({"full": scored(c, labels)}, rows)) for c in both])
    honest, overconfident = np.mean(accused, 0)
    assert honest < 0.05
    assert overconfident > 0.9


def test_low_stability_is_no_finding_for_images():
    metrics = read_bundle(FIXTURES / "format-2/image/1").manifest.metrics
    usual, images = ({f.code for f in findings(metrics, 10, {}, all)} for all in (False, True))
    assert usual - images == {"unstable"}


def test_the_findings_of_an_old_bundle_are_rated_by_their_codes():
    found = read_bundle(FIXTURES / "format-1/image/1").manifest.metrics.findings
    assert {f.code: f.seriousness for f in found} == {
        "poor_fidelity": "caution",
        "unstable": "caution",
        "few_rows": "note",
    }
    assert "little to go on" in verdict(found[-1:]).headline


def test_a_report_that_is_handed_out_names_its_version(tmp_path, server):
    folder = shutil.copytree(DEMO / "1", tmp_path / "a<b&c/7")
    digest = read_bundle(folder).digest
    assert main(["inspect", str(folder.parent), "--report", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text()
    assert "<strong>a&lt;b&amp;c</strong>, version <strong>7</strong>" in page
    assert page.count('id="identity"') == 1
    assert digest in page
    assert digest in server.get("/models/penguins/report").text
    assert main(["inspect", str(folder), "--report", str(folder / "report.html")]) == 1
    assert read_bundle(folder).digest == digest
