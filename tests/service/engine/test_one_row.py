"""One instance takes a path of its own, which must give what a batch gives."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from invase_service import Explainer, InvalidInput
from invase_service.engine.one_row import RowExplanation
from invase_service.engine.options import Options
from tests.support import DEMO, FIXTURES

TABLES = [
    DEMO,
    *(
        folder
        for folder in sorted(FIXTURES.glob("format-[23]/*"))
        if folder.name not in ("image", "text")
    ),
]
load = cache(Explainer.load)


def values_of(feature):
    odd = st.sampled_from([None, "", "new", True, 3, 2.5, -9, 1e300, "12", [1]])
    if feature.categories:
        usual = st.sampled_from(feature.categories)
    elif feature.kind == "number":
        low, high = feature.range
        edges = st.sampled_from([*feature.edges, *feature.percentiles])
        usual = st.floats(low, high) | st.integers(int(low), int(high)) | edges
    else:
        usual = st.just(feature.example)
    return st.integers(0, 24).flatmap(lambda chance: odd if chance == 24 else usual)


@pytest.mark.parametrize("folder", TABLES, ids=lambda path: "/".join(path.parts[-2:]))
@settings(max_examples=50)
@given(data=st.data())
def test_a_row_alone_gets_exactly_what_it_gets_in_a_batch(folder, data):
    model = load(folder)
    manifest = model._model.manifest
    features = {feature.name: values_of(feature) for feature in manifest.features}
    row = data.draw(st.fixed_dictionaries(features, optional={"other key": st.just(1)}))
    choices = {
        "threshold": st.sampled_from([0.5, 0, 0.2, 0.9, 1]),
        "until_agreed": st.sampled_from([None, True, False]),
    }
    if reasons := data.draw(st.sampled_from([True, False, 1, 3])):
        choices["direction"] = st.sampled_from([None, "raises", "lowers"])
        choices["toward"] = st.sampled_from([None, *manifest.target.classes])
        if manifest.abilities.shap:
            choices["attribution"] = st.sampled_from(["selection", "shap"])
    options = data.draw(st.fixed_dictionaries(choices)) | {"reasons": reasons}
    # A user's ONNX graph may itself round differently in a larger batch.
    rows = [row] if "model.onnx" in manifest.files else [row, model.example]

    def outcome(engine, rows):
        try:
            explanations = engine.explain(model._engine.batch(rows), Options(**options))
        except InvalidInput as error:
            return [fault for fault in error.faults if fault.path[:2] != ("instances", 1)]
        return explanations.to_texts()[0], explanations.to_json()[0]

    assert outcome(model._model.json_engine, [row]) == outcome(model._engine, rows)


def test_the_usual_request_takes_that_path(demo):
    batch = demo._engine.batch(demo.example)
    assert type(demo._model.json_engine.explain(batch, Options(reasons=True))) is RowExplanation
