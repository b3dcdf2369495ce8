import pytest
from matplotlib import pyplot

from invase_service import plots
from tests.support import random_penguins


def test_shap_draws_the_full_prediction(demo):
    import shap  # Slow, so only the process that runs this test pays for it.

    explanations = demo.explain(random_penguins(60), reasons=True, toward="Gentoo")
    converted = plots.to_shap(explanations)
    full = [e.full_prediction.probabilities["Gentoo"] for e in explanations]
    assert converted.base_values + converted.values.sum(1) == pytest.approx(full, abs=1e-4)
    first = explanations[0].reasons.items[0]
    assert converted[0, first.feature].values == first.effect

    drawn = {
        first.feature: lambda: shap.plots.waterfall(converted[0], show=False),
        "(all other features)": lambda: shap.plots.bar(converted, show=False),
        "bill_depth_mm": lambda: shap.plots.beeswarm(converted, show=False),
        "bill_length_mm": lambda: shap.plots.scatter(converted[:, "bill_length_mm"], show=False),
        "Biscoe": lambda: shap.plots.scatter(converted[:, "island"], show=False),
    }
    for expected, draw in drawn.items():
        draw()
        assert any(expected in text.get_text() for text in pyplot.gcf().findobj(pyplot.Text))
        pyplot.close("all")
