"""What the readers make of files as people and pipelines write them."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from invase_service import InvaseError
from invase_service.data.batch import listed
from invase_service.readers import compression, json_records, source
from invase_service.readers.formats import open_table
from invase_service.readers.parquet_parts import holds_parquet
from invase_service.readers.source import ReadOptions

HEADER = "name,size,weight,colour,y"
LINES = [f"n{i},{i}.5,{i * 3},{['red', 'blue'][i % 2]},{i % 3}" for i in range(12)]
CSV = "\n".join([HEADER, *LINES, ""]).encode()


def read(path, content=None):
    """The columns, and the notes as one text."""
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table, columns = open_table(path, ["y"], ReadOptions()), {}
    for chunk in table.chunks:
        for name, values in chunk.columns.items():
            columns.setdefault(name, []).extend(listed(values))
    return columns, " ".join(table.notes)


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", ["€{}", "£{}", "{}°", "±{}²§", "é{} charset=cp1252"])
def test_text_that_is_not_prose_is_decoded_rightly(tmp_path, encoding, form):
    prices = [form.format(10 + i * 7 % 90) for i in range(60)]
    text = "price,age,y\n" + "".join(f"{p},{i}.5,no\n" for i, p in enumerate(prices))
    assert read(tmp_path / "a.csv", text.encode(encoding))[0]["price"] == prices


PACKERS = {
    "a.csv.gz": gzip.compress,
    "a.CSV.BZ2": bz2.compress,
    "a.tsv.xz": lzma.compress,
    "a.csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "a.zip": lambda data: zipped({"in/a.csv": data, "__MACOSX/in/._a.csv": "", "in/": ""}),
    "misnamed.csv": gzip.compress,
}


@pytest.mark.parametrize("name", PACKERS)
def test_a_compressed_file_is_read_if_whole_and_within_the_limit(tmp_path, monkeypatch, name):
    assert read(tmp_path / name, PACKERS[name](CSV)) == read(tmp_path / "a.csv", CSV)
    with pytest.raises(InvaseError, match="cannot be unpacked"):
        read(tmp_path / name, PACKERS[name](CSV)[:-12])
    monkeypatch.setattr(compression, "ALWAYS_ALLOWED", 1000)
    with pytest.raises(InvaseError, match="unpacks to more than"):
        read(tmp_path / name, PACKERS[name](CSV + b"\n" * 1_000_000))


RECORDS = [{"x": 1.5, "y": "é"}, {"x": 2**70, "y": None}]
ARRAY, JSON_LINES = json.dumps(RECORDS, indent=2), "\n".join(map(json.dumps, RECORDS))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", ARRAY),
        ("a.json", JSON_LINES),
        ("a.jsonl", ARRAY.encode("utf-16")),
        ("a.json.gz", gzip.compress(ARRAY.encode())),
        ("a.zip", zipped({"a.jsonl": JSON_LINES})),
    ],
    ids=range(5),
)
def test_json_is_an_array_or_lines(tmp_path, name, content):
    assert read(tmp_path / name, content)[0] == {"x": [1.5, 2**70], "y": ["é", None]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", ARRAY[:-3], "not valid JSON"),
        ("a.json", "[[1, 2]]", "Record 1 is not a JSON object"),
        ("a.json", pd.DataFrame(RECORDS[:1]).to_json(), "orient='records'"),
        ("a.json", ARRAY + " " * 1000, "JSON Lines, which has no limit"),
        ("a.zip", zipped({"a.csv": CSV, "b.csv": CSV}), "holds 2 files"),
        ("a.csv", zipped({"[Content_Types].xml": ""}), "is a workbook"),
        ("a.tar.gz", gzip.compress(CSV), ".tar files are not read"),
        ("a.parquet.gz", gzip.compress(CSV), "Unpack"),
        # The broken quote shows that nothing after the header was read.
        ("a.csv", "y" + ",x" * 6000 + '\n"a"b', "6,001 columns"),
    ],
    ids=range(9),
)
def test_an_error_names_its_cause(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(json_records, "MAX_ARRAY_CHARACTERS", 1000)
    with pytest.raises(InvaseError, match=message):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("at", "row", "note"),
    [
        (12, "Total,72,198,,12", "totals on line 14"),
        (12, ",,,TOTAL:,12", "totals on line 14"),
        (0, "Total,72,198,,12", "totals on line 2"),
        (5, "Subtotal,12,30,red,4", "totals on line 7"),
        (5, "North total,12,30,,4", "totals on line 7"),
        (5, "North,Subtotal,30,,4", "totals on line 7"),
        (12, "Grand total,1,2,all,3", "totals on line 14"),
        (0, ",mm,kg,,", "units on line 2"),
        (0, "-,m2,10^3/uL,text,class", "units on line 2"),
        (0, ",-,-,,", "units on line 2"),
        (0, ",,,[name],", "units on line 2"),
    ],
)
def test_totals_and_units_are_skipped_wherever_a_chunk_ends(tmp_path, monkeypatch, at, row, note):
    clean = read(tmp_path / "a.csv", CSV)[0]
    for rows in (1, 2, 3, 5, 12, 13):
        monkeypatch.setattr(source, "CHUNK_CELLS", 5 * rows)
        columns, notes = read(
            tmp_path / "a.csv", "\n".join([HEADER, *LINES[:at], row, *LINES[at:]])
        )
        assert columns == clean
        assert note in notes


@pytest.mark.parametrize(
    "rows",
    [
        ["Total,1,a", "Partial,2,b", "Partial,3,a", "Total,4,b"],
        ["Partial,2,b", "Total,1,a", "Partial,3,a"],
        ["Total,1,a"],
        ["Alien,1,a", "Total Recall,2,b"],
        ["A-1,heavy,", "A-2,2,b", "A-3,3,b"],
    ],
)
def test_a_data_row_that_resembles_totals_or_units_is_kept(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(source, "CHUNK_CELLS", 3)
    columns, _ = read(tmp_path / "a.csv", "\n".join(["cover,x,y", *rows]))
    assert columns["cover"] == [row.split(",")[0] for row in rows]


@pytest.mark.parametrize("name", ["Total Paints Ltd", "Total", "Sum", "Subtotal"])
@pytest.mark.parametrize("at", [0, 5, 12])
def test_a_row_that_does_not_add_up_is_kept_with_a_warning(tmp_path, name, at):
    lines = [HEADER, *LINES[:at], f"{name},3.5,70,,1", *LINES[at:]]
    columns, notes = read(tmp_path / "a.csv", "\n".join(lines))
    assert columns["name"] == [line.split(",")[0] for line in lines[1:]]
    assert f"line {at + 2} may hold totals" in notes


def test_the_total_of_a_long_table_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_CELLS", 500)
    lines = [HEADER, *LINES * 100, "Total,7200,19800,,1200"]
    assert len(read(tmp_path / "a.csv", "\n".join(lines))[0]["name"]) == 1200


@pytest.mark.parametrize("separator", ["\t", "|"])
@pytest.mark.parametrize(
    "odd", [['"so bad', "fine", 'it is 12"'], ['"Hi" she said', '"yes"'], ['"never closed']]
)
@pytest.mark.parametrize("at", [0, 300])
def test_quotes_are_text_in_a_file_that_has_no_quoting(tmp_path, separator, odd, at):
    texts = ["plain"] * at + odd + ["plain"] * 3
    lines = [f"text{separator}y", *(f"{text}{separator}1" for text in texts)]
    assert read(tmp_path / "a.tsv", "\n".join(lines))[0]["text"] == texts


@pytest.mark.parametrize("texts", [['"a" b', "c"], ["a\nb", "c"], ["a\tb", '12"']])
def test_quotes_are_syntax_in_a_quoted_tsv(tmp_path, texts):
    content = pd.DataFrame({"text": texts, "y": 1}).to_csv(sep="\t", index=False)
    assert read(tmp_path / "a.tsv", content)[0]["text"] == texts


def test_quotes_that_may_have_swallowed_rows_are_pointed_at(tmp_path):
    columns, notes = read(tmp_path / "a.csv", 'x,y\n"so bad,1\nit is 12",0\n')
    assert columns["y"] == ["0"]
    assert "quotes join lines 2 to 3" in notes
    assert read(tmp_path / "a.tsv", '"x"\t"y"\n"a\tb\nc"\t"0"\n')[0]["x"] == ["a\tb\nc"]


def test_a_cell_over_the_limit_is_blamed_on_quotes_only_if_it_runs_on(tmp_path):
    with pytest.raises(InvaseError, match=r"Line 3 .* 131,072 characters\. Shorten"):
        read(tmp_path / "a.csv", "x,y\na,1\n" + "b" * 140_000 + ",1\n")
    with pytest.raises(InvaseError, match=r"Line 3 .* unclosed quote"):
        read(tmp_path / "a.csv", 'x,y\na,1\n"' + "long enough,1\n" * 14_000)


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    columns = {"x": [1, 2, 3], "y": [7, 8, 9], "year": [2, 10, 10], "at": ["a/b", "007", None]}
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=["year", "at"])
    (tmp_path / "_temporary").mkdir()
    for name in ("_SUCCESS", ".part.crc", "_temporary/part.parquet"):
        (tmp_path / name).touch()
    assert holds_parquet(tmp_path)
    assert read(tmp_path)[0] == columns

    pq.write_table(pa.table({"x": [1]}), tmp_path / "other.parquet")
    with pytest.raises(InvaseError, match="has the column 'at'"):
        read(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InvaseError, match="Delta Lake"):
        read(tmp_path)
    for index in range(5):
        (tmp_path / f"{index}.png").touch()
    assert not holds_parquet(tmp_path)


def test_int96_times_keep_their_year(tmp_path):
    moments = [datetime(1, 1, 1), datetime(2024, 5, 6, 7), datetime(9999, 12, 31)]
    table = pa.table({"y": moments})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert read(tmp_path / "a.parquet")[0]["y"] == moments


@pytest.mark.parametrize(
    ("kind", "last"),
    [
        (pa.date32(), date.max),
        (pa.timestamp("ms"), datetime(9999, 12, 31, 23, 59, 59, 999_000)),
        (pa.timestamp("us", "Asia/Tokyo"), datetime.max.replace(tzinfo=UTC)),
    ],
)
def test_a_date_past_the_calendar_is_its_last(tmp_path, kind, last):
    far = np.iinfo(f"int{kind.bit_width}").max
    pq.write_table(pa.table({"y": pa.array([far, None, -far], kind)}), tmp_path / "a.parquet")
    columns, notes = read(tmp_path / "a.parquet")
    assert columns["y"][:2] == [last, None]
    assert columns["y"][2].year == 1
    assert "outside the years 1 to 9999" in notes


def workbook(*rows, old=b"", new=b""):
    """With `old` replaced by `new` in all of its XML."""
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [("name", "x", "y"), ("a", 0, 1), *rows]:
        book.active.append(row)
    book.save(content)
    with zipfile.ZipFile(content) as archive:
        return zipped({name: archive.read(name).replace(old, new) for name in archive.namelist()})


FORMULA = ("b", "=B2*2", 1)
NO_RESULT = b"><f>B2*2</f><v />"


@pytest.mark.parametrize(
    ("content", "x"),
    [
        (workbook(FORMULA, old=NO_RESULT, new=b"><f>B2*2</f><v>4</v>"), [0, 4]),
        (workbook(FORMULA, old=NO_RESULT, new=b' t="str"><f>B2*2</f><v></v>'), [0, None]),
        (workbook(("Total", "=SUM(B2:B2)")), [0]),
    ],
    ids=["saved", "saved as empty", "in the totals"],
)
def test_a_formula_is_read_as_its_result(tmp_path, content, x):
    assert read(tmp_path / "a.xlsx", content)[0]["x"] == x


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(FORMULA, FORMULA), "Cell B3 holds a formula with no saved result"),
        (workbook(FORMULA, old=b"<v />", new=b"<v>0</v>"), "Cell B3"),
        (
            workbook(old=b"schemas.openxmlformats.org/spread", new=b"purl.oclc.org/ooxml/spread"),
            "Strict Open XML.*Save it again",
        ),
        (workbook()[:-40], "damaged"),
        (workbook(old=b"<v>1</v>", new=b"<v>one</v>"), "damaged"),
        (workbook(*[("b", 1, 1)] * 300, old=b"</sheetData>", new=b"</"), "damaged"),
    ],
    ids=["no result", "a zero for a result", "strict", "cut short", "a bad cell", "a bad end"],
)
def test_a_workbook_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(InvaseError, match=message):
        read(tmp_path / "a.xlsx", content)


def test_a_merged_cell_applies_to_every_row_that_it_covers(tmp_path):
    book = openpyxl.Workbook()
    rows = [(None if i % 150 else f"r{i}", i, 1) for i in range(300)]
    for row in [("Title",), ("region", "x", "y"), *rows, (None, 300, 1), ("A footnote",)]:
        book.active.append(row)
    for cells in ("A1:C1", "A3:A152", "A153:A302", "A304:C304"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    columns, notes = read(tmp_path / "a.xlsx")
    assert columns["region"] == ["r0"] * 150 + ["r150"] * 150 + [None, "A footnote"]
    assert columns["y"][-1] is None
    assert "merged across columns" in notes


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_skipped(tmp_path, state):
    book = openpyxl.Workbook()
    for sheet, value in [(book.active, "old"), (book.create_sheet("New"), "new")]:
        sheet.append(["x", "y"])
        sheet.append([1, value])
    book.worksheets[0].sheet_state = state
    book.save(tmp_path / "a.xlsx")
    columns, notes = read(tmp_path / "a.xlsx")
    assert columns["y"] == ["new"]
    assert "1 hidden sheet" in notes


@pytest.mark.parametrize(
    ("saved", "text"),
    [("a_x000D_\nb", "a\r\nb"), ("_x005F_x000D_", "_x000D_"), ("_xD83D__xDE00_", "😀")],
)
def test_a_workbooks_escapes_are_decoded_once(tmp_path, saved, text):
    assert read(tmp_path / "a.xlsx", workbook((saved, 1, 1)))[0]["name"] == ["a", text]
