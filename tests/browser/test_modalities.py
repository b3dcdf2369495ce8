"""Images and texts in the explorer."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from invase_service import Explainer
from tests.browser.pages import (
    PHONE,
    Held,
    choose,
    copied,
    explained,
    output,
    picker,
    press,
    rows,
    see,
    see_no,
)
from tests.support import (
    FIXTURES,
    spotted,
)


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


def test_a_text_is_highlighted_by_its_effects_and_stays_text(page, site, tmp_path):
    typed = "👨\u200d👩\u200d👧 <img src=x onerror=alert(1)>\nthe soup was not good"
    page.goto(site.front + "#model=text")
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


def test_pressing_any_word_takes_out_that_word_alone(page, site):
    def summary(text):
        [full] = site.post(
            "/predict", json={"model": "text", "instances": [{"review": text}]}
        ).json()["predictions"]
        return f"{full['label']}, {full['probabilities'][full['label']]:.1%}"

    page.goto(site.front + "#model=text")
    page.locator("textarea").fill("👍 the soup was not good, the day lovely")
    with page.expect_request("**/predict") as sent:
        page.get_by_role("button", name=re.compile("^not")).click()
    [text] = sent.value.post_data_json["instances"][0].values()
    assert " ".join(text.split()) == "👍 the soup was good, the day lovely"
    for key in ("ArrowLeft", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", pressed=True)).to_have_text(["soup", "not"])
    see(page, f"Without 2 words: {summary('👍 the was good, the day lovely')}")
    assert "soup" not in (command := copied(page, "curl"))
    assert "/predict" in command
    press(page, "Put the words back")
    expect(page.get_by_role("button", pressed=True)).to_have_count(0)


def test_a_text_with_no_words_gets_no_label_or_verdict(page, site):
    page.set_viewport_size(PHONE)
    page.goto(site.front + "#model=text")
    box = page.locator("textarea").bounding_box()
    expect(page.locator("textarea")).to_have_value("")
    see(page, "There are no words to explain")
    for empty in ("", " ?! <br>"):
        page.locator("textarea").fill("lovely")
        explained(page, "happy")
        assert page.locator("textarea").bounding_box() == box
        page.locator(".passage button").click()
        see(page, "Without “lovely”: no words are left")
        page.locator("textarea").fill(empty)
        see(page, "There are no words to explain")
        expect(page.locator(".headline, .verdict, .outcome")).to_have_count(0)
