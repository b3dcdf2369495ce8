"""Text, from a table to HTTP, on an encoder with random vectors."""

import json
import pickle
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from invase_service import Client, Explainer, InvalidInput, InvaseError, plots
from invase_service.cli import main
from invase_training import train
from tests.reviews import BAD, GOOD, reviews
from tests.support import run, serving

FRESH = reviews(100, seed=1)
AWKWARD = "👨\u200d👩\u200d👧 cafe\u0301\r\n𝒜 不好 <b>the</b> soup was NOT\n\nGood, we had tea"  # noqa: RUF001


@pytest.fixture(scope="module")
def model(text_folder):
    return Explainer.load(text_folder / "models/reviews")


@pytest.fixture(scope="module")
def served(text_folder):
    with serving(text_folder / "models") as server:
        yield server


def explain(model, *texts, **options):
    return model.explain([{"review": text} for text in texts], **options)


def selected_words(text, explanation):
    return [text[start:end] for start, end in sorted(explanation.spans.values())]


def codes(explanation):
    return [warning.code for warning in explanation.warnings]


def test_the_verdict_is_selected_whole_and_little_else(model):
    explanations = explain(model, *FRESH.review)
    selections = list(map(selected_words, FRESH.review, explanations))
    assert [explanation.masked_prediction.label for explanation in explanations] == list(FRESH.mood)
    assert all(v in " ".join(words) for v, words in zip(FRESH.verdict, selections, strict=True))
    assert np.mean(list(map(len, selections))) < 2.5


def test_a_negation_that_training_never_met_stays_with_its_word(model):
    text = "the soup wasn\u2019t very lovely"
    [explanation], [tight] = (explain(model, text, reasons=True, max_features=n) for n in (None, 1))
    assert " ".join(selected_words(text, explanation)).endswith("wasn\u2019t very lovely")
    assert "lovely" not in selected_words(text, tight)


def test_the_evaluator_finds_the_label_in_the_selections_and_not_in_other_words(model):
    metrics = model.metrics
    assert metrics["evaluated"]["accuracy"] > 0.95
    assert max(metrics["random"]["accuracy"], metrics["fixed"]["accuracy"]) < 0.75
    assert {"not", *GOOD, *BAD} <= metrics["selection_rates"].keys()
    assert metrics["findings"] == []


@settings(max_examples=25)
@given(
    st.lists(
        st.from_regex(r"[a-zé\u0430-\u044f]{1,90}|[好👎]|not|awful", fullmatch=True),
        min_size=4,
        max_size=4,
    )
)
def test_replacing_hidden_words_leaves_the_masked_prediction_exactly_as_it_was(model, others):
    texts = ["the soup not lovely and tea", "{} {} not {} and {}".format(*others)]
    first, second = (model.predict({"review": t}, keep=["w2", "w4"])[0] for t in texts)
    assert first == second


def test_the_masked_prediction_is_that_from_the_selected_words(model):
    for text, explanation in zip(
        FRESH.review[:10], explain(model, *FRESH.review[:10]), strict=True
    ):
        [kept] = model.predict({"review": text}, keep=explanation.selected_features)
        assert kept.probabilities == pytest.approx(
            explanation.masked_prediction.probabilities, abs=1e-6
        )


def test_spans_count_code_points_and_reasons_name_the_phrase(model):
    [explanation] = explain(model, AWKWARD, reasons=True)
    reasons = explanation.reasons
    assert explanation.full_prediction.label == reasons.toward == "sad"
    assert explanation.spans["w8"] == [AWKWARD.index("NOT"), AWKWARD.index("NOT") + 3]
    assert all(
        AWKWARD[slice(*explanation.spans[item.feature])] == item.value for item in reasons.items
    )
    assert "NOT Good" in {item.value: item.text for item in reasons.items}["Good"]
    assert list(explanation.selection_probabilities) == [f"w{place}" for place in range(13)]


