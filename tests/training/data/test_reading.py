"""Files as people save them give the networks exactly what the clean file does."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch

from invase_service import InvaseError
from invase_service.readers.source import ReadOptions
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "größe": rng.normal(1500, 900, 90).round(2),
        "city": rng.choice(["Zürich", "Paris", "São Paulo"], 90),
        "since": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400, 90), "D"),
        "member": rng.random(90) < 0.5,
        "y": rng.choice(["stay", "leave"], 90),
    }
).assign(größe=lambda frame: frame.größe.mask(frame.index % 11 == 0))
CLEAN = FRAME.to_csv(index=False)
LINES = CLEAN.splitlines()


def read(path, content=None, target="y", request=(), **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_dataset(
        Request(path, target, reading=ReadOptions(**options), **dict(request)), Settings()
    )


def assert_same(actual, expected):
    def essentials(dataset):
        return [f.model_dump(exclude={"spelling"}) for f in dataset.features], dataset.target

    assert essentials(actual) == essentials(expected)
    assert torch.equal(actual.table.codes, expected.table.codes)
    assert torch.equal(actual.table.targets, expected.table.targets)


VARIANTS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "title": "Customers, 2024\n\n" + CLEAN,
    "padded title": "Customers,,,,\n,,,,\nExported,y,,,\n" + CLEAN,
    "full-width title": "A,B,C,D,E\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n".join([*LINES[:9], "", "  ", ",,,,", *LINES[9:], ",,,,", ""]),
    "padded cells": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,,,\n",
    "joined files": "\n".join([*LINES[:40], LINES[0], *LINES[40:]]),
    "NA for blanks": FRAME.to_csv(index=False, na_rep="NA"),
    "capital booleans": CLEAN.replace("True", "TRUE"),
    "one stray capital": CLEAN.replace("Paris", "PARIS", 1).replace("stay", "Stay", 1),
    "day first": FRAME.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": FRAME.to_csv(index=False, date_format="%m/%d/%Y"),
    "month names": FRAME.to_csv(index=False, date_format="%d %b %Y"),
    "R row names": FRAME.to_csv(index_label=False),
    "pandas index": FRAME.to_csv(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_text_variants(tmp_path, name):
    assert_same(read(tmp_path / "variant.csv", VARIANTS[name]), read(tmp_path / "clean.csv", CLEAN))


def test_other_formats_and_frames(tmp_path):
    clean = read(tmp_path / "clean.csv", CLEAN)
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"Notes": ["none"]}).to_excel(workbook, sheet_name="Read me", index=False)
        FRAME.to_excel(workbook, sheet_name="Data", index=False, startrow=2)
    for data in [*(tmp_path / name for name in ("a.parquet", "a.jsonl", "a.xlsx")), FRAME]:
        assert_same(read(data), clean)


def two_columns(values, separator=","):
    return f"x{separator}y\n" + "".join(f"{v}{separator}{i % 2}\n" for i, v in enumerate(values))


AMBIGUOUS_NUMBERS = two_columns([f"1,{n}" for n in range(100, 200, 2)], ";")
AMBIGUOUS_DATES = two_columns([f"{n % 12 + 1}/{n % 5 + 1}/2024" for n in range(50)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("city", "member", 1), "line 1 names 'member' 2 times"),
        ("\n".join([*LINES[:5], "1,2", *LINES[5:]]), "Line 6 has 2 fields.*has 5"),
        ("\n".join([*LINES[:5], LINES[5] + ",extra", *LINES[6:]]), "Line 6 has 6 fields"),
        (CLEAN.replace("Paris", '"Paris', 1), r"Line \d+ cannot be read.*quotes"),
        (
            "\n".join([LINES[0], "cm,,,,stay", *LINES[1:]]),
            "'größe', line 2: 'cm' is not a number.*--numeric",
        ),
        (two_columns([*range(60), "inf"]), "line 62: 'inf' is not a number"),
        (AMBIGUOUS_NUMBERS, "line 2: '1,100'.*--decimal"),
        (AMBIGUOUS_DATES, "--date-order"),
        (",".join(["y", *map(str, range(5001))]), "5,002 columns, and the limit is 5,000"),
        (LINES[0], "Too few rows"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, message):
    with pytest.raises(InvaseError, match=message):
        read(tmp_path / "a.csv", content)


def test_too_many_classes_are_rejected_before_the_rest_of_the_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("invase_service.readers.source.CHUNK_CELLS", 600)
    rows = [f"{n % 7},class {n}" for n in range(3000)]
    with pytest.raises(InvaseError, match="at least 300 classes, and the limit is 200"):
        read(tmp_path / "a.csv", "\n".join(["x,y", *rows, "a,line,too,long"]))


@pytest.mark.parametrize(
    ("targets", "task"),
    [
        (["stay"] * 700 + ["leave"] * 200, "classification"),
        ([""] * 700 + ["stay", "leave"] * 100, "classification"),
        ([f'"1,{n}"' for n in range(100, 999)] + ['"2,5"'], "regression"),
    ],
    ids=["one class", "no values", "ambiguous numbers"],
)
def test_later_rows_mend_a_target_that_starts_badly(tmp_path, monkeypatch, targets, task):
    monkeypatch.setattr("invase_service.readers.source.CHUNK_CELLS", 600)
    rows = [f"{n % 7},{target}" for n, target in enumerate(targets)]
    assert read(tmp_path / "a.csv", "\n".join(["x,y", *rows])).target.task == task


def test_options_settle_what_is_ambiguous(tmp_path):
    path = tmp_path / "a.csv"
    assert read(path, AMBIGUOUS_NUMBERS, decimal=",").features[0].range == (1.1, 1.198)
    assert read(path, AMBIGUOUS_NUMBERS, decimal=".").features[0].range == (1100, 1198)
    last = read(path, AMBIGUOUS_DATES, date_order="day-first").features[0].range[1]
    assert pd.Timestamp(last, unit="s").month == 5
    polish = two_columns(["Łódź", "Kraków"] * 25).encode("cp1250")
    assert "Łódź" in read(path, polish, encoding="cp1250").features[0].categories
    assert_same(read(path, "a,b,c,d,y\n" + CLEAN, header_row=2), read(path, CLEAN))
    assert_same(read(path, CLEAN.replace(",", "~"), separator="~"), read(path, CLEAN))


def test_numeric_makes_spoilt_cells_missing_and_says_so(tmp_path, capsys):
    dataset = read(
        tmp_path / "a.csv", two_columns([*range(60), "lots"]), request={"numeric": ["x"]}
    )
    assert dataset.features[0].has_missing
    assert "1 unreadable cell(s) taken as missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("labels", "in_a_frame", "in_a_csv"),
    [
        ([0.0, 1.0], [0, 1], [0, 1]),
        ([False, True], [False, True], [False, True]),
        (["1", "2"], ["1", "2"], [1, 2]),
        (["01", "02"], ["01", "02"], ["01", "02"]),
        (["10%", "5%"], ["10%", "5%"], ["10%", "5%"]),
    ],
)
def test_labels_keep_their_type(tmp_path, labels, in_a_frame, in_a_csv):
    frame = FRAME.assign(y=labels * 45)
    assert repr(read(frame).target.classes) == repr(in_a_frame)
    assert repr(read(tmp_path / "a.csv", frame.to_csv(index=False)).target.classes) == repr(
        in_a_csv
    )


def test_each_column_has_its_own_decimal_mark_or_is_rejected(tmp_path):
    lists = ["1,2", "2,3"] * 30
    plain = pd.DataFrame({"x": [1.5, None, 2.25] * 20, "q": lists, "y": [0, 1] * 30})
    assert read(tmp_path / "a.csv", plain.to_csv(index=False)).features[0].range == (1.5, 2.25)
    with pytest.raises(InvaseError, match=r"'1\.022'.*--decimal"):
        read(tmp_path / "a.csv", plain.assign(x=[1.022, 8.978] * 30).to_csv(index=False))


@pytest.mark.parametrize(
    ("values", "options", "categories"),
    [
        (["1.1", "1.10", "2.0", "2"], {"categorical": ["x"]}, ["2", "1.1", "1.10"]),
        (["TRUE", "FALSE", "NA", ""], {}, ["false", "true"]),
        ([2**64, 2**64 + 1], {}, [str(2**64), str(2**64 + 1)]),
    ],
)
def test_categories_stay_apart(tmp_path, values, options, categories):
    dataset = read(tmp_path / "a.csv", two_columns(values * 30), request=options)
    assert dataset.features[0].categories == categories


@pytest.mark.parametrize("odd", [["unknown"] * 30, ["5 M", "10 M"]])
def test_words_or_another_unit_among_numbers_are_pointed_at(tmp_path, odd):
    with pytest.raises(InvaseError, match=f"line 42: '{odd[0]}'.*--numeric"):
        read(tmp_path / "a.csv", two_columns([*range(500, 540), *odd]))


def test_database_exports(tmp_path):
    frame = FRAME.assign(
        until=["9999-12-31 23:59:59.9999999", "2024-01-01", "2024-05-01"] * 30,
        price=[Decimal("NaN"), Decimal("1.5"), Decimal(2)] * 30,
    )
    assert read(frame).features[-1].range == (1.5, 2)
    FRAME.set_axis(np.arange(90) ** 2).to_parquet(tmp_path / "a.parquet")
    assert "__index_level_0__" in read(tmp_path / "a.parquet").left_out


@pytest.mark.parametrize(("form", "thousands"), [("{},5", False), ("1.{},5", True)])
def test_training_records_whether_points_group_thousands(tmp_path, form, thousands):
    content = two_columns(map(form.format, range(100, 160)), ";")
    assert read(tmp_path / "a.csv", content).features[0].spelling.thousands is thousands
