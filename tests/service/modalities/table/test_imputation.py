import json

import pytest

from invase_service import Explainer
from invase_service.bundle.manifest import Feature
from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_service.modalities.table.imputation import with_substitutes
from tests.support import FIXTURES

DAYS = [86_400.0 * day for day in range(100)]
DATE = Feature(
    name="x", kind="date", range=(0, DAYS[-1]), edges=DAYS, percentiles=DAYS, rhythms=["weekday"]
)
SMOKER = Feature(name="x", kind="boolean", categories=["false", "true"])


def encode(feature, value):
    encoder, warnings = TableEncoder([feature]), Warnings()
    codes = encoder.encode(Batch([[value]]), warnings).codes
    return encoder.impute(codes).item(), warnings.in_words(1)[0]


@pytest.mark.parametrize(("feature", "used"), [(DATE, "1970-02-19"), (SMOKER, False)])
def test_only_an_unexpected_missing_value_is_replaced(feature, used):
    code, message = encode(with_substitutes(feature, 0), None)
    assert (code, str(used).lower() in message) == (encode(feature, used)[0], True)
    expected = feature.model_copy(update={"has_missing": True})
    assert encode(with_substitutes(expected, 0), None) == (0, "")


def test_an_old_bundle_claims_no_substitute():
    code, message = encode(SMOKER, None)
    assert (code, "no substitute" in message) == (0, True)


def test_a_date_that_is_far_too_early_keeps_its_weekday():
    code, message = encode(DATE, "1960-01-07")
    assert code == encode(DATE, "1970-01-01")[0] != encode(DATE, "1960-01-08")[0]
    assert "keep the date's own weekday" in message


def test_warnings_say_that_a_user_model_gets_the_original_value():
    folder = FIXTURES / "format-2/own_model"
    features = json.loads((folder / "1/manifest.json").read_text())["features"]
    odd = {f["name"]: "new" if f["categories"] else 1e6 for f in features}
    warnings = [w for w in Explainer.load(folder).explain([odd])[0].warnings if w.feature]
    assert len(warnings) == len(features)
    assert all("user model gets the original value" in w.message for w in warnings)
