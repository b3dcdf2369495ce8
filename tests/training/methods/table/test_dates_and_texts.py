"""A model whose codes pack several digits, from training to its answers."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
import torch

from invase_service import Explainer
from invase_training import train
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.table.distillation import LATER_ONE_IN, later_rows
from invase_training.methods.table.teacher.user_model import UserModelTeacher
from invase_training.nn.tabular.embedding import PlainEmbedding
from invase_training.nn.tabular.gated import ColumnNetwork, GatedBody
from invase_training.nn.tabular.summed import SummedNetwork
from invase_training.preparation import build_dataset
from tests.support import TITLES, serving

ROWS = 900
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "pickup": pd.Series(pd.date_range("2025-10-01", periods=ROWS, freq="113min")),
        "title": rng.choice(TITLES, ROWS),
    }
).mask(rng.random((ROWS, 2)) < 0.02)
SATURDAY = {"pickup": "2026-03-14T18:00", "title": "Junior Nurse"}


def fare(frame):
    is_saturday, is_pilot = frame.pickup.dt.day_of_week == 5, frame.title.str.contains("Pilot")
    return (10.0 * is_saturday + 6.0 * is_pilot.eq(True)).to_numpy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "fares"
    data = FRAME.assign(fare=fare(FRAME) + rng.normal(0, 0.5, ROWS))
    train(data, target="fare", out=out, effort=0.2)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return Explainer.load(folder)


def dataset(frame, **options):
    return build_dataset(Request(frame, **options), Settings())


def test_later_dates_keep_their_cyclical_features_and_do_not_warn(model):
    later = FRAME.dropna().assign(pickup=lambda frame: frame.pickup + pd.Timedelta(days=400))
    explanations = model.explain(later)
    predicted = np.array([e.full_prediction.value for e in explanations])
    assert abs(predicted - fare(later)).mean() < 0.7
    assert "out_of_range" not in {w.code for e in explanations for w in e.warnings}
    [early] = model.explain(SATURDAY | {"pickup": "1990-01-01"})
    assert "out_of_range" in [w.code for w in early.warnings]


def test_one_moment_has_one_answer_in_any_zone(model):
    zoned = datetime(2026, 3, 15, 3, tzinfo=timezone(timedelta(hours=9)))
    rows = [SATURDAY | {"pickup": moment} for moment in (zoned, "2026-03-14T13:00-05:00")]
    assert model.predict(rows) == model.predict([SATURDAY] * 2)


def test_reasons_name_the_part_of_a_date_and_the_relative_of_a_text(model):
    rows = [SATURDAY | {"title": "Senior Pilott"}, dict.fromkeys(SATURDAY)]
    new, empty = (e.reasons.items for e in model.explain(rows, reasons=True, threshold=0))
    assert [(item.value, item.text) for item in new] == [
        ("2026-03-14T18:00:00", "pickup is Sat 14 Mar 2026 18:00, on a Saturday"),
        ("Senior Pilott", "title is Senior Pilott, which resembles Senior Pilot"),
    ]
    # A pilot's true effect is 5, and any other title's is -1.
    assert new[1].effect > 2
    assert {item.text for item in empty} == {"pickup is missing", "title is missing"}


def test_the_report_draws_a_date_by_the_rhythm_that_matters(folder, model):
    page = (folder / model.version / "report.html").read_text()
    assert "pickup (weekday)" in page


def test_an_audit_passes_later_dates_and_finds_other_titles_of_the_same_length(model):
    later = FRAME.assign(pickup=FRAME.pickup + pd.Timedelta(days=91))
    assert not model.audit(later)["alarm"]
    drift = model.audit(later.assign(title=later.title.str.replace("Nurse", "Pilot")))["drift"]
    assert [name for name, shift in drift.items() if shift["drifted"]] == ["title"]


def test_the_service_describes_a_text_and_takes_it_as_a_tensor(folder, model):
    with serving(folder.parent) as server:
        about = server.get("/models/fares").json()
        assert [feature["kind"] for feature in about["features"]] == ["date", "text"]
        assert "pieces" not in about["features"][1]
        assert server.explain(about["example"]).is_success
        inputs = server.get("/v2/models/fares").json()["inputs"]
        tensors = [entry | {"shape": [1], "data": [SATURDAY[entry["name"]]]} for entry in inputs]
        assert server.post("/v2/models/fares/infer", json={"inputs": tensors}).is_success
        row = SATURDAY | {"title": "a pilot, quite senior"}
        [served] = server.explain(row).json()["explanations"]
    assert served["full_prediction"]["value"] == pytest.approx(model.predict(row)[0].value)


@pytest.mark.parametrize(
    ("step", "rhythms"),
    [
        ("10min", []),
        ("h", ["hour"]),
        ("D", ["weekday"]),
        ("7D", ["month"]),
        ("MS", ["month"]),
        ("100h", ["hour", "weekday", "month"]),
    ],
)
def test_a_date_has_the_rhythms_that_its_rows_can_teach(step, rhythms):
    frame = pd.DataFrame({"x": pd.date_range("2020-01-01", periods=120, freq=step)})
    assert dataset(frame.assign(y=rng.random(120)), target="y").features[0].rhythms == rhythms


def test_a_callers_model_is_asked_about_the_dates_and_texts_that_the_codes_stand_for():
    table = dataset(FRAME, predictions=fare).table
    teacher = UserModelTeacher(table)
    assert teacher.columns() == {0, 1}
    assert torch.allclose(teacher(table.codes), table.targets)


def test_summed_terms_give_what_the_network_does():
    table = dataset(FRAME.assign(plain=rng.random(ROWS)), predictions=fare).table
    embedding = PlainEmbedding(table.columns)
    network = ColumnNetwork(embedding, GatedBody(3 * embedding.channels, 8, torch.zeros(2)))
    summed = SummedNetwork(network)
    outputs = summed.outputs(summed.terms(summed.indices(table.codes)).sum(1))
    assert torch.allclose(outputs, network.outputs(table.codes), atol=1e-5)


@pytest.mark.parametrize("kept", [[True, False, True], [False, True, True], [False, False, True]])
def test_a_lookup_of_fewer_columns_keeps_all_of_their_digits(kept):
    table = dataset(FRAME.assign(plain=rng.random(ROWS)), predictions=fare).table
    lookup, kept = PlainEmbedding(table.columns), torch.tensor(kept)
    assert torch.equal(lookup.only(kept)(table.codes), lookup(table.codes)[:, kept])


def test_a_date_is_moved_later_but_a_number_with_special_values_is_not():
    score = np.where(rng.random(ROWS) < 0.2, -999, rng.uniform(10, 20, ROWS))
    wording = {"features": {"score": {"special": {"-999": "no record"}}}}
    data = dataset(FRAME.assign(score=score, y=rng.random(ROWS)), target="y", wording=wording)
    assert data.features[2].special
    codes = data.table.codes
    moved = later_rows(data.table, codes) != codes[::LATER_ONE_IN]
    assert moved.any(0).tolist() == [True, False, False]
