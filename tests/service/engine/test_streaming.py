import csv
import json
import subprocess
from dataclasses import asdict

import pandas as pd
import pytest

from invase_service import Explainer
from invase_service.cli import main
from invase_service.readers import source
from invase_service.writers import xlsx
from tests.support import BIN, DEMO, FIXTURES, random_penguins, wait_for

ROWS = random_penguins(50)
FRAME = pd.DataFrame(ROWS).assign(ring=[f"{i:03}" for i in range(50)])
WRITERS = {
    "in.csv": lambda frame, path: frame.to_csv(path, index=False),
    "in.TSV": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "in.txt": lambda frame, path: (
        frame.rename(columns=str.upper)
        .rename(columns={"RING": "ring"})
        .to_csv(path, index=False, sep=";", decimal=",")
    ),
    "in.parquet": lambda frame, path: frame.to_parquet(path),
    "in.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=0),
    "in.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def explain(data, *options):
    return main(["explain", str(DEMO), str(data), *map(str, options)])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_CELLS", 70)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_explainers_answers_in_order(tmp_path, capfd, demo, name):
    WRITERS[name](FRAME, tmp_path / name)
    assert explain(tmp_path / name) == 0
    lines = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert [line.pop("ring") for line in lines] == list(FRAME.ring)
    assert {line.pop("model_digest") for line in lines} == {demo.digest}
    absent = dict.fromkeys(["contributions", "boxes", "reasons", "spans", "id"])
    assert [line | absent for line in lines] == [asdict(e) for e in demo.explain(ROWS)]


@pytest.mark.parametrize(
    ("name", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)]
)
def test_flat_outputs(tmp_path, demo, name, read):
    FRAME.assign(number=range(50)).to_parquet(tmp_path / "in.parquet")
    assert explain(tmp_path / "in.parquet", "--out", tmp_path / name, "--contributions") == 0
    written, expected = read(tmp_path / name), demo.explain(ROWS, contributions=True)
    assert list(written.number) == list(range(50))
    assert list(written.masked_label) == [e.masked_prediction.label for e in expected]
    assert list(map(json.loads, written.contributions)) == [e.contributions for e in expected]


def test_a_bad_row_is_named_and_the_earlier_output_survives(tmp_path, capfd):
    spoilt = FRAME.astype({"body_mass_g": object})
    spoilt.loc[41, "body_mass_g"] = "heavy"
    spoilt.to_csv(tmp_path / "in.csv", index=False)
    (tmp_path / "out.csv").write_text("earlier")
    assert explain(tmp_path / "in.csv", "--out", tmp_path / "out.csv") == 1
    assert "On line 43, column 'body_mass_g': 'heavy' is not a number" in capfd.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "out.csv"}


def test_every_bad_cell_and_absent_column_is_reported(tmp_path, capfd):
    spoilt = FRAME.astype(object)
    spoilt.loc[[1, 41], ["body_mass_g", "bill_depth_mm"]] = "heavy"
    spoilt.to_csv(tmp_path / "in.csv", index=False)
    assert explain(tmp_path / "in.csv") == 1
    errors = capfd.readouterr().err
    for name in ("body_mass_g", "bill_depth_mm"):
        assert f"line 3, column '{name}'" in errors
        assert f"line 43, column '{name}'" in errors
    FRAME.drop(columns=["island", "sex"]).to_csv(tmp_path / "in.csv", index=False)
    assert main(["audit", str(DEMO), str(tmp_path / "in.csv")]) == 1
    errors = capfd.readouterr().err
    assert "named 'island'" in errors
    assert "named 'sex'" in errors


