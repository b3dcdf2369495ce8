"""`ReasonArrays` tells a category from a number by its sentence, so these use real ones."""

import numpy as np
import pytest

from invase_service import Reason
from invase_service.bundle.manifest import Feature
from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_service.modalities.table.sentences import Sentences
from invase_service.plots.reason_arrays import ReasonArrays
from tests.service.modalities.table.test_sentences import DATE, number
from tests.service.plots.test_plots import HOSTILE, case


@pytest.mark.parametrize(
    ("ordered", "values"), [(number(), [7, 90]), (DATE, ["1970-01-05", "1970-03-01"])]
)
def test_the_same_values_are_plotted_as_the_kind_that_their_feature_is(ordered, values):
    texts = list(map(str, values))
    codes = Feature(name="x", kind="category", categories=texts)
    for feature, categories in [(ordered, None), (codes, texts)]:
        table = TableEncoder([feature]).encode(Batch([values]), Warnings())
        described = Sentences([feature]).describe(table, np.arange(2), np.zeros(2, int))
        cases = [case(Reason(HOSTILE, 1, t, v)) for v, t in zip(*described, strict=True)]
        assert ReasonArrays(cases).column(HOSTILE).categories == categories
