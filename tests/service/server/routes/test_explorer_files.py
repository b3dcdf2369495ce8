"""The routes behind the explorer's view of a file, and the files that make up the page."""

import codecs
import io
import re
import sys
import zipfile

import pandas as pd
import pytest

from invase_service.cli import main
from invase_service.server.routes.page import STATIC
from tests.support import DEMO, PENGUIN, random_penguins, run

FRAME = pd.DataFrame(random_penguins(20)).assign(ring=[f"N{at}" for at in range(20)])
CSV = FRAME.to_csv(index=False)


def post(server, content, route="rows", **query):
    return server.post(f"/models/penguins/explorer-{route}", content=content, params=query)


def workbook(frame, edit=lambda xml: xml):
    plain, edited = io.BytesIO(), io.BytesIO()
    frame.to_excel(plain, index=False, engine="openpyxl")
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if "sheet1" in name else old.read(name))
    return edited.getvalue()


def test_the_sheet_is_the_one_that_the_command_writes_with_segments(server, tmp_path):
    (tmp_path / "in.csv").write_text(CSV)
    options = ["--reasons", "3", "--toward", "Chinstrap", "--out", str(tmp_path / "out.csv")]
    main(["explain", str(DEMO), str(tmp_path / "in.csv"), *options])
    content = post(server, CSV, "sheet", toward=1, direction="raises").content
    assert content.startswith(codecs.BOM_UTF8)
    sheet, expected = (pd.read_csv(of, dtype=str) for of in (io.BytesIO(content), options[-1]))
    pd.testing.assert_frame_equal(sheet.drop(columns="segment"), expected)


@pytest.mark.parametrize(("format", "read"), [("csv", pd.read_csv), ("xlsx", pd.read_excel)])
def test_the_sheet_names_each_rows_segment_and_keeps_a_column_of_that_name(server, format, read):
    content = pd.DataFrame(random_penguins(2500)).assign(segment="mine").to_csv(index=False)
    segments = post(server, content).json()["population"]["segments"]
    sheet = read(io.BytesIO(post(server, content, "sheet", format=format).content))
    members = {text: [*rows] for text, rows in sheet.groupby("segment").indices.items()}
    assert members == {segment["description"]: segment["members"] for segment in segments}
    assert len(members) > 1
    assert set(sheet["input:segment"]) == {"mine"}


@pytest.mark.parametrize(
    ("query", "signs"),
    [({}, {True, False}), ({"direction": "raises"}, {True}), ({"direction": "lowers"}, {False})],
)
def test_only_a_direction_filters_the_reasons(server, query, signs):
    rows = post(server, CSV, toward=1, **query).json()["rows"]
    assert {reason["effect"] > 0 for row in rows for reason in row["reasons"]} == signs


def test_a_workbook_gives_the_rows_that_a_csv_does(server):
    rows = post(server, CSV).json()["rows"]
    assert [(row["place"], row["ids"]) for row in rows[:2]] == [(2, ["N0"]), (3, ["N1"])]
    assert post(server, workbook(FRAME), workbook=True).json()["rows"] == rows


def test_the_columns_that_tell_rows_apart_are_the_ids(server):
    frame = pd.DataFrame([{"a": 1, "b": 1, "c": 1, "id": at} | PENGUIN for at in range(3)])
    assert post(server, frame.to_csv(index=False)).json()["ids"] == ["a", "b", "id"]


def test_an_id_column_with_a_repeat_is_still_shown(server):
    frame = FRAME.assign(a=range(20), b=range(20), c=range(20)).replace({"N1": "N0"})
    assert post(server, frame.to_csv(index=False)).json()["ids"] == ["ring", "a", "b"]


def test_a_header_alone_gives_no_rows(server):
    assert post(server, CSV.splitlines()[0]).json()["rows"] == []
    assert post(server, CSV.splitlines()[0], "sheet").status_code == 200


@pytest.mark.parametrize("model", ["classification", "regression"])
def test_a_rows_values_give_its_prediction_whatever_the_files_spelling(fixture_server, model):
    content = "size;since;kind;member\n3,5;02/13/2024;A;TRUE\nn/a;03/04/2024;new;0\n"
    rows = fixture_server.post(f"/models/{model}/explorer-rows", content=content).json()["rows"]
    values = [[3.5, "2024-02-13", "a", True], [None, "2024-03-04", "new", False]]
    assert [row["values"] for row in rows] == values
    instances = [dict(zip(["size", "since", "kind", "member"], v, strict=True)) for v in values]
    explanations = fixture_server.explain(*instances, model=model).json()["explanations"]
    fulls = [e["full_prediction"] for e in explanations]
    scores = [full.get("value") or max(full["probabilities"].values()) for full in fulls]
    assert [row["score"] for row in rows] == pytest.approx(scores)


@pytest.mark.parametrize(
    ("content", "query", "cause"),
    [
        (CSV, {"toward": 3}, "index of a class"),
        (CSV, {"toward": -1}, "/toward"),
        (CSV, {"direction": "up"}, "/direction"),
        (CSV, {"format": "pdf"}, "/format"),
        (CSV, {"workbook": True}, "This file is not an xlsx workbook"),
        ("", {}, "empty"),
    ],
    ids=range(6),
)
def test_bad_input_is_rejected_with_its_cause(server, content, query, cause):
    response = post(server, content, "sheet", **query)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True)


def test_a_small_workbook_cannot_stand_for_endless_work(server):
    swollen = workbook(FRAME, lambda xml: xml + b" " * (65 << 20))
    assert "unpacks to more than" in post(server, swollen, workbook=True).text
    endless = workbook(FRAME, lambda xml: xml.replace(b'<row r="21"', b'<row r="999999999999"'))
    assert "damaged" in post(server, endless, workbook=True).text


def test_the_routes_need_no_extra():
    blocked = "import sys; sys.modules.update(pyarrow=None, tqdm=None, pandas=None)\n"
    code = (
        "import invase_service.readers.xlsx, invase_service.server.routes.explorer_files as routes"
    )
    assert (
        run(sys.executable, "-c", f"{blocked}{code}; print(routes.FORMATS)").stdout == "['csv']\n"
    )


def test_a_browser_asks_again_for_the_pages_files(server):
    for path in ("/", "/static/main.js"):
        assert (
            server.get(path, headers={"Accept": "text/html"}).headers["Cache-Control"] == "no-cache"
        )


def test_each_library_in_the_page_has_its_licence():
    libraries = list((STATIC / "vendor").glob("*.js"))
    assert libraries
    for library in libraries:
        assert re.search("MIT|Apache", library.with_suffix(".LICENSE").read_text())
