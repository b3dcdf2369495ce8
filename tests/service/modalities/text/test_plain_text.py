"""Text reads the same however it was typed or exported."""

import html
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from invase_service import Explainer
from invase_service.bundle.folder import read_bundle
from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.loading import open_networks
from invase_service.modalities.text.plain_text import PlainText
from invase_service.modalities.text.words import Text

OLD_BUNDLE = Path(__file__).parents[3] / "fixtures/format-2/text/1"
PLAIN = "café isn't good 👍 ❤"
VARIANTS = [
    html.escape(PLAIN),
    html.escape(html.escape(html.escape(PLAIN))),
    json.dumps(PLAIN),
    json.dumps(json.dumps(PLAIN)),
    str(PLAIN.encode())[1:],
    PLAIN.encode().decode("latin-1"),
    "cafÃ© isnâ€™t good 👍 ❤",
    "caf&eacute;&nbsp;isn&amp;#39;t&#32good &#55357;&#56397; &#x2764;",
    "<P class='a>b'>café<br>isn't <b>go</b>od<!-- bad --></P><style>p {}</style>👍 ❤",
    "<review>café&lt;br /&gt;isn&#146;t <a href=&quot;/bad&quot;>good</a> 👍 ❤</review>",
    "café\\r\\nisn\\'t_x000D_\ngood\\t👍 ❤",
    "“cafe\u0301” isn\u2019t good 👍\ufe0f ❤\ufe0f",
    "\ufeffca\xadfé isn\u200b'\u200dt g\u2060o\u200cod\u200e 👍 ❤",
    "café\u3000\uff49\uff53\uff4e\uff07\uff54 good 👍 ❤",
    *(PLAIN.replace("'", mark) for mark in ["`", "\xb4", "\u2018", "\u02bc", "''"]),
]


@pytest.fixture(scope="module")
def model():
    return Explainer.load(OLD_BUNDLE)


@pytest.mark.parametrize("variant", VARIANTS, ids=ascii)
def test_a_variant_gets_the_plain_prediction(model, variant):
    plain, varied = (model.explain({"review": text})[0] for text in (PLAIN, variant))
    assert varied.full_prediction == plain.full_prediction
    assert varied.selection_probabilities == plain.selection_probabilities


@pytest.mark.parametrize(
    "text",
    [
        "a < b and c > d, a<b and c>d, x<y",
        "I <3 it >_< <sigh> <not good> <ann@example.com>",
        "AT&T, R&D; fish&chips; ?a=1&copy=2 &notit;",
        "C:\\new\\table and/or good\\bad",
        "„Spaß“ “IRMÃ” SÃO âme «\xa0haï\xa0»",
        "<!-- never closed, <style> neither",
        "می\u200cشود 👨\u200d👩\u200d👧",
    ],
    ids=ascii,
)
def test_what_only_resembles_markup_stays(text):
    assert PlainText(text).text == text


def test_an_escape_beside_a_lookalike_is_still_undone():
    assert PlainText("Q:\\nFish&amp;chips;").text == "Q: Fish&chips;"


def test_spans_point_into_the_text_as_sent_and_reasons_are_readable():
    text = Text.of("<p>It isn&amp;#39;t\\n<b>go</b>od</p>caf&eacute;<i></i> $<b>5</b>")
    sent = [text.content[start:end] for start, end in text.spans]
    assert sent == ["It", "isn&amp;#39;t", "go</b>od", "caf&eacute;", "$", "5"]
    assert text.phrase(1, 4) == "isn't good café $"
    assert text.phrase(4, 5) == "$5"


@given(st.lists(st.sampled_from([*"aé' <&\\\u200b👍", "<b>", "<br>", "&#39;", "&eacute;", "\\n"])))
def test_each_span_holds_exactly_its_word(parts):
    text = Text.of("".join(parts))
    bounds = [bound for span in text.spans for bound in span]
    assert bounds == sorted(bounds)
    assert [PlainText(text.content[slice(*span)]).text for span in text.spans] == text.words


@pytest.mark.parametrize(
    ("layout", "words"), [({}, ["so", "br", "good"]), ({"plain_text": True}, ["so", "good"])]
)
def test_an_older_model_that_learnt_markup_still_gets_it(layout, words):
    bundle = read_bundle(OLD_BUNDLE)
    vocabulary = json.loads(bundle.files["vocabulary.json"])
    vocabulary["words"][0] = "br"
    files = bundle.files | {"vocabulary.json": json.dumps(vocabulary).encode()}
    changed = {"input": bundle.manifest.input.model_copy(update={"layout": layout})}
    modality = open_networks(bundle.manifest.model_copy(update=changed), files)
    assert modality.encode(Batch([["so<br>good"]]), Warnings()).values[0].words == words