def test_reasons_are_signed_add_up_and_agree_with_the_prediction(model):
    mixed = [f"{a} {b}" for a, b in zip(FRESH.review[:40], FRESH.review[40:], strict=False)]
    explanations = explain(model, *mixed, reasons=True, toward="happy")
    for explanation in explanations:
        masked, full = explanation.masked_prediction, explanation.full_prediction
        reached = explanation.reasons.base + sum(item.effect for item in explanation.reasons.items)
        assert reached == pytest.approx(masked.probabilities["happy"], abs=1e-4)
        assert reached + explanation.reasons.rest == pytest.approx(
            full.probabilities["happy"], abs=1e-4
        )
        assert (masked.label, abs(explanation.reasons.rest) <= 0.05) == (full.label, True)
    assert any("extended" in codes(explanation) for explanation in explanations)
    lovely, awful = explain(model, "a lovely day", "an awful day", reasons=True, toward="happy")
    assert lovely.reasons.items[0].effect > 0.2 > -0.2 > awful.reasons.items[0].effect


def test_an_explanation_does_not_depend_on_the_other_texts_in_its_batch(model):
    texts = ["", "not bad", " ".join(FRESH.review[:9]), AWKWARD]
    for text, together in zip(texts, explain(model, *texts, reasons=True), strict=True):
        [alone] = explain(model, text, reasons=True)
        assert alone.selection_probabilities == together.selection_probabilities
        assert (alone.spans, alone.warnings) == (together.spans, together.warnings)
        assert alone.reasons.rest == pytest.approx(together.reasons.rest, abs=1e-6)
    assert explain(model, reasons=True) == model.predict([], keep=["w3"]) == []


def test_a_budget_and_a_threshold_change_the_size(model):
    text = " ".join(FRESH.review[:6])
    for most in (0, 1, 3):
        [explanation] = explain(model, text, max_features=most, reasons=True, threshold=0.01)
        assert min(most, 1) <= len(explanation.spans) <= most
    sizes = [len(explain(model, text, threshold=t)[0].spans) for t in (0, 0.9, 1)]
    assert sizes[0] > sizes[1] > sizes[2] == 0


def test_a_supplied_prediction_is_aimed_at_but_does_not_drag_in_every_word(model):
    text = "lovely soup " + "and then tea " * 10 + "but awful bread"
    happy, sad = explain(
        model,
        text,
        text,
        reasons=True,
        predictions=[{"happy": p, "sad": 1 - p} for p in (0.9, 0.1)],
    )
    assert ("lovely" in selected_words(text, happy), "awful" in selected_words(text, sad)) == (
        True,
        True,
    )
    [beyond] = explain(
        model,
        "we had tea and it was a lovely day",
        reasons=True,
        predictions=[{"happy": 0, "sad": 1}],
    )
    assert len(beyond.spans) < 9
    assert "label_differs" in codes(beyond)


@pytest.mark.parametrize("text", ["", " ?!\n", None])
def test_a_text_without_words_gets_the_base_and_a_warning(model, text):
    [explanation] = explain(model, text, reasons=True, contributions=True)
    assert (explanation.spans, explanation.selection_probabilities, explanation.reasons.items) == (
        {},
        {},
        [],
    )
    assert max(explanation.full_prediction.probabilities.values()) == pytest.approx(
        explanation.reasons.base
    )
    assert "empty_text" in codes(explanation)


def test_a_long_text_says_how_much_was_read(model):
    fits, cut = explain(model, "tea " * 999 + "awful", "tea " * 1000 + "awful")
    assert ("truncated" in codes(fits), "w999" in fits.spans) == (False, True)
    assert "first 1,000 words were read, which are the first 3,999 of the text's 4,005" in (
        cut.warnings[0].message
    )
    assert "truncated" in codes(model.predict({"review": "tea " * 1001})[0])


