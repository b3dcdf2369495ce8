import numpy as np
import pytest

from invase_service.bundle.manifest import Feature, Spelling
from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_service.modalities.table.sentences import Sentences

DAY = 86_400


def number(unit="", kind="number", percentiles=range(1, 101)):
    span = min(percentiles), max(percentiles)
    spelling = Spelling(unit=unit)
    return Feature(name="x", kind=kind, range=span, percentiles=percentiles, spelling=spelling)


PLAN = Feature(name="x", kind="category", categories=["Gold", "2"], has_missing=True)
DATE = number(kind="date", percentiles=[DAY * day for day in range(100)])


@pytest.mark.parametrize(
    ("feature", "sent", "value", "text"),
    [
        (number(), 15, 15, "x is 15, lower than 85% of cases"),
        (number("kg"), "70.5 kg", 70.5, "x is 70.5 kg, higher than 70% of cases"),
        (number("%"), 1, 1, "x is 1%, lower than 99% of cases"),
        (number("$"), "$12,345.50", 12345.5, "x is $12,345.50, higher than any case in training"),
        (number("€"), -3, -3, "x is -€3, lower than any case in training"),
        (number(percentiles=[0] * 92 + [9] * 8), 0, 0, "x is 0, as in 92% of cases"),
        (number(), None, None, "x is missing, which it never was in training"),
        (DATE, "22 Mar 1970", "1970-03-22", "x is 1970-03-22, later than 80% of cases"),
        (
            DATE,
            "1970-01-10T08:30",
            "1970-01-10T08:30:00",
            "x is 1970-01-10 08:30, earlier than 90%",
        ),
        (PLAN, " gold", "Gold", "x is Gold"),
        (PLAN, 2, 2, "x is 2"),
        (PLAN, "", None, "x is missing"),
        (PLAN, "a\x1bb", "a\x1bb", "x is a\ufffdb, which training never saw"),
        (Feature(name="x", kind="boolean", categories=["true", "false"]), 0, False, "x is false"),
    ],
)
def test_a_value_is_given_as_read_and_in_words(feature, sent, value, text):
    table = TableEncoder([feature]).encode(Batch([[sent]]), Warnings())
    [read], [sentence] = Sentences([feature]).describe(table, np.array([0]), np.array([0]))
    assert (read, type(read)) == (value, type(value))
    assert sentence in (text, f"{text} of cases")
