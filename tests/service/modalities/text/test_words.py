"""What a word is, and where it lies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invase_service.modalities.text.negations import Negations
from invase_service.modalities.text.vocabulary import FIRST_KNOWN
from invase_service.modalities.text.words import Text

FAMILY = "👨\u200d👩\u200d👧"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't go, it's 3.50!", ["Don't", "go", "it's", "3.50"]),
        ("one\r\ntwo\u2028well-made 'so'.Next", ["one", "two", "well", "made", "so", "Next"]),
        ("cafe\u0301 nai\u0308ve", ["cafe\u0301", "nai\u0308ve"]),
        (f"ok{FAMILY}👍🏽🇫🇷🇩🇪❤\ufe0fthen", ["ok", FAMILY, "👍🏽", "🇫🇷", "🇩🇪", "❤\ufe0f", "then"]),
        ("不好。とてもイイ", ["不", "好", "と", "て", "も", "イイ"]),
        ("यह अच्छा नहीं है।", ["यह", "अच्छा", "नहीं", "है"]),
        ("لَيْسَ جيداً، 좋지 않다", ["لَيْسَ", "جيداً", "좋지", "않다"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("$5 a\x00b \ud83d c", ["$", "5", "a", "b", "c"]),
        (" ...\n\t", []),
    ],
    ids=ascii,
)
def test_words_in_any_script(text, words):
    assert Text.of(text).words == words


@given(st.text())
def test_spans_are_in_order_and_lose_no_letter(text):
    spans = Text.of(text).spans
    bounds = [bound for span in spans for bound in span]
    assert bounds == sorted(bounds)
    covered = {place for start, end in spans for place in range(start, end)}
    assert all(place in covered for place, char in enumerate(text) if char.isalpha())


def test_a_sentence_quotes_only_selected_words_on_one_line():
    text = Text.of(f"It is not\n\ngood 不好 {'x' * 99}")
    selected = np.array([False, False, True, True, False, False, True])
    assert text.sentence(3, selected) == "“good” in “not good”"
    assert text.sentence(6, selected) == f"“{'x' * 40}…”"
    assert text.phrase(3, 5) == "good 不好"


def test_a_negation_binds_the_next_word_and_reaches_past_a_degree():
    words = "no no it isn't very good but very dear not".split()  # noqa: SIM905
    known = list(dict.fromkeys(words))
    codes = np.array([[FIRST_KNOWN + known.index(word)] for word in words])
    assert Negations(known).bound(codes).nonzero()[0].tolist() == [2, 4, 5]


def test_only_the_start_of_an_endless_word_is_read():
    text = Text.of("1." * 1_000_000)
    assert (text.spans, text.is_truncated) == ([(0, 499_999)], True)
