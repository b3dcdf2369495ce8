"""What the browser tests do to a page, and the instances that they give it."""

import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import (
    ENVIRONMENT,
    random_penguins,
    wait_for,
)

PHONE, LAPTOP = {"width": 390, "height": 800}, {"width": 1366, "height": 650}
GENTOO = {"bill_length_mm": 48, "bill_depth_mm": 14, "flipper_length_mm": 220, "body_mass_g": 5400}
BIRDS = [{"ring": f"N{at}"} | row for at, row in enumerate(random_penguins(60))]
BIRDS[7]["island"] = "Anvers"


def skip_without(**programs):
    """CI installs them all, so there a missing one fails the test."""
    missing = [name for name, path in programs.items() if not path]
    if missing and "CI" not in os.environ:
        pytest.skip(f"no {' or '.join(missing)}")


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
