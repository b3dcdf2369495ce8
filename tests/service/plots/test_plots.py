import copy
import io
import sys

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import dates
from matplotlib.figure import Figure

from invase_service import (
    ClassPrediction,
    Client,
    Explanation,
    InvaseError,
    Reason,
    Reasons,
    ValuePrediction,
    plots,
)
from invase_service.plots.summaries import MIN_INSTANCES, FeatureEffects, trend
from tests.support import PENGUIN, random_penguins, run

HOSTILE = r"$\oops$ <b>"


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


def case(*items, toward=None, base=1e6, rest=0.0):
    prediction = ValuePrediction(base, 1.0)
    if toward:
        prediction = ClassPrediction(toward, {"no": 0.5, "yes": 0.5})
    reasons = Reasons(toward, base, rest, list(items))
    return Explanation([], {HOSTILE: 1.0}, prediction, prediction, 0, [], reasons=reasons)


def valued(*values):
    return [case(Reason(HOSTILE, at, HOSTILE, value)) for at, value in enumerate(values)]


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_a_waterfall_from_a_client_ends_at_the_full_prediction(server, ax):
    [explanation] = Client(server.url).explain([PENGUIN], reasons=True)
    plots.waterfall(explanation, ax=ax)
    last, full = ax.patches[-1], explanation.full_prediction
    assert ax.patches[0].get_x() == explanation.reasons.base
    assert last.get_x() + last.get_width() == pytest.approx(full.probabilities[full.label])
    assert labels(ax)[1].replace("\n", " ") == explanation.reasons.items[0].text


def test_small_reasons_share_a_bar(ax):
    plots.waterfall(case(*[Reason("x", 1000.0, "x")] * 30), most=10, ax=ax)
    assert labels(ax)[11] == "20 smaller reasons"
    assert [text.get_text() for text in ax.texts][-3:] == ["+20,000", "+0", "1,030,000"]


def test_two_classes_are_turned_toward_one(ax):
    against = case(Reason(HOSTILE, -0.2, ""), toward="no", base=0.7)
    plots.frequency([against, case(Reason(HOSTILE, 0.2, ""), toward="yes", base=0.3)], ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [0, 1]
    assert ax.get_title().endswith("probability of “yes”")


def test_more_classes_are_never_mixed(demo):
    with pytest.raises(InvaseError, match="toward="):
        plots.frequency(demo.explain(random_penguins(30), reasons=True))


@pytest.mark.parametrize("plot", [plots.frequency, plots.waterfall])
def test_the_remedy_for_no_reasons_is_named(demo, plot):
    with pytest.raises(InvaseError, match="reasons=True"):
        plot(demo.explain([PENGUIN])[0])


def test_dates_lie_on_a_calendar_and_missing_values_beside_it(ax):
    plots.effect_by_value(valued("2024-03-01", "2024-05-01T12:00:00", None), HOSTILE, ax=ax)
    days = dates.datestr2num(["2024-03-01", "2024-05-01T12:00:00"])
    assert ax.collections[-1].get_offsets().tolist() == [[days[0], 0], [days[1], 1]]
    assert ax.child_axes[0].collections[-1].get_offsets()[:, 1].tolist() == [2]


def test_codes_that_look_like_numbers_stay_categories(ax):
    cases = [case(Reason(HOSTILE, -code, f"zip is {code}", code)) for code in (7, 90210)]
    assert labels(plots.effect_by_value(cases, HOSTILE, ax=ax)) == ["7", "90210"]


def test_users_text_is_drawn_as_it_is():
    cases, figure, file = valued(HOSTILE, None), Figure(), io.StringIO()
    plots.waterfall(cases[0], ax=figure.add_subplot(311))
    plots.frequency(cases, ax=figure.add_subplot(312))
    plots.effect_by_value(cases, HOSTILE, ax=figure.add_subplot(313))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    assert file.getvalue().count(r">$\oops$ &lt;b&gt;</text>") == 4


def test_a_notebook_shows_text_as_text(demo):
    [explanation] = demo.explain([PENGUIN], reasons=True)
    assert explanation.reasons.items[0].text in explanation._repr_html_()
    bare = copy.copy(explanation)
    bare.reasons, bare.selected_features = None, [HOSTILE]
    for shown in (bare, case(Reason(HOSTILE, 1, HOSTILE), toward="no", base=0)):
        assert r"$\oops$ &lt;b&gt;" in shown._repr_html_()
        assert HOSTILE not in shown._repr_html_()


@given(st.lists(st.integers(0, 40), max_size=150), st.booleans())
def test_no_mean_rests_on_a_few_cases(values, is_category):
    # Each case's effect is so marked that a mean tells how many cases it holds.
    for marked in range(0, len(values), 10):
        effects = np.eye(len(values))[marked]
        categories = list(map(str, range(41))) if is_category else None
        groups = trend(
            FeatureEffects("x", np.array(values, dtype=float), effects, categories)
        ).groups
        assert all(group.effect <= 1 / MIN_INSTANCES for group in groups)
        if not is_category and len(values) >= MIN_INSTANCES:
            assert sum(group.effect > 0 for group in groups) == 1


def test_serving_needs_no_matplotlib_and_a_plot_says_how_to_get_it():
    program = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import invase_service.server.app\n"
        "from invase_service import plots\n"
        "plots.frequency([])"
    )
    assert "needs the 'plots' extra" in run(sys.executable, "-c", program).stderr


def test_an_image_starts_from_nothing_and_has_no_values(ax):
    image = case(Reason(HOSTILE, 0.3, "patch r0c0"), toward="yes", base=0.5)
    image.boxes = {HOSTILE: [0, 0, 8, 8]}
    assert labels(plots.waterfall(image, ax=ax))[0] == "With everything hidden"
    with pytest.raises(InvaseError, match="no value"):
        plots.effect_by_value([image], HOSTILE)
