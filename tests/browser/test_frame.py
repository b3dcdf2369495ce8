"""What surrounds the explorer's views: failures, versions, reports, the key and /docs."""

import csv
import re

from playwright.sync_api import expect

from tests.browser.pages import (
    BIRDS,
    choose,
    copied,
    downloaded,
    explained,
    output,
    picker,
    press,
    see,
    see_no,
)
from tests.support import (
    serving,
)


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


def test_versions_have_their_own_verdicts_and_reports(page, site):
    page.goto(site.front + "#model=aged")
    see(explained(page).get_by_role("alert"), "Do not rely on this")
    see(page, "Serious: The audit's words on weak_model.")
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


def test_try_it_out_succeeds_unedited(page, site):
    page.goto(site.front + "docs#/Explaining/explain")
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")


def test_with_no_proxy_the_key_lasts_for_the_tab_and_opens_everything(page, birds):
    with serving(INVASE_API_KEY="s3cret") as server:
        page.goto(f"{server.url}/#model=penguins&view=report")
        for key, outcome in [("wrong", "That key was rejected."), ("s3cret", "Print")]:
            expect(page.get_by_label("needs its key")).to_be_focused()
            page.keyboard.type(f"{key}\n")
            see(page, outcome)
        see(page.frame_locator("iframe"), "species")
        press(page, "One instance")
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
        report = server.get("/models/penguins/report", headers={"Authorization": "Bearer s3cret"})
        assert downloaded(page, "Download").path().read_bytes() == report.content
        press(page, "API docs")
        expect(page.get_by_role("button", name="Authorize")).to_be_visible()
