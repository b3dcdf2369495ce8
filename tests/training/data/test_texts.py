"""Which columns are read as text, and where a new spelling lands."""

import uuid
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from invase_service import InvaseError
from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table import ngrams
from invase_service.modalities.table.encoding import (
    FIRST_VALUE,
    MISSING,
    UNSEEN,
    TableEncoder,
    code_count,
)
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset
from tests.support import TITLES

ROWS = 300
rng = np.random.default_rng(0)
WORDS = ["".join(letters) for letters in product(["ba", "lo", "mir", "ten", "su", "ka"], repeat=3)]
NOTES = [" ".join(rng.choice(WORDS, 5)) for _ in range(ROWS)]


def feature_of(values, **options):
    frame = pd.DataFrame({"x": values, "other": rng.random(ROWS), "y": rng.random(ROWS)})
    features = build_dataset(Request(frame, "y", **options), Settings()).features
    return features[0] if features[0].name == "x" else None


def encode(feature, *values):
    warnings = Warnings()
    return TableEncoder([feature]).encode(Batch([values]), warnings).codes[:, 0], warnings


@pytest.fixture(scope="module")
def titles():
    return feature_of(np.resize(TITLES, ROWS))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.resize(TITLES, ROWS), "text"),
        (NOTES, "text"),
        (WORDS[:60] + WORDS[60:70] * 24, "text"),
        (["".join(map(chr, rng.integers(0x4E00, 0x4F00, 8))) for _ in range(ROWS)], "text"),
        (np.resize(TITLES[:10], ROWS), "category"),
        (np.resize(WORDS[:50], ROWS), "category"),
        ([f"Store {row % 50}" for row in range(ROWS)], "category"),
        ([f"Customer {row}" for row in range(ROWS)], None),
        ([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(ROWS)], None),
        ([f"{note.replace(' ', '.')}@example.com" for note in NOTES], None),
    ],
)
def test_words_are_text_but_closed_lists_codes_and_ids_are_not(values, kind):
    assert getattr(feature_of(values), "kind", None) == kind


def test_categorical_keeps_texts_as_categories():
    assert feature_of(np.resize(TITLES, ROWS), categorical=["x"]).kind == "category"


def test_a_new_spelling_takes_its_relatives_category_and_only_a_stranger_warns(titles):
    codes, warnings = encode(titles, "Senoir Nurse", "nurse, senior", "SENIOR NURSE", "Zookeeper")
    nurse = FIRST_VALUE + titles.categories.index("Senior Nurse")
    assert (codes % code_count(titles)).tolist() == [nurse, nurse, nurse, UNSEEN]
    assert {row: [w["code"] for w in found] for row, found in warnings.items()} == {
        3: ["unseen_category"]
    }


def test_rare_texts_are_not_in_the_manifest_and_a_new_one_does_not_warn():
    feature = feature_of(NOTES)
    assert not any(note in feature.model_dump_json() for note in NOTES)
    assert not encode(feature, feature.example, "Zookeeper")[1]


def test_pieces_fall_where_they_always_did():
    assert ngrams.buckets("Né-2").tolist() == [1471, 1572, 1720, 1840, 3317, 3653, 3836, 3985, 4031]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.integers() | st.text(st.characters()), min_size=1, max_size=4))
def test_any_text_has_one_code_whatever_comes_with_it(titles, values):
    codes = encode(titles, *values)[0].tolist()
    assert min(codes) >= 0
    assert codes == [encode(titles, value)[0][0] for value in values]


def test_only_the_start_of_a_long_text_is_read(titles):
    start = "night nurse " * ngrams.LONGEST
    assert len(set(encode(titles, start, start + "pilot " * 100_000)[0])) == 1


def test_typed_postcodes_are_numbers_but_other_spoilt_numbers_are_rejected():
    typed = ["No home", "73132-1531", *map(str, rng.integers(10_000, 99_999, ROWS - 2))]
    for name in ["In_what_ZIP_code_is_your_home", "Postcode", "billingZip"]:
        frame = pd.DataFrame({name: typed, "y": rng.random(ROWS)})
        [feature] = build_dataset(Request(frame, "y"), Settings()).features
        codes = encode(feature, "41051-0001", "41051", 41051, "abroad")[0].tolist()
        assert codes[0] == codes[1] == codes[2] != codes[3] == MISSING
    with pytest.raises(InvaseError, match="'No home' is not a number"):
        build_dataset(Request(frame.rename(columns={name: "zipper"}), "y"), Settings())
