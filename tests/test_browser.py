"""The explorer, the report and /docs in real Chromium."""

import json
import os
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from invase_service import Explainer
from invase_training import train
from tests.support import DEMO, FIXTURES, random_penguins, run, serving, simple_frame, spotted

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "<img src=x onerror=alert(1)></script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="no Chromium")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    frame = simple_frame().rename(columns={"signal": HOSTILE, "noise": "it's $(a) b/c"})
    frame = frame.replace({"red": HOSTILE, "yes": HOSTILE})
    filler = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 497))).add_prefix("filler ")
    train(frame.join(filler), target="y", out=models / "hostile", effort=0.15)
    shutil.copytree(DEMO, models / "penguins")
    shutil.copytree(FIXTURES / "format-1/image", models / "spots")
    with serving(models, "--default-model", "hostile") as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, an alert, or a request to another host."""
    page, mishaps = browser.new_page(), []
    page.on("pageerror", mishaps.append)
    page.on("dialog", lambda dialog: (mishaps.append(dialog), dialog.dismiss()))
    page.on("request", lambda r: re.match(r"http://127\.0\.0\.1|data:", r.url) or mishaps.append(r))
    yield page
    page.close()
    assert mishaps == []


def open_model(page, site, name):
    page.goto(site.url)
    expect(page.locator("#masked .headline")).to_be_visible()
    page.select_option("#model", name)


def test_editing_a_value_moves_the_answer_and_an_error_appears_beside_it(page, site):
    open_model(page, site, "penguins")
    gentoo = {"island": "Biscoe", "bill_depth_mm": "14", "flipper_length_mm": "220"}
    for name, value in (gentoo | {"bill_length_mm": "48", "body_mass_g": "5400"}).items():
        page.get_by_label(name, exact=True).fill(value)
    expect(page.locator("#masked .headline")).to_have_text("Gentoo")
    expect(page.locator("#verdict")).to_contain_text("accounts for the full prediction")
    page.get_by_label("body_mass_g", exact=True).fill("heavy")
    expect(page.locator(".feature", has_text="body_mass_g")).to_contain_text(
        "'heavy' is not a number"
    )


def test_features_are_switched_by_keyboard(page, site):
    open_model(page, site, "penguins")
    expect(page.get_by_label("Use bill_length_mm")).to_be_checked()
    before = page.inner_text("#masked")
    page.get_by_label("Use bill_length_mm").focus()
    page.keyboard.press("Space")
    expect(page.locator("#masked-title")).to_contain_text("From your")
    assert page.inner_text("#masked") != before
    page.locator("#reset").press("Enter")
    expect(page.locator("#masked")).to_have_text(before, use_inner_text=True)


def test_a_csv_becomes_a_map(page, site, demo, tmp_path):
    rows = random_penguins(80)
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    open_model(page, site, "penguins")
    expect(page.get_by_label("Use island")).to_be_visible()
    page.set_input_files("#rows-file", tmp_path / "rows.csv")
    patterns = {frozenset(e.selected_features) for e in demo.explain(rows)}
    expect(page.locator("#map tbody tr")).to_have_count(len(patterns))
    (tmp_path / "wrong.csv").write_text("a,b\n1,2\n")
    page.set_input_files("#rows-file", tmp_path / "wrong.csv")
    expect(page.locator("#rows-error")).to_contain_text("no column is named 'island'")


def test_a_picture_gets_its_patches(page, site, tmp_path):
    spotted("red", np.random.default_rng(0))[0].save(tmp_path / "spot.png")
    model = Explainer.load(FIXTURES / "format-1/image")
    [expected] = model.explain({"image": tmp_path / "spot.png"})
    open_model(page, site, "spots")
    expect(page.locator("#patches button")).to_have_count(64)
    page.set_input_files("#picture-file", tmp_path / "spot.png")
    assert expected.selected_features
    expect(page.locator("#patch-list")).to_contain_text(
        re.compile(".*".join(expected.selected_features))
    )
    expect(page.locator("#patches [aria-pressed=true]")).to_have_count(len(expected.boxes))
    expect(page.locator("#masked .headline")).to_have_text(expected.masked_prediction.label)


def test_hostile_text_stays_text_among_500_features_on_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.url)
    expect(page.locator(".feature.selected", has_text=HOSTILE)).to_be_visible()
    expect(page.locator("#full")).to_contain_text(HOSTILE)
    assert page.locator("#features .feature:visible").count() < 20
    page.fill("#find", "filler 496")
    expect(page.locator("#features .feature:visible")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.click("#report")
    expect(
        page.frame_locator("iframe").get_by_role("cell", name=HOSTILE, exact=True).first
    ).to_be_visible()
    page.goto(f"{site.url}/models/hostile/report")
    expect(page.get_by_role("columnheader", name=HOSTILE)).to_be_attached()
    drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert len(drawn) >= 4
    assert all(drawn)


def test_the_offered_code_runs(page, site):
    page.goto(site.url)
    expect(page.locator("#curl")).to_contain_text("hostile")
    reply = json.loads(run("sh", "-c", page.text_content("#curl")).stdout)
    assert HOSTILE in reply["explanations"][0]["selected_features"]
    assert (
        "Explanation(selected_features=["
        in run(sys.executable, "-c", page.text_content("#python")).stdout
    )


def test_try_it_out_succeeds_unedited(page, site):
    page.goto(f"{site.url}/docs#/Explaining/explain")
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")


def test_it_asks_for_the_key_and_works_behind_a_prefix(page):
    with serving("--root-path", "/team/invase", INVASE_API_KEY="s3cret") as server:

        def strip_prefix(route):
            assert "/team/invase/" in route.request.url
            route.fulfill(response=route.fetch(url=route.request.url.replace("/team/invase", "")))

        page.route("**/*", strip_prefix)
        page.goto(f"{server.url}/team/invase/")
        for key in ("wrong", "s3cret"):
            page.fill("#key", key)
            page.keyboard.press("Enter")
            if key == "wrong":
                expect(page.locator("#key-error")).to_have_text("That key was refused.")
        expect(page.locator("#masked .headline")).to_be_visible()
        assert "s3cret" not in page.text_content("#curl")
        page.click("text=API docs")
        expect(page.get_by_role("button", name="Authorize")).to_be_visible()
