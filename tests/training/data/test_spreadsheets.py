"""A sheet means the same as CSV and as xlsx, and older bundles keep what they learnt."""

import numpy as np
import openpyxl
import pytest

from invase_service import InvaseError
from invase_service.bundle.manifest import Feature, Manifest, Spelling, Target
from invase_service.data.batch import STRICT, Batch
from invase_service.engine.streaming import explain_table
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import FIRST_VALUE, TableEncoder
from invase_service.modalities.table.sentences import Sentences
from invase_service.readers.formats import open_table
from invase_service.readers.source import ReadOptions
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset

PERCENTAGES = [f"{n / 10:g}%" for n in range(120, 420, 5)]
FRACTIONS = [n / 1000 for n in range(120, 420, 5)]


def as_csv(folder, values):
    (folder / "a.csv").write_text("x,y\n" + "".join(f"{v},{i % 2}\n" for i, v in enumerate(values)))
    return folder / "a.csv"


def as_xlsx(folder, values, number_format="General", name="x"):
    book = openpyxl.Workbook()
    book.active.append([name, "y"])
    for index, value in enumerate(values):
        book.active.append([value, index % 2])
        book.active.cell(index + 2, 1).number_format = number_format
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def learn(path, **options):
    return build_dataset(Request(path, "y", **options), Settings()).features[0]


def encode(feature, path):
    """What the networks are given for a file."""
    encoder, reading = TableEncoder([feature]), ReadOptions()
    target = Target(name="y", task="classification", classes=[0, 1])
    manifest = Manifest.model_construct(features=[feature], target=target)
    source = open_table(path, [feature.name], reading)
    [(_, table)] = explain_table(source, manifest, lambda b: encoder.encode(b, Warnings()), reading)
    return table


def sentence(feature, value):
    table = TableEncoder([feature]).encode(Batch([[value]], STRICT), Warnings())
    values, texts = Sentences([feature]).describe(table, np.arange(1), np.arange(1))
    return values[0], texts[0].split(",")[0]


def test_percentages_are_fractions_in_a_csv_a_workbook_and_a_request(tmp_path):
    paths = as_csv(tmp_path, PERCENTAGES), as_xlsx(tmp_path, FRACTIONS, "0.0%")
    feature, from_workbook = map(learn, paths)
    assert feature == from_workbook
    for path in paths:
        assert list(encode(feature, path).read[0]) == FRACTIONS
    assert sentence(feature, 0.12) == sentence(feature, "12%") == (0.12, "x is 12%")


def test_a_percent_sign_that_is_only_text_in_the_format_is_no_percentage(tmp_path):
    assert learn(as_xlsx(tmp_path, FRACTIONS, '0.0"%"')).spelling.unit == ""


def test_an_older_bundle_keeps_its_scale_for_percentages(tmp_path):
    paths = as_csv(tmp_path, ["7%", "7"]), as_xlsx(tmp_path, [0.07, 0.07], "0%")
    from_csv = Feature(name="x", kind="number", range=(1, 39), spelling=Spelling(unit="%"))
    for path in paths:
        assert list(encode(from_csv, path).read[0]) == [7, 7]
    assert sentence(from_csv, 7) == (7, "x is 7%")
    from_workbook = Feature(name="x", kind="number", range=(0.01, 0.39))
    assert list(encode(from_workbook, paths[1]).read[0]) == [0.07, 0.07]


@pytest.mark.parametrize("category", ["10%", "0.1"])
def test_a_percentage_is_one_category_in_either_file(tmp_path, category):
    feature = Feature(name="x", kind="category", categories=[category, "other"])
    for path in (as_csv(tmp_path, ["10%"]), as_xlsx(tmp_path, [0.1], "0%")):
        assert encode(feature, path).codes.tolist() == [[FIRST_VALUE]]


@pytest.mark.parametrize("bare", ["0.5", "50"])
def test_percentages_beside_bare_numbers_are_rejected(tmp_path, bare):
    path = as_csv(tmp_path, [*PERCENTAGES, "0", bare])
    with pytest.raises(InvaseError, match=f"'12%' on line 2 and '{bare}' on line 63"):
        learn(path)
    assert list(encode(learn(path, numeric=["x"]), path).read[0]) == [*FRACTIONS, 0, float(bare)]


@pytest.mark.parametrize("write", [as_csv, as_xlsx])
def test_a_formula_error_is_a_missing_value(tmp_path, capsys, write):
    feature = learn(write(tmp_path, ["red", "blue", "#REF!"] * 20))
    assert (feature.categories, feature.has_missing) == (["blue", "red"], True)
    assert learn(write(tmp_path, [*FRACTIONS, "#DIV/0!"])).has_missing
    assert "'#DIV/0!' is missing" in capsys.readouterr().err


def test_an_older_bundle_keeps_the_errors_and_escapes_that_it_learnt(tmp_path):
    categories, name = ["red", "red_x000D_", "#REF!"], "x_x000D_"
    feature = Feature(name=name, kind="category", categories=categories)
    codes = encode(feature, as_xlsx(tmp_path, categories, name=name)).codes
    assert list(codes[:, 0] - FIRST_VALUE) == [0, 1, 2]


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        ("R$ {}", "R$12.50"),
        ("HK${}", "HK$12.50"),
        ("{} US$", "US$12.50"),
        ("₩{}", "₩12.50"),
        ("Rs. {}", "12.5 Rs."),
        ("R {}", "12.5 R"),
        ("kr {}", "12.5 kr"),
    ],
)
def test_an_amount_of_money_is_a_number(tmp_path, form, shown):
    feature = learn(as_csv(tmp_path, [form.format(f"{n}.50") for n in range(60)]))
    assert sentence(feature, form.format("12.50")) == (12.5, f"x is {shown}")


@pytest.mark.parametrize("form", ["RM {}", "R10.{}", "Rs{}", "INV {}"])
def test_a_code_is_not_money(tmp_path, form):
    assert learn(as_csv(tmp_path, [form.format(n) for n in range(10, 20)] * 6)).kind == "category"


def test_training_lists_a_columns_bad_cells(tmp_path):
    with pytest.raises(InvaseError, match=r"line 2: 'lots'.*line 63: 'few'.*the 2 such"):
        learn(as_csv(tmp_path, ["lots", *FRACTIONS, "few"]))


def test_training_lists_every_column_with_bad_cells(tmp_path):
    rows = "".join(f"{x},{x},{i % 2}\n" for i, x in enumerate([*FRACTIONS, "lots"]))
    (tmp_path / "a.csv").write_text("a,b,y\n" + rows)
    with pytest.raises(InvaseError, match=r"'a', line 62.*\n.*'b', line 62"):
        learn(tmp_path / "a.csv")
