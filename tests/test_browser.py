"""The explorer, the report and /docs in real Chromium.

The explorer is reached through nginx, under a path prefix, unless a test says otherwise.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from invase_service import Explainer
from tests.odd_models import AWKWARD, HOSTILE, LONG, copy_of, write_wide, write_worded
from tests.support import (
    DEMO,
    ENVIRONMENT,
    FIXTURES,
    free_port,
    random_penguins,
    serving,
    spotted,
    wait_for,
)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PREFIX, PHONE = "/team/invase", {"width": 390, "height": 800}
PROXY = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log access.log; client_body_temp_path body; proxy_temp_path proxy;
  server { listen 127.0.0.1:%d; client_max_body_size 16m;
    location %s/ { proxy_pass %s/; proxy_http_version 1.1; proxy_set_header Connection ""; } } }"""
GENTOO = {"bill_length_mm": 48, "bill_depth_mm": 14, "flipper_length_mm": 220, "body_mass_g": 5400}
BIRDS = [{"ring": f"N{at}"} | row for at, row in enumerate(random_penguins(60))]
BIRDS[7]["island"] = "Anvers"

pytestmark = pytest.mark.skipif(
    not (CHROMIUM and NGINX) and "CI" not in os.environ, reason="no Chromium, or no nginx"
)
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    models, proxy = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("proxy")
    shutil.copytree(DEMO, models / "penguins")
    write_wide(models / "wide/1")
    write_worded(models / "worded/1")
    copy_of("format-2/image", models / "spots/1")
    copy_of("format-1/classification", models / "aged/1", ["giveaway"])
    copy_of("format-2/regression", models / "aged/2", ["weak_model"])
    options = ["--default-model", "penguins", "--root-path", PREFIX]
    with serving(models, *options, "--max-body-bytes", 2**20, "--max-instances", 100) as server:
        port = free_port()
        (proxy / "nginx.conf").write_text(PROXY % (port, PREFIX, server.url))
        with subprocess.Popen([NGINX, "-p", proxy, "-c", "nginx.conf"]) as nginx:
            try:
                wait_for((proxy / "nginx.pid").exists)
                server.front = f"http://127.0.0.1:{port}{PREFIX}/"
                server.proxy_log = proxy / "access.log"
                yield server
            finally:
                nginx.terminate()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since a new one takes longer than most of them do."""
    tab = browser.new_page(permissions=["clipboard-read"], reduced_motion="reduce")
    tab.mishaps = mishaps = []
    local = r"(blob:)?http://127\.0\.0\.1|data:"
    tab.on("pageerror", lambda error: mishaps.append(error))
    tab.on("dialog", lambda dialog: (mishaps.append(dialog), dialog.dismiss()))
    tab.on("request", lambda request: re.match(local, request.url) or mishaps.append(request))
    return tab


@pytest.fixture
def page(tab):
    """Fails the test on a script error, an alert, or a request to another host."""
    tab.mishaps.clear()
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    tab.evaluate("sessionStorage.clear()")
    tab.goto("about:blank")
    assert tab.mishaps == []


@pytest.fixture
def birds(tmp_path):
    pd.DataFrame(BIRDS).to_csv(tmp_path / "birds.csv", sep=";", decimal=",", index=False)
    return tmp_path / "birds.csv"


def see(where, text):
    expect(where.get_by_text(text).filter(visible=True).first).to_be_visible()


def see_no(where, text):
    expect(where.get_by_text(text).filter(visible=True)).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).click()


def field(page, name):
    return page.get_by_label(name, exact=True)


def picker(page, name):
    return page.get_by_role("combobox", name=name)


def choose(page, file):
    page.set_input_files("[type=file]", file)


def rows(page):
    return page.locator(".rows tbody tr:visible")


def explained(page, headline=None):
    explanation = page.get_by_role("region", name="The explanation")
    expect(explanation).to_have_attribute("aria-busy", "false")
    expect(explanation.locator(".headline:visible")).to_have_text(headline or re.compile("."))
    return explanation


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def downloaded(page, name):
    with page.expect_download() as waiting:
        press(page, name)
    return waiting.value


def copied(page, title):
    snippet = page.locator("details").filter(has=page.get_by_text(title, exact=True))
    snippet.locator("summary").click()
    snippet.get_by_role("button", name="Copy").click()
    see(snippet, "Copied")
    return page.evaluate("navigator.clipboard.readText()")


def output(*command, folder=None, **variables):
    return subprocess.check_output(command, cwd=folder, env=ENVIRONMENT | variables, text=True)


class Held:
    """Keeps requests back until they are released."""

    def __init__(self, page, pattern):
        self.page, self.pattern, self.routes = page, re.compile(pattern), []
        page.route(self.pattern, lambda route: self.routes.append(route))

    def wait(self, count=1):
        wait_for(lambda: self.page.wait_for_timeout(1) or len(self.routes) >= count)

    def release(self):
        """The latest first."""
        while self.routes:
            self.routes.pop().continue_()
        self.page.unroute(self.pattern)
        self.page.wait_for_timeout(200)


def test_the_explanation_and_its_reasons_come_first_on_a_phone(page, site, demo):
    page.set_viewport_size(PHONE)
    page.goto(site.front)
    explanation = explained(page, "Adelie")
    for part in [
        explanation.get_by_text("Predicted species"),
        *explanation.locator(".reason").all(),
    ]:
        expect(part).to_be_in_viewport(ratio=1)
    picker(page, "Reasons toward").select_option("Gentoo")
    example = site.get("/models/penguins").json()["example"]
    [expected] = demo.explain(example, reasons=True, toward="Gentoo")
    lines = [f"{r.text}{100 * r.effect:+.1f}" for r in expected.reasons.items]
    lines = [line.replace("-", "\N{MINUS SIGN}") for line in lines]
    expect(explanation.locator(".reason:visible")).to_have_text(lines)
    assert fits(page)


def test_an_instance_outlasts_a_reload_and_back_and_reaches_no_log(page, site):
    page.goto(site.front)
    field(page, "island").select_option("Biscoe")
    for name, value in (GENTOO | {"body_mass_g": 98765.4321}).items():
        field(page, name).fill(str(value))
    explained(page, "Gentoo")
    expect(field(page, "body_mass_g")).to_have_accessible_description(re.compile("outside"))
    see(page.locator(".field", has_text="body_mass_g"), "outside")
    page.reload()
    explained(page, "Gentoo")
    picker(page, "Model").select_option("aged")
    see(page, "Predicted y")
    page.go_back()
    explained(page, "Gentoo")
    expect(field(page, "body_mass_g")).to_have_value("98765.4321")
    logs = site.log() + site.proxy_log.read_text()
    assert ("/explain" in logs, "98765.4321" in logs, "Biscoe" in logs) == (True, False, False)


def test_an_own_selection_gets_its_own_verdict_and_outlasts_a_wrong_value(page, site):
    page.goto(site.front)
    explained(page)
    ticked = page.get_by_role("checkbox", checked=True)
    first, *others = [box.get_attribute("aria-label") for box in ticked.all()]
    field(page, "body_mass_g").fill("heavy")
    see(page.locator(".field", has_text="body_mass_g"), "'heavy' is not a number")
    field(page, first).press("Space")
    field(page, "body_mass_g").fill("3700")
    explained(page)
    assert [box.get_attribute("aria-label") for box in ticked.all()] == others
    for name in others:
        field(page, name).uncheck()
    see(page, "Your selection is not enough")
    for box in page.get_by_role("checkbox").all():
        box.check()
    see(page, "Your selection accounts for the prediction.")
    press(page, "Back to the model's selection")
    expect(ticked).to_have_count(1 + len(others))


def test_an_old_explanation_fades_and_a_late_one_is_dropped(page, site):
    page.goto(site.front)
    explanation = explained(page, "Adelie")
    selected = page.get_by_role("checkbox", checked=True).count()
    held = Held(page, "/explain$")
    field(page, "body_mass_g").fill("3701")
    held.wait()
    see(explanation, "Explaining…")
    expect(explanation.locator(".fades").first).to_have_css("opacity", "0.25")
    page.get_by_role("checkbox", checked=True).first.click()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(selected - 1)
    field(page, "island").select_option("Biscoe")
    for name, value in GENTOO.items():
        field(page, name).fill(str(value))
    wait_for(lambda: held.wait() or "5400" in held.routes[-1].request.post_data)
    held.release()
    explained(page, "Gentoo")
    expect(explanation.locator(".fades").first).to_have_css("opacity", "1")


def test_a_failure_is_put_in_plain_words_and_can_be_tried_again(page, site):
    failures = [lambda route: route.fulfill(status=503, body="<html>"), lambda route: route.abort()]
    page.route("**/explain", lambda route: failures.pop()(route), times=2)
    page.goto(site.front)
    see(page, "The service did not respond.")
    press(page, "Try again")
    see(page, "The service is busy")
    press(page, "Try again")
    explained(page, "Adelie")

    page.route(re.compile(r"/models/aged\?"), lambda route: route.abort(), times=1)
    picker(page, "Model").select_option("aged")
    see(page, "The service did not respond.")
    see_no(page, "Adelie")
    press(page, "Try again")
    see(page, "Predicted y")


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


def test_versions_have_their_own_verdicts_and_reports(page, site):
    page.goto(site.front + "#model=aged")
    see(explained(page).get_by_role("alert"), "Do not rely on this")
    see(page, "The audit's words on weak_model.")
    picker(page, "Version").select_option("1")
    see(page, "trained before there were reasons")
    see(page, "but the audit raised concerns")
    see_no(page, "Do not rely on this")
    for _ in range(2):
        press(page, "Model report")
        expect(page.frame_locator("iframe").get_by_role("heading").first).to_be_visible()
        press(page, "One instance")
    page.go_back()
    page.reload()
    download = downloaded(page, "Download")
    assert download.suggested_filename == "aged-1-report.html"
    assert download.path().read_bytes() == site.get("/models/aged/report?version=1").content
    images = page.frames[-1].evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert set(images) == {True}


def test_an_image_gets_signed_patches_and_passes_nothing_on(page, site, tmp_path):
    rng = np.random.default_rng(0)
    for colour in ("red", "blue"):
        spotted(colour, rng)[0].save(tmp_path / f"it's {colour}.png")
    (tmp_path / "large.png").write_bytes(bytes(2**20))
    (tmp_path / "broken.png").write_text("no image")
    page.goto(site.front + "#model=spots")
    see(page, "A placeholder")
    expect(page.locator(".headline")).to_have_count(0)

    choose(page, tmp_path / "it's red.png")
    explained(page, "red")
    [expected] = Explainer.load(FIXTURES / "format-2/image").explain(
        {"image": tmp_path / "it's red.png"}, reasons=True
    )
    strongest = expected.reasons.items[0]
    patch = page.get_by_role("button", name=f"Patch {strongest.feature}", pressed=True)
    see(page.locator(".patches"), f"+{100 * strongest.effect:.1f}")
    box, image = patch.bounding_box(), page.get_by_alt_text("it's red.png").bounding_box()
    corner = [(box[axis] - image[axis]) * 64 / image["width"] for axis in "xy"]
    assert corner == pytest.approx(expected.boxes[strongest.feature][:2], abs=0.5)
    colour = patch.evaluate("patch => getComputedStyle(patch).boxShadow")
    picker(page, "Reasons toward").select_option("blue")
    see(page.locator(".patches"), f"\N{MINUS SIGN}{100 * strongest.effect:.1f}")
    expect(patch).not_to_have_css("box-shadow", colour)
    reply = json.loads(output("sh", "-c", copied(page, "curl"), folder=tmp_path))
    assert reply["explanations"][0]["selected_features"] == expected.selected_features

    patch.click()
    see(page, "Your selection")
    choose(page, tmp_path / "large.png")
    see(page, "This image is too large for the service, which takes up to 0.75 MB.")
    choose(page, tmp_path / "broken.png")
    see(page, "the service cannot read")
    held = Held(page, "/explain$")
    choose(page, tmp_path / "it's blue.png")
    held.wait()
    expect(page.locator(".headline, .patches, [role=alert]")).to_have_count(0)
    held.release()
    explained(page, "blue")
    see_no(page, "Your selection")


def test_many_classes_and_features_and_odd_names_fit_a_phone(page, site, tmp_path):
    page.set_viewport_size(PHONE)
    page.goto(site.front + "#model=wide")
    explanation = explained(page, HOSTILE)
    see(explanation, "26 others")
    press(page, "4 smaller reasons")
    expect(explanation.locator(".reason:visible")).to_have_count(12)
    expect(page.locator(".field:visible")).to_have_count(12)
    field(page, "opened").fill("5 March 2024")
    picker(page, "Reasons toward").select_option(LONG)
    see(explanation, "opened is Tue 5 Mar 2024")
    assert fits(page)

    reply = json.loads(output("sh", "-c", copied(page, "curl")))
    assert {HOSTILE, AWKWARD} < set(reply["explanations"][0]["selected_features"])
    assert f"toward='{LONG}'" in output(sys.executable, "-c", copied(page, "Python"))
    awkward = page.locator(".field", has_text="it's $(a)")
    awkward.get_by_role("textbox").fill("none at all")
    see(awkward, "is not a number")
    field(page, "Find a feature").fill("filler 299")
    see(page.locator(".fields"), "filler 299")

    example = site.get("/models/wide").json()["example"]
    pd.DataFrame([{"id": HOSTILE} | example] * 3).to_csv(tmp_path / "wide.csv", index=False)
    press(page, "A whole file")
    choose(page, tmp_path / "wide.csv")
    expect(rows(page).locator(".id0")).to_have_text([HOSTILE] * 3)
    assert fits(page)


def test_the_page_follows_a_models_wording(page, site, tmp_path):
    example = site.get("/models/worded").json()["example"]
    reply = site.explain(example, model="worded", reasons=True).json()
    withheld = reply["explanations"][0]["reasons"]["withheld"]
    page.goto(site.front + "#model=worded")
    explanation = explained(page)
    expect(field(page, "Floor area")).to_be_visible()
    see(explanation.locator(".reason", has_text="History"), "since")
    see(explanation.locator(".sum", has_text="not shown"), f"{abs(withheld):.0f}")
    see_no(explanation, "member")

    pd.DataFrame([example]).to_csv(tmp_path / "one.csv", index=False)
    press(page, "A whole file")
    choose(page, tmp_path / "one.csv")
    see(rows(page), "History")
    see(page.locator(".importance"), "Floor area")
    see_no(page, "member")


def test_try_it_out_succeeds_unedited(page, site):
    page.goto(site.front + "docs#/Explaining/explain")
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")


def test_with_no_proxy_the_key_lasts_for_the_tab_and_opens_everything(page, birds):
    with serving(INVASE_API_KEY="s3cret") as server:
        page.goto(server.url)
        page.get_by_label("needs its key").fill("wrong")
        page.keyboard.press("Enter")
        see(page, "That key was rejected.")
        page.get_by_label("needs its key").fill("s3cret")
        page.keyboard.press("Enter")
        explained(page)
        page.reload()
        explained(page, "Adelie")
        command = copied(page, "curl")
        assert "s3cret" not in command + page.url
        assert "Adelie" in output("sh", "-c", command, INVASE_API_KEY="s3cret")

        press(page, "A whole file")
        choose(page, birds)
        with (
            downloaded(page, "Download the sheet as csv")
            .path()
            .open(encoding="utf-8-sig", newline="") as file
        ):
            assert [row["ring"] for row in csv.DictReader(file)] == [b["ring"] for b in BIRDS]
        press(page, "Model report")
        see(page.frame_locator("iframe"), "species")
        report = server.get("/models/penguins/report", headers={"Authorization": "Bearer s3cret"})
        assert downloaded(page, "Download").path().read_bytes() == report.content
        press(page, "API docs")
        expect(page.get_by_role("button", name="Authorize")).to_be_visible()


def test_a_text_is_highlighted_by_its_effects_and_stays_text(page, text_folder, tmp_path):
    typed = "👨\u200d👩\u200d👧 <img src=x onerror=alert(1)>\nthe soup was not good"
    with serving(text_folder / "models") as server:
        page.goto(server.url)
        page.locator("textarea").fill(typed)
        words = page.locator(".passage .selected")
        expect(words.filter(has_text=re.compile("^(not|good)$"))).to_have_count(2)
        explained(page, "sad")
        assert page.locator(".passage").text_content() == typed
        negation = page.get_by_role("button", name=re.compile("^not, "))
        expect(negation).to_have_class("selected raises")
        negation.click()
        see(page, "Without “not”: happy")

        pd.DataFrame({"id": ["a", "b"], "review": ["a lovely day", ""]}).to_csv(
            tmp_path / "texts.csv", index=False
        )
        press(page, "A whole file")
        choose(page, tmp_path / "texts.csv")
        see(rows(page).last, "The text has no words")
        see(rows(page).first, "“lovely”")
        rows(page).first.click()
        expect(page.locator("textarea")).to_have_value("a lovely day")
        explained(page, "happy")
