import io
import json
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from invase_service.cli import main
from invase_service.parsing.workbook_cells import Percentage
from invase_service.readers import source
from invase_service.runtime.cancellation import Job, Stopped, current_job
from invase_service.writers import xlsx
from invase_service.writers.column_types import ColumnType
from tests.support import DEMO, FIXTURES, random_penguins

FRAME = pd.DataFrame(random_penguins(15) * 2).assign(
    ring=[*map(str, range(100, 129)), "007"],
    order=range(30),
    fee=[1] * 29 + [2.5],
    seen="31/01/2024",
    note="=1+1",
)
READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_CELLS", 70)

    def run(suffix, options, frame=FRAME, **spelling):
        data, out = tmp_path / "in.csv", tmp_path / f"out.{suffix}"
        frame.to_csv(data, index=False, **spelling)
        code = main(["explain", str(DEMO), str(data), "--out", str(out), *options.split()])
        assert out.exists() == (code == 0)
        return out

    return run


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_file_has_the_frames_sheet(explain, demo, suffix):
    written = READERS[suffix](explain(suffix, "--reasons 2"))
    expected = demo.explain_frame(FRAME, reasons=2)
    assert list(written) == [*expected, "model_digest"]
    assert list(written.reason_1) == list(expected.reason_1)
    for name in ("effect_1", "probability", "bill_length_mm"):
        assert list(written[name]) == pytest.approx(list(expected[name]), abs=1e-5, nan_ok=True)


@pytest.mark.parametrize("spelling", [{}, {"sep": ";", "decimal": ","}])
def test_the_last_row_has_a_say_in_a_columns_type(explain, spelling):
    rows = pq.read_table(explain("parquet", "--reasons 1", **spelling)).to_pylist()
    assert [rows[0]["ring"], rows[-1]["ring"], rows[-1]["fee"]] == ["100", "007", 2.5]
    assert rows[0]["seen"] == date(2024, 1, 31)


def test_a_workbook_is_ready_to_read(explain):
    sheet = openpyxl.load_workbook(explain("xlsx", "--reasons 1")).active
    last = {head.value: cell for head, cell in zip(sheet[1], sheet[31], strict=True)}
    assert (sheet.freeze_panes, sheet["A1"].font.b) == ("A2", True)
    assert [last[n].value for n in ("ring", "fee", "seen")] == ["007", 2.5, datetime(2024, 1, 31)]
    assert (last["note"].value, last["note"].data_type) == ("=1+1", "s")
    assert sheet.column_dimensions[last["reason_1"].column_letter].width > 30


def workbook_of(table):
    types, file = {name: ColumnType() for name in table}, io.BytesIO()
    for name, values in table.items():
        types[name].update(values)
    xlsx.write_workbook([table], types, {}, file)
    file.seek(0)
    return file


def test_every_kind_of_value_has_its_type_and_format(monkeypatch):
    monkeypatch.setattr(xlsx, "BLOCK_CELLS", 8)
    noon = datetime(2024, 1, 31, 12)
    cases = [
        *[(same, same, "General") for same in (1, True, 0.1 + 0.2, "#N/A", ' <a> & "é😀"\r\n')],
        (Decimal("2.5"), 2.5, "General"),
        (Percentage(0.12), 0.12, "0.00%"),
        (10**12, 10**12, "0"),
        (10**16, "10000000000000000", "General"),
        (float("inf"), "inf", "General"),
        (float("nan"), None, "General"),
        ({"a": 1}, '{"a": 1}', "General"),
        (noon.replace(tzinfo=UTC), noon, "yyyy-mm-dd hh:mm:ss"),
        (date(1899, 1, 1), "1899-01-01", "General"),
        (time(6), time(6), "h:mm:ss"),
        (timedelta(hours=30), timedelta(hours=30), "[hh]:mm:ss"),
    ]
    values, expected, formats = map(list, zip(*cases, strict=True))
    table = {"empty": [None] * len(cases), "<value>": values}
    head, *cells = openpyxl.load_workbook(workbook_of(table)).active["B"]
    assert (head.value, [cell.value for cell in cells]) == ("<value>", expected)
    assert [cell.number_format for cell in cells] == formats
    assert [cell.data_type for cell in cells[:4]] == ["n", "b", "n", "s"]


def test_a_workbook_can_be_abandoned_and_names_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(xlsx, "BLOCK_CELLS", 1)
    seen = []

    class Watching(Job):
        def checkpoint(self):
            seen.append(list(tmp_path.iterdir()))
            if len(seen) == 50:
                raise Stopped

    token = current_job.set(Watching())
    with pytest.raises(Stopped):
        workbook_of({"a": list(range(100))})
    current_job.reset(token)
    assert not any(seen)


@pytest.mark.parametrize(
    ("note", "message"), [("a\x07", "U+0007"), ("a" * 32_768, "32,767"), ("a", "30 rows")], ids=len
)
def test_what_a_workbook_cannot_hold_is_rejected(explain, capfd, monkeypatch, note, message):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 30 if "rows" in message else 1000)
    assert not explain("xlsx", "--reasons 1", FRAME.assign(note=note)).exists()
    assert message in capfd.readouterr().err


@pytest.mark.parametrize("reasons", ["", "--reasons 1"])
@pytest.mark.parametrize("suffix", READERS)
def test_top_rows_come_in_order_with_ties_as_they_came(explain, demo, suffix, reasons):
    written = READERS[suffix](explain(suffix, f"--top 5 --toward Gentoo {reasons}"))
    scores = [p.probabilities["Gentoo"] for p in demo.predict(FRAME)]
    assert list(map(int, written.order)) == sorted(range(30), key=lambda row: -scores[row])[:5]


def test_json_lines_keep_every_reason_so_that_they_add_up(explain, capfd):
    for line in map(json.loads, explain("jsonl", "--reasons 1 --top 30").read_text().splitlines()):
        reasons = line["reasons"]
        total = reasons["base"] + sum(i["effect"] for i in reasons["items"]) + reasons["rest"]
        assert total == pytest.approx(line["full_prediction"]["probabilities"][reasons["toward"]])
    assert "each row's own label" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--top 3 --toward Gento", "--toward: 'Gento' is not a class. Did you mean 'Gentoo'?"),
        ("--toward Gentoo", "--toward: is for reasons or top"),
        ("--top 0", "--top: must say how many"),
        ("--reasons 2 --contributions", "--contributions: "),
    ],
)
def test_bad_options_are_rejected_before_the_file_is_read(explain, capfd, options, message):
    assert not explain("csv", options, pd.DataFrame()).exists()
    assert message in capfd.readouterr().err


def test_a_model_from_before_reasons_says_to_retrain(capfd):
    model = FIXTURES / "format-1/classification"
    assert main(["explain", str(model), "absent.csv", "--reasons", "3"]) == 1
    assert "--reasons: this model was trained before there were" in capfd.readouterr().err


@pytest.mark.parametrize("options", [[], ["--reasons", "2", "--top", "2"]])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_every_row_ends_with_the_digest(tmp_path, demo, suffix, options):
    data, out = tmp_path / "in.csv", tmp_path / f"out.{suffix}"
    pd.DataFrame([demo.example | {"model_digest": "earlier"}] * 2).to_csv(data, index=False)
    assert main(["explain", str(DEMO), str(data), "--out", str(out), *options]) == 0
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}
    written = readers[suffix](out) if suffix in readers else pd.read_json(out, lines=True)
    assert written.columns[-1] == "model_digest"
    assert list(written.model_digest) == [demo.digest] * 2
    assert list(written["input:model_digest"]) == ["earlier"] * 2
