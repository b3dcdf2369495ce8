"""Reason codes: counts, directions, worded texts, sheets, and changing them without training."""

import json
import shutil
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest

from invase_service import Client, Explainer, InvalidInput, InvaseError
from invase_service.cli import main
from invase_training import train
from tests.support import FIXTURES, ROOT, run, serving

WORDING = (ROOT / "examples/loans.toml").read_text()
ADVERSE = {"reasons": 2, "toward": "Bad", "direction": "raises"}


def applicants(rows=500):
    rng = np.random.default_rng(0)
    score, inquiries = rng.integers(50, 95, rows), rng.integers(0, 9, rows)
    no_record = rng.random(rows) < 0.12
    frame = pd.DataFrame(
        {
            "score": np.where(no_record, -9, score),
            "inquiries": np.where(no_record, -9, inquiries),
            "utilisation": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(0, 100, rows)),
            "delinquencies": rng.integers(0, 4, rows),
            "age": rng.integers(20, 70, rows),
        }
    )
    risk = (
        (70 - score) / 8
        + inquiries / 3
        + frame.utilisation.fillna(130) / 40
        + frame.delinquencies / 2
    )
    risk += 5 * no_record - frame.age / 30 + rng.normal(size=rows) / 2
    return frame.assign(outcome=np.where(risk > 2.5, "Bad", "Good"))


FRAME = applicants()
ROWS = FRAME.drop(columns="outcome")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds what the guide's two commands made."""
    root = tmp_path_factory.mktemp("loans")
    trees = lightgbm.LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1)
    trees.fit(ROWS, FRAME.outcome == "Bad").booster_.save_model(root / "model.txt")
    FRAME.to_csv(root / "applicants.csv", index=False)
    shutil.copy(ROOT / "examples/loans.toml", root)
    commands = (ROOT / "examples/reason_codes.sh").read_text().split("set -eu\n")[1]
    assert commands in (ROOT / "docs/how-to/reason-codes.md").read_text()
    assert WORDING in (ROOT / "docs/how-to/reason-codes.md").read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        first, second = (line.split()[1:] for line in commands.replace("\\\n", "").splitlines())
        assert main([*first, "--effort", "0.05"]) == main(second) == 0
    return root


@pytest.fixture(scope="module")
def model(folder):
    return Explainer.load(folder / "models/loans", 1)


def test_the_sheet_holds_the_declined_with_adverse_codes(folder, model):
    sheet = pd.read_excel(folder / "declined.xlsx")
    declined = [prediction.label == "Bad" for prediction in model.predict(ROWS)]
    assert sheet.score.tolist() == ROWS.score[declined].tolist()
    assert set(sheet.toward) == set(sheet.prediction) == {"Bad"}
    assert (sheet.filter(like="effect_").stack().dropna() > 0).all()
    assert set(sheet.filter(like="code_").stack().dropna()) == {"R01", "R07", "R12"}


def test_a_count_and_a_direction_move_the_other_items_to_rest(model):
    whole = model.explain(ROWS, reasons=True, toward="Bad")
    for direction, sign in [("raises", 1), ("lowers", -1)]:
        some = model.explain(ROWS, **ADVERSE | {"direction": direction})
        for one, all_items in zip(some, whole, strict=True):
            reasons = one.reasons
            assert reasons.items == [r for r in all_items.reasons.items if sign * r.effect > 0][:2]
            total = (
                reasons.base
                + sum(r.effect for r in reasons.items)
                + reasons.withheld
                + reasons.rest
            )
            assert total == pytest.approx(one.full_prediction.probabilities["Bad"])
    assert {len(one.reasons.items) for one in model.explain(ROWS, reasons=1)} == {1}


@pytest.mark.parametrize("toward", ["Bad", "Good"])
def test_a_text_follows_the_risk_unless_a_special_or_missing_value_drives_it(model, toward):
    seen = set()
    for row, one in zip(
        ROWS.itertuples(), model.explain(ROWS, reasons=True, toward=toward), strict=True
    ):
        items = {item.code: item for item in one.reasons.items}
        is_adverse = {code: (item.effect > 0) == (toward == "Bad") for code, item in items.items()}
        expected = "Too many recent inquiries" if is_adverse["R07"] else "Few recent inquiries"
        assert items["R07"].text == (
            "Recent inquiries: no bureau record" if row.score == -9 else expected
        )
        assert (items["R01"].text == "Bureau score: no bureau record") == (row.score == -9)
        if (
            np.isnan(row.utilisation)
            and items["R12"].members[0] == "utilisation"
            and is_adverse["R12"]
        ):
            assert items["R12"].text == "utilisation is missing"
        seen |= {item.text for item in items.values()}
    assert seen >= {
        "Credit is used heavily or paid late",
        "Credit is well managed",
        "utilisation is missing",
    }


