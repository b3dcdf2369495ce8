"""A whole file in the explorer."""

import re

import numpy as np
import openpyxl
import pandas as pd
from playwright.sync_api import expect

from tests.browser.pages import (
    BIRDS,
    PHONE,
    Held,
    choose,
    downloaded,
    explained,
    field,
    fits,
    picker,
    press,
    rows,
    see,
    see_no,
)


def test_a_file_becomes_rows_that_sort_filter_and_open(page, site, demo, birds):
    expected = demo.explain(BIRDS, reasons=True, toward="Gentoo")
    chances = [each.full_prediction.probabilities["Gentoo"] for each in expected]
    page.goto(site.front + "#view=file")
    choose(page, birds)
    see(rows(page).filter(has_text="N7"), "'Anvers' was not seen")
    press(page, "Show more rows")
    expect(rows(page).locator(".label")).to_have_text([e.full_prediction.label for e in expected])

    picker(page, "Reasons toward").select_option("Gentoo")
    press(page, "Probability of Gentoo")
    expect(rows(page).first.locator(".id0")).to_have_text(BIRDS[np.argmax(chances)]["ring"])
    segment = site.post("/models/penguins/explorer-rows?toward=2", content=birds.read_bytes())
    segment = segment.json()["population"]["segments"][0]
    see(page.locator(".population"), "effect on the probability of Gentoo")
    press(page, segment["description"])
    expect(rows(page)).to_have_count(segment["rows"])

    rings = rows(page).locator(".id0").all_inner_texts()
    rows(page).last.click()
    opened = expected[int(rings[-1][1:])]
    explanation = explained(page, opened.full_prediction.label)
    expect(explanation.locator(".reason:visible")).to_contain_text(
        [item.text for item in opened.reasons.items]
    )
    see(page, f"of birds.csv (ring: {rings[-1]})")
    page.reload()
    explained(page, opened.full_prediction.label)
    page.go_back()
    expect(rows(page).locator(".id0")).to_have_text(rings)
    page.set_viewport_size(PHONE)
    assert fits(page)


def test_a_workbook_comes_back_as_the_sheet_and_a_wrong_file_is_named(page, site, tmp_path):
    pd.DataFrame(BIRDS[:5]).to_excel(tmp_path / "birds.xlsx", index=False)
    pd.DataFrame(BIRDS * 2).to_csv(tmp_path / "many.csv")
    (tmp_path / "wrong.csv").write_text("a,b\n1,2\n")
    page.goto(site.front + "#view=file")
    choose(page, tmp_path / "birds.xlsx")
    download = downloaded(page, "Download the sheet as xlsx")
    assert download.suggested_filename == "birds-explained.xlsx"
    with download.path().open("rb") as file:
        header, first, *others = openpyxl.load_workbook(file).active.values
    assert (first[0], len(others)) == ("N0", 4)
    see(rows(page).first, first[header.index("reason_1")])

    choose(page, tmp_path / "wrong.csv")
    see(page, "no column is named 'island'")
    expect(rows(page)).to_have_count(0)
    choose(page, tmp_path / "many.csv")
    see(page, "which takes up to 100 rows")


def test_a_slow_file_or_report_never_shows_under_another_model(page, site, birds):
    page.goto(site.front + "#view=file")
    held = Held(page, "/penguins/(explorer-rows|report)")
    choose(page, birds)
    see(page, "Explaining each row…")
    held.wait()
    press(page, "Model report")
    held.wait(2)
    picker(page, "Model").select_option("spots")
    report = page.frame_locator("iframe")
    see(report, "patches")
    held.release()
    see_no(report, "species")
    picker(page, "Model").select_option("aged")
    press(page, "A whole file")
    see(page, "birds.csv")
    see(page, "no column is named 'size'")
    expect(rows(page)).to_have_count(0)


def test_only_the_direction_filters_reasons_and_the_download_follows_it(page, site, birds):
    page.goto(site.front + "#view=file")
    choose(page, birds)
    picker(page, "Reasons toward").select_option("Gentoo")
    see(page, "Probability of Gentoo")
    raising, lowering = (rows(page).locator(look) for look in (".raises", ".lowers"))
    expect(lowering).not_to_have_count(0)
    everything = rows(page).all_text_contents()
    picker(page, "List").select_option("raises")
    expect(lowering).to_have_count(0)
    expect(raising).not_to_have_count(0)

    sheet = pd.read_csv(downloaded(page, "Download the sheet as csv").path())
    expect(page.get_by_role("button", name="as csv")).to_be_focused()
    assert sheet.effect_1.min() > 0
    assert set(sheet.segment) == set(page.locator(".segments button").all_inner_texts())
    picker(page, "List").select_option("all reasons")
    expect(rows(page)).to_have_text(everything)
    picker(page, "Attribution").select_option("shap")
    expect(rows(page)).not_to_have_text(everything)
    page.get_by_role("button", name="Open line 2", exact=True).press("Enter")
    expect(picker(page, "Attribution")).to_have_value("shap")
    expect(page.get_by_role("main")).to_be_focused()


def test_a_file_of_texts_shows_and_finds_them(page, site, tmp_path):
    texts = ["a lovely day", "and so on " * 30 + "until the Kumquat", ""]
    pd.DataFrame({"id": ["x", "x", "y"], "review": texts}).to_csv(tmp_path / "t.csv", index=False)
    page.goto(site.front + "#model=text&view=file")
    choose(page, tmp_path / "t.csv")
    expect(rows(page).locator(".id0")).to_have_text(["x", "x", "y"])
    expect(rows(page).first.locator(".text")).to_have_text("a lovely day")
    expect(rows(page).last.locator(".label, .score")).to_have_text(["", ""])
    field(page, "Find a row").fill("kumquat")
    expect(rows(page).locator(".text")).to_have_text([re.compile("^….*until the Kumquat$")])