def test_what_a_text_model_cannot_do_is_rejected_with_the_reason(model):
    with pytest.raises(InvalidInput, match="/instances/1/review: a list is not text"):
        explain(model, "good", ["good"])
    with pytest.raises(InvalidInput, match="Features are named by position"):
        model.predict({"review": "good"}, keep=["good"])
    with pytest.raises(InvaseError, match="Only a model of tables can be audited"):
        model.audit(FRESH)
    with pytest.raises(InvaseError, match="Texts share no features"):
        plots.frequency(explain(model, "good", "a bad day", reasons=True))


def test_a_notebook_shows_the_words_and_a_pickle_answers_alike(model):
    [explanation] = explain(model, "not good <i>", reasons=True)
    assert "All other words" in explanation._repr_html_()
    assert explain(pickle.loads(pickle.dumps(model)), "not good <i>", reasons=True) == [explanation]


def test_every_route_carries_text(model, served):
    texts = [AWKWARD, "lovely"]
    instances, expected = [{"review": t} for t in texts], explain(model, *texts, reasons=True)
    with Client(served.url) as client:
        assert client.explain(instances, reasons=True) == expected
        assert client.predict(instances, keep=["w0"]) == model.predict(instances, keep=["w0"])
    by_v1 = served.post("/v1/models/reviews:explain", json={"instances": instances})
    table = pd.DataFrame(instances).assign(id=[1, 2]).to_csv(index=False).encode()
    by_csv = served.post("/models/reviews/explain-csv", content=table)
    for response in (by_v1, by_csv):
        spans = [explanation["spans"] for explanation in response.json()["explanations"]]
        assert spans == [explanation.spans for explanation in explain(model, *texts)]

    tensor = {"name": "review", "datatype": "BYTES", "shape": [2], "data": texts}
    response = served.post("/v2/models/reviews/infer", json={"inputs": [tensor]}).json()
    [spans] = [output for output in response["outputs"] if output["name"] == "spans"]
    assert np.reshape(spans["data"], spans["shape"])[1, :2].tolist() == [[0, 6], [-1, -1]]
    assert served.get("/models/reviews").json()["input"] == "text"
    # Batches of different widths are counted together, and no word becomes a label.
    served.explain({"review": "lovely"})
    assert served.metric('invase_selection_size_rows_total{le="+Inf"') == 9
    assert "lovely" not in served.get("/metrics").text


