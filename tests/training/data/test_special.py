import numpy as np
import pytest

from invase_service.bundle.manifest import Spelling
from invase_training.data.ordered import ParsedColumn
from invase_training.data.special import undeclared_codes

RNG = np.random.default_rng(0)
MONTHS = RNG.integers(0, 60, 2000)


def messages(*parts):
    reading = ParsedColumn("number", Spelling(), np.concatenate(parts).astype(float))
    return [finding.message for finding in undeclared_codes({"x": reading})]


@pytest.mark.parametrize("codes", [[-9, -8, -7], [-999], [-1], [999], [99]])
def test_codes_are_pointed_out(codes):
    (message,) = messages(MONTHS, np.repeat(codes, 150))
    assert f": {', '.join(map(str, codes))} in 'x'." in message


@pytest.mark.parametrize(
    "values",
    [
        MONTHS - 3,
        RNG.integers(0, 100, 2000),
        RNG.poisson(8, 2000) - 4,
        RNG.normal(3, 1, 2000),
        np.append(MONTHS * 50, [-320, -45]),
        RNG.choice([-1, 0, 1], 2000),
    ],
)
def test_ordinary_values_are_not(values):
    assert messages(values) == []
