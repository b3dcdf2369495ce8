"""One row of a table in the explorer: its explanation, trials and counterfactuals."""

import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from invase_service import Explainer
from tests.browser.pages import (
    GENTOO,
    LAPTOP,
    PHONE,
    Held,
    choose,
    copied,
    explained,
    field,
    fits,
    output,
    picker,
    press,
    rows,
    see,
    see_no,
)
from tests.odd_models import AWKWARD, HOSTILE, LONG
from tests.support import (
    FIXTURES,
    wait_for,
)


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


def test_each_attribution_has_its_own_reasons_and_its_measured_error(page, site, demo):
    page.goto(site.front)
    details = site.get("/models/penguins").json()
    for name, title in [("shap", "SHAP values"), ("selection", "the selection")]:
        picker(page, "Attribution").select_option(label=f"{title} (estimated)")
        [expected] = demo.explain(details["example"], reasons=True, attribution=name)
        lines = [f"{r.text}{100 * abs(r.effect):.1f}" for r in expected.reasons.items]
        signless = "lines => lines.map(line => line.textContent.replace(/[+\u2212]/, ''))"
        assert explained(page).locator(".reason").evaluate_all(signless) == lines
        error = details["metrics"]["attributions"][name]["relative_error"]
        see(page, f"Shapley values by {error:.0%} of their size")

    picker(page, "Model").select_option("lightgbm")
    see(page, "Exact: the model's own library")
    expect(picker(page, "Attribution").locator(":checked")).to_have_text("SHAP values (exact)")
    picker(page, "Model").select_option("aged")
    see(page, "Predicted y")
    expect(picker(page, "Attribution")).to_have_count(0)


def test_a_counterfactual_spares_locked_features_and_applies_to_the_form(page, site, demo):
    [free] = demo.counterfactuals(demo.example, "Chinstrap")
    locked = free.options[0].changes[0].feature
    [found] = demo.counterfactuals(
        demo.example, "Chinstrap", constraints={locked: "fixed"}, count=3
    )
    page.goto(site.front)
    picker(page, "Goal").select_option("Chinstrap")
    see(page, free.options[0].changes[0].text)
    see(page, "Nothing is locked")
    page.get_by_text("Lock features").click()
    field(page, f"Lock {locked}").check()
    texts = [change.text for option in found.options for change in option.changes]
    expect(page.locator(".options ul li")).to_have_text(texts)

    field(page, f"Lock {locked}").uncheck()
    press(page, "Apply option 1")
    explained(page, "Chinstrap")
    expect(field(page, locked)).to_have_value(re.compile(f"{free.options[0].changes[0].to:g}"))
    see(page, "reaches the goal already")
    page.go_back()
    explained(page, "Adelie")


def test_a_number_has_a_goal_in_either_direction(page, site):
    page.goto(site.front + "#model=regression")
    headline = explained(page).locator(".headline")

    def predicted():
        explained(page)
        return float(headline.inner_text().replace(",", "").replace("\N{MINUS SIGN}", "-"))

    goal = round(predicted() - site.get("/models/regression").json()["target"]["scale"] / 2)
    page.get_by_label("The goal for").fill(str(goal))
    see(page, "reaches the goal already")
    picker(page, "Goal").select_option("at most")
    press(page, "Apply option 1")
    assert predicted() <= goal
    expect(field(page, "Lock since")).to_be_disabled()


def test_a_cutoff_is_marked_and_the_predicted_class_leads(page, site):
    details = site.get("/models/classification").json()
    model = Explainer.load(FIXTURES / "format-3/classification")
    sizes = np.linspace(*details["features"][0]["range"], 300).round(3).tolist()
    fulls = model.predict([details["example"] | {"size": size} for size in sizes])
    chances = np.array([full.probabilities["true"] for full in fulls])
    page.goto(site.front + "#model=classification")
    field(page, "size").fill(str(sizes[chances.argmin()]))
    see(explained(page, "false"), "the probability of true is under the cutoff of 40.0%")
    field(page, "size").fill(str(sizes[abs(chances - 0.45).argmin()]))
    first = explained(page, "true").locator(".classes li").first
    expect(first).to_have_text(re.compile(r"^true4\d\.\d%"))
    bar, mark = (first.locator(part).bounding_box() for part in (".meter", "i"))
    assert (mark["x"] - bar["x"]) / bar["width"] == pytest.approx(0.4, abs=0.01)
    see(page, f"against {details['metrics']['full']['guess_accuracy']:.0%} for always giving")


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_trial_shows_its_verdict_in_view_and_one_key_ends_it(page, site, screen):
    page.set_viewport_size(screen)
    page.goto(site.front + "#model=wide")
    explained(page)
    press(page, "Show all 300")
    box = field(page, "Use filler 150")
    box.press("Space")
    for text in ("From your 13 features alone", "Your selection accounts"):
        expect(page.get_by_text(text)).to_be_in_viewport(ratio=1)
    box.press("Escape")
    expect(box).not_to_be_checked()
    expect(box).to_be_focused()
    box.press("Space")
    press(page, "Back to the model's selection")
    expect(page.get_by_role("region", name="The instance")).to_be_focused()


def test_on_a_phone_a_name_and_its_value_each_have_a_whole_line(page, site):
    page.set_viewport_size(PHONE)
    page.goto(site.front)
    explained(page)
    lines = "names => names.map(name => Math.round(name.offsetHeight / 20))"
    assert set(page.locator(".field label").evaluate_all(lines)) == {1}
    assert field(page, "island").bounding_box()["width"] > 0.7 * PHONE["width"]