def test_a_formula_is_escaped_wherever_a_cell_may_start(tmp_path):
    escaped = ["x;'=1+1", "'\uff1d1+1", "a\t'@b", "a\n'+b", 'x;\'"=1"', "'-5%+A1", "'-2+3"]
    expected = [*escaped, "-5%", "-", "--", "-$1,200.50", "a;b", "a-b", "1;-2"]
    texts = [text.replace("'", "") for text in expected]
    FRAME[: len(texts)].assign(x=texts).to_parquet(tmp_path / "in.parquet")
    assert explain(tmp_path / "in.parquet", "--out", tmp_path / "out.csv") == 0
    assert (tmp_path / "out.csv").read_bytes().startswith(b"ring,")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        assert [row["x"] for row in csv.DictReader(file)] == expected


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    FRAME[:3].assign(**{"=x": ["=1+1", "@SUM(A1)", "-5"]}).to_csv(tmp_path / "in.csv", index=False)
    assert explain(tmp_path / "in.csv", "--out", tmp_path / "out.csv") == 0
    with (tmp_path / "out.csv").open() as file:
        assert [row["'=x"] for row in csv.DictReader(file)] == ["'=1+1", "'@SUM(A1)", "-5"]


def test_the_input_is_never_overwritten(tmp_path, capfd):
    FRAME.to_csv(tmp_path / "in.csv", index=False)
    assert explain(tmp_path / "in.csv", "--out", tmp_path / "in.csv") == 1
    assert "replace the input" in capfd.readouterr().err


def test_carried_columns_have_no_say_in_how_features_are_read(tmp_path, capfd):
    model = FIXTURES / "format-1/classification"  # Its training file put the day first.
    (tmp_path / "in.csv").write_text(
        'size,since,kind,member,tags,exported\n2.125,02/09/2024,a,true,"1,2",12/31/2024\n'
    )
    assert main(["explain", str(model), str(tmp_path / "in.csv")]) == 0
    row = {"size": 2.125, "since": "2024-09-02", "kind": "a", "member": True}
    [expected] = Explainer.load(model).predict(row)
    assert json.loads(capfd.readouterr().out)["full_prediction"] == asdict(expected)


SCORED = "size;since;kind;member;score\n2,5;2024-09-02;a;true;{}\n"


@pytest.mark.parametrize(
    ("task", "cell", "expected"),
    [
        ("classification", "0,125", {"probabilities": {"false": 0.875, "true": 0.125}}),
        ("classification", "75 %", {"probabilities": {"false": 0.25, "true": 0.75}}),
        ("regression", "1.250 €", {"value": 1250}),
    ],
)
def test_predictions_are_read_as_the_file_spells_numbers(tmp_path, capfd, task, cell, expected):
    (tmp_path / "in.csv").write_text(SCORED.format(cell), encoding="utf-8")
    model = FIXTURES / "format-1" / task
    assert main(["explain", str(model), str(tmp_path / "in.csv"), "--predictions", "score"]) == 0
    assert expected.items() <= json.loads(capfd.readouterr().out)["full_prediction"].items()


@pytest.mark.parametrize(
    ("cell", "column", "message"),
    [
        ("", "score", "On line 2, column 'score': the prediction is missing."),
        ("high", "score", "On line 2, column 'score': 'high' is not a number."),
        ("0,5", "risk", "no column is named 'risk'."),
    ],
)
def test_a_wrong_prediction_is_named(tmp_path, capfd, cell, column, message):
    (tmp_path / "in.csv").write_text(SCORED.format(cell))
    model = FIXTURES / "format-1/classification"
    assert main(["explain", str(model), str(tmp_path / "in.csv"), "--predictions", column]) == 1
    assert message in capfd.readouterr().err


def test_sigterm_leaves_no_partial_file(tmp_path):
    header, row = FRAME[:1].to_csv(index=False).splitlines(keepends=True)
    (tmp_path / "in.csv").write_text(header + row * 500_000)
    command = [BIN / "invase", "explain", DEMO, tmp_path / "in.csv", "--out", tmp_path / "out.csv"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob(".*.partial")))
        process.terminate()
    assert process.returncode == 143
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_too_many_rows_for_a_sheet_are_rejected_before_any_is_explained(
    tmp_path, capfd, monkeypatch
):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 50)
    FRAME.assign(body_mass_g="heavy").to_csv(tmp_path / "in.csv", index=False)
    assert explain(tmp_path / "in.csv", "--out", tmp_path / "out.xlsx") == 1
    assert "more than 50 rows" in capfd.readouterr().err
