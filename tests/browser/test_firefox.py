"""One pass through each of the explorer's views in Firefox.

Playwright needs a build of its own, or commands that Firefox ESR lacks, so these use Selenium.
"""

import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select

from tests.browser.pages import BIRDS, GENTOO, skip_without
from tests.support import spotted, wait_for

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
DRIVER = shutil.which("geckodriver")


class Firefox(webdriver.Firefox):
    def open(self, address):
        self.get("about:blank")
        self.get(address)

    def find(self, selector):
        return self.find_element("css selector", selector)

    def labelled(self, text):
        label = f"//label[normalize-space()='{text}']/@for"
        return self.find_element("xpath", f"//*[@aria-label='{text}' or @id={label}]")

    def press(self, text):
        self.find_element("xpath", f"//*[self::button or self::a][contains(., '{text}')]").click()

    def pick(self, label, text):
        picker = self.find_element("xpath", f"//label[span='{label}']/select")
        Select(picker).select_by_visible_text(text)

    def see(self, text, selector="body"):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        wait_for(lambda: text in self.execute_script(script, selector), 20)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    skip_without(firefox=FIREFOX, geckodriver=DRIVER)
    options, downloads = webdriver.FirefoxOptions(), tmp_path_factory.mktemp("downloads")
    options.binary_location = FIREFOX
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    with Firefox(options, webdriver.FirefoxService(DRIVER)) as firefox:
        firefox.downloads = downloads
        firefox.implicitly_wait(20)
        firefox.set_window_size(1366, 800)
        yield firefox


def test_an_instance_is_edited_tried_and_changed_to_reach_a_goal(firefox, site):
    firefox.open(site.front)
    firefox.see("Adelie", ".headline")
    Select(firefox.labelled("island")).select_by_visible_text("Biscoe")
    for name, value in GENTOO.items():
        firefox.labelled(name).send_keys(Keys.CONTROL, "a")
        firefox.labelled(name).send_keys(str(value))
    firefox.see("Gentoo", ".headline")
    firefox.pick("Attribution", "SHAP values (estimated)")
    firefox.see("body_mass_g is 5400", ".waterfall")
    firefox.labelled("Use sex").send_keys(Keys.SPACE)
    firefox.see("Your selection", ".outcome")
    firefox.press("Back to the model")
    assert firefox.switch_to.active_element == firefox.find(".editor")
    firefox.pick("Goal", "Adelie")
    firefox.press("Apply")
    firefox.see("Adelie", ".headline")
    firefox.back()
    firefox.see("Gentoo", ".headline")


def test_a_file_is_explained_downloaded_and_outlasts_a_reload(firefox, site, birds):
    firefox.open(site.front + "#view=file")
    firefox.find("[type=file]").send_keys(str(birds))
    firefox.find(".segments button").click()
    firefox.see("in this segment")
    firefox.press("as csv")
    sheet = firefox.downloads / "birds-explained.csv"
    wait_for(lambda: sheet.exists() and sheet.stat().st_size, 20)
    assert pd.read_csv(sheet).ring.tolist() == [bird["ring"] for bird in BIRDS]
    firefox.refresh()
    firefox.find(".rows tbody button").click()
    firefox.see("of birds.csv")


def test_a_text_an_image_and_a_report_are_shown(firefox, site, tmp_path):
    firefox.open(site.front + "#model=text")
    firefox.find("textarea").send_keys("the soup was not good")
    firefox.see("“not” in “not good”", ".instance:not(.stale) .waterfall")
    firefox.press("not")
    firefox.see("Without “not”: happy")

    spotted("red", np.random.default_rng(0))[0].save(tmp_path / "red.png")
    firefox.pick("Model", "spots")
    firefox.find("[type=file]").send_keys(str(tmp_path / "red.png"))
    firefox.see("red", ".headline")
    assert firefox.find(".patches").rect == firefox.find(".image img").rect

    firefox.press("Model report")
    firefox.switch_to.frame(firefox.find("iframe"))
    firefox.see("patches")
    firefox.switch_to.default_content()