def test_the_response_the_frame_and_the_file_agree(folder, model, tmp_path):
    with serving(folder / "models/loans/1") as server, Client(server.url) as client:
        explanations = client.explain(ROWS, **ADVERSE)
        [error] = server.explain({}, reasons=-1).json()["errors"]
    assert error["pointer"] == "/reasons"
    frame = model.explain_frame(ROWS, **ADVERSE)
    for rank in (1, 2):
        items = [one.reasons.items[rank - 1 : rank] for one in explanations]
        assert frame[f"code_{rank}"].fillna("").tolist() == [i[0].code if i else "" for i in items]
        assert frame[f"reason_{rank}"].fillna("").tolist() == [
            i[0].text if i else "" for i in items
        ]
    declined = model.explain_frame(ROWS, only="bad", **ADVERSE)
    assert declined.equals(frame[frame.prediction == "Bad"])
    options = [
        "--reasons",
        "2",
        "--direction",
        "raises",
        "--only",
        "Bad",
        "--out",
        tmp_path / "out.jsonl",
    ]
    assert (
        main(
            [*map(str, ["explain", folder / "models/loans/1", folder / "applicants.csv", *options])]
        )
        == 0
    )
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [line["reasons"]["items"][0]["code"] for line in lines] == declined.code_1.tolist()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_sheet_with_no_row_left_keeps_its_header(folder, model, tmp_path, suffix):
    approved = ROWS[[prediction.label == "Good" for prediction in model.predict(ROWS)]]
    approved.to_csv(tmp_path / "in.csv", index=False)
    options = ["--reasons", "1", "--only", "Bad", "--out", out := tmp_path / f"out{suffix}"]
    assert (
        main([*map(str, ["explain", folder / "models/loans/1", tmp_path / "in.csv", *options])])
        == 0
    )
    sheet = {".csv": pd.read_csv, ".xlsx": pd.read_excel, ".parquet": pd.read_parquet}[suffix](out)
    assert (len(sheet), "code_1" in sheet) == (0, True)


def test_rewording_keeps_the_networks_and_needs_no_torch(folder, model, tmp_path):
    shutil.copytree(folder / "models/loans", tmp_path / "loans")
    changed = (
        WORDING.replace("R07", "Q9")
        .replace("no bureau record", "no file")
        .replace("shown = false", "")
    )
    (tmp_path / "new.toml").write_text(changed)
    code = "import sys, invase_service.cli as c; sys.exit(c.main() or 'torch' in sys.modules)"
    result = run(
        sys.executable, "-c", code, "reword", tmp_path / "loans", "--wording", tmp_path / "new.toml"
    )
    assert result.returncode == 0, result.stderr
    new = Explainer.load(tmp_path / "loans")
    assert (new.version, new.inspect()["reworded"]["digest"]) == ("2", model.digest)
    assert new.inspect()["provenance"]["wording"]["name"] == "new.toml"
    [before], [after] = (m.explain(ROWS[ROWS.score == -9][:1], reasons=True) for m in (model, new))
    items = {item.feature: item for item in after.reasons.items}
    assert (items["inquiries"].code, items["score"].text) == ("Q9", "Bureau score: no file")
    assert items["age"].effect == before.reasons.withheld
    assert all(items[item.feature].effect == item.effect for item in before.reasons.items)


@pytest.mark.parametrize(
    ("wording", "message"),
    [
        ("", "learnt -9 as a special value, so this change needs retraining"),
        (WORDING + "[features.delinquencies]\nspecial = {3 = 'many'}", "learnt 3 as an ordinary"),
        (WORDING.replace('"-9" =', '"0" = "none", "-9" ='), "learnt 0 as an ordinary"),
        (WORDING.replace("features.age", "features.aeg"), "no column 'aeg'"),
    ],
    ids=range(4),
)
def test_a_change_that_needs_training_is_rejected(folder, tmp_path, capsys, wording, message):
    (tmp_path / "new.toml").write_text(wording)
    assert (
        main(["reword", str(folder / "models/loans"), "--wording", str(tmp_path / "new.toml")]) == 1
    )
    assert message in capsys.readouterr().err
    assert not (folder / "models/loans/2").exists()


def test_the_positive_class_is_never_guessed(tmp_path):
    with pytest.raises(InvaseError, match="Name it with --positive"):
        train(FRAME, target="outcome", wording=ROOT / "examples/loans.toml", out=tmp_path)


def test_an_older_bundle_takes_a_count_and_a_direction():
    model = Explainer.load(FIXTURES / "format-2/classification")
    [one] = model.explain(model.example, reasons=1, direction="lowers")
    assert [item.effect < 0 for item in one.reasons.items] == [True]
    with pytest.raises(InvalidInput, match="/direction: is for reasons"):
        model.explain(model.example, direction="raises")