def test_serving_needs_no_torch_and_no_hub(text_folder):
    script = (
        "import sys; from invase_service import Explainer; "
        "Explainer.load(sys.argv[1]).explain({'review': 'good'}, reasons=True); "
        "print(sorted({'torch', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert run(sys.executable, "-c", script, text_folder / "models/reviews").stdout == "[]\n"


def test_a_file_is_explained_in_parts_and_its_text_stays_text(text_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("invase_service.modalities.text.modality.TextModality.part_rows", 2)
    texts = ["=1+1 not good", 'lovely,\n"really"', "", "0012", "the soup was awful " * 3]
    pd.DataFrame({"id": range(5), "review": texts}).to_csv(tmp_path / "in.csv", index=False)
    command = ["explain", str(text_folder / "models/reviews"), str(tmp_path / "in.csv"), "--out"]
    main([*command, str(tmp_path / "out.jsonl")])
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert (len(lines), lines[1]["spans"]["w0"]) == (5, [0, 6])
    main([*command, str(tmp_path / "out.parquet")])
    assert list(pd.read_parquet(tmp_path / "out.parquet").spans.map(json.loads)) == [
        line["spans"] for line in lines
    ]
    main([*command, str(tmp_path / "out.xlsx"), "--reasons", "2"])
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    sheet = {name.value: [row[at] for row in rows] for at, name in enumerate(header)}
    assert [cell.value or "" for cell in sheet["review"]] == texts
    assert sheet["review"][0].data_type == "s"
    assert "not good”" in sheet["reason_1"][0].value
    assert "no words" in sheet["warnings"][2].value


def test_the_report_highlights_common_phrases_and_holds_no_text(text_folder, capsys):
    page = (text_folder / "models/reviews/1/report.html").read_text()
    happy = page.split("probability of “happy”")[1].split("</ul>")[0]
    assert '<mark class="raises"' in happy.split(">lovely</mark>")[0].rsplit("<li>", 1)[1]
    assert ">not</mark> <mark" in happy
    assert not any(text in page for text in pd.read_csv(text_folder / "reviews.csv").review)
    main(["inspect", str(text_folder / "models/reviews")])
    assert "words per text" in capsys.readouterr().out


def test_the_example_is_a_sentence_with_telling_words(text_folder):
    model = Explainer.load(text_folder / "models/reviews")
    start, words = model.example["review"].rstrip(".").split(" such as ")
    assert start == "Try a text of your own, with words"
    [explanation] = model.explain(model.example, reasons=True)
    assert any(word in explanation.reasons.items[0].text for word in words.split(" or "))


def quickly(text_folder, frame, out, **options):
    options = {"text": "review", "backbone": text_folder / "encoder", "effort": 0.2} | options
    return train(frame, out=out, **options)


def test_a_number_is_explained_in_its_own_units(text_folder, tmp_path):
    frame = reviews(600).assign(weight=[1, 2] * 300)
    frame.loc[:5, "review"] = None
    model = quickly(text_folder, frame, tmp_path, target="stars", weight="weight")
    [explanation] = explain(model, "the soup was lovely and we had tea", reasons=True)
    assert model.metrics["full"]["r2"] > 0.7
    assert model.metrics["features_per_row"] < 5
    assert (explanation.reasons.items[0].value, explanation.reasons.items[0].effect > 0.7) == (
        "lovely",
        True,
    )
    assert explanation.full_prediction.interval[0] < 4.5 < explanation.full_prediction.interval[1]


def test_the_user_model_is_explained_and_not_the_labels_and_a_rerun_is_the_same(
    text_folder, tmp_path
):
    frame = reviews(200)
    frame["score"] = np.where(frame.review.str.contains("soup"), 0.9, 0.1)
    frame["mood"] = (frame.mood == "happy").astype(int)
    for name in "ab":
        model = quickly(text_folder, frame, tmp_path / name, predictions="score", target="mood")
    [explanation] = explain(model, "we had lovely soup for lunch", reasons=True)
    assert explanation.reasons.items[0].value == "soup"
    assert model.metrics["explained"]["truth"]["accuracy"] < 0.7 < model.metrics["full"]["accuracy"]
    first, second = ((tmp_path / name / "1/manifest.json").read_bytes() for name in "ab")
    assert first == second


def test_texts_that_share_no_word_and_tell_nothing_give_a_weak_model(text_folder, tmp_path):
    frame = pd.DataFrame({"review": [f"{n}" for n in range(60)], "mood": [*"abc"] * 20})
    model = quickly(text_folder, frame, tmp_path, target="mood", effort=0.05)
    assert "weak_model" in codes(explain(model, "7 more")[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "reveiw"}, "--text: there is no column 'reveiw'. Did you mean 'review'"),
        ({"text": "mood"}, "already named by another option"),
        ({"text": "blank"}, "Too few rows with words in 'blank'"),
        ({"text": "lists"}, "Column 'lists', row 1: a list is not text"),
        ({"model": "theirs.onnx"}, "give its outputs with --predictions"),
        ({"method": "joint"}, "staged only"),
        ({"numeric": ["stars"]}, "Leave out --categorical, --numeric"),
        ({"test": FRESH[["mood"]]}, "the test table has no column 'review'"),
        ({"backbone": "."}, "no text encoder could be loaded"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(text_folder, tmp_path, options, message):
    frame = FRESH.assign(blank="-", lists=FRESH.review.str.split())
    with pytest.raises(InvaseError, match=message):
        quickly(text_folder, frame, tmp_path / "out", target="mood", **options)
    assert not (tmp_path / "out").exists()
