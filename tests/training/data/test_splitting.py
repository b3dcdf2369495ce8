import numpy as np
import pandas as pd
import pytest

from invase_service import InvaseError
from invase_service.bundle.folder import read_manifest
from invase_service.evaluation.model_summary import summarise
from invase_training import train
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.table.teacher.ensemble import Ensemble
from invase_training.preparation import build_dataset
from tests import user_models


def visits(rows=400, seed=0):
    random = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(100, size=rows), "D")
    x = random.normal(size=rows).round(4)
    return pd.DataFrame(
        {
            "day": days.strftime("%Y-%m-%d"),
            "shop": [f"s{number}" for number in random.integers(40, size=rows)],
            "w": random.integers(1, 4, size=rows),
            "x": x,
            "y": (x + random.normal(size=rows)).round(4),
        }
    )


def read(frame, target="y", **options):
    return build_dataset(Request(frame, target, **options), Settings(effort=0.3))


def sides(frame, dataset):
    audited = frame.iloc[dataset.audit_rows]
    return frame.drop(audited.index), audited


def test_the_audit_gets_the_latest_days_whole_and_the_time_stays_a_feature():
    dataset = read(frame := visits(), time="day")
    fitted, audited = sides(frame, dataset)
    assert fitted.day.max() < audited.day.min()
    assert "day" in [feature.name for feature in dataset.features]


def test_a_time_that_counts_up_is_no_id():
    assert read(visits().assign(day=range(400)), time="day").left_out.keys() == {"y"}


def test_groups_stay_on_one_side_and_are_no_features():
    dataset = read(frame := visits(), group="shop", weight="w")
    fitted, audited = sides(frame, dataset)
    assert not set(fitted.shop) & set(audited.shop)
    assert [feature.name for feature in dataset.features] == ["day", "x"]


def test_rows_without_a_group_are_not_one_group():
    frame = visits().assign(shop=lambda f: f.shop.where(f.index < 100))
    assert 0 < sides(frame, read(frame, group="shop"))[1].shop.isna().sum() < 100


def test_copies_stay_together_even_under_new_ids():
    frame = pd.concat([visits(150)] * 3, ignore_index=True).assign(id=range(450))
    dataset = read(frame)
    fitted, audited = sides(frame, dataset)
    assert not set(fitted.x) & set(audited.x)
    assert (dataset.split.copies, len(audited)) == (300, 90)


def test_a_table_of_a_few_categories_has_every_kind_of_case_on_both_sides():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.choice(["a", "b"], (600, 4)), columns=["p", "q", "r", "y"])
    dataset = read(frame)
    assert [len(side.drop_duplicates(["p", "q", "r"])) for side in sides(frame, dataset)] == [8, 8]
    assert dataset.split.common == 600


@pytest.mark.parametrize(
    ("option", "values", "message"),
    [
        ("weight", [1, 2, -1, 1], "negative on row 3"),
        ("weight", [1, None, 2, 1], "missing or not a number on row 2"),
        ("weight", ["1", "2", "3", "heavy"], "not a number on row 4"),
        ("weight", ["light", "heavy"] * 2, "not a number on row 1"),
        ("weight", [1, np.inf, 2, 1], "not a number on row 2"),
        ("weight", [0, 0, 0, 0], "0 in every row"),
        ("time", ["early", "late"] * 2, "must hold dates"),
        ("time", [1, 2, None, 4], "no time on row 3"),
        ("time", [1, 1, 1, 1], "too few different values"),
        ("time", [1, 1, 1, 2], "too few different values"),
        ("group", [1, 1, 1, 1], "too few different values"),
        ("group", [1, 1, 2, 2], "too few different values"),
    ],
)
def test_a_column_that_cannot_serve_is_rejected(option, values, message):
    with pytest.raises(InvaseError, match=message):
        read(visits().assign(bad=values * 100), **{option: "bad"})


def test_a_column_has_one_role():
    with pytest.raises(InvaseError, match="already named"):
        read(visits(), weight="y")


@pytest.mark.parametrize("option", ["time", "group", "weight", "test"])
def test_images_take_none_of_the_options(option, tmp_path):
    with pytest.raises(InvaseError, match=f"--{option}"):
        train(tmp_path, out=tmp_path / "model", **{option: "a"})


def test_rows_that_weigh_nothing_are_skipped():
    dataset = read(visits().assign(w=[0, 1] * 200), weight="w")
    assert dataset.table.rows + len(dataset.audit_rows) == 200


def test_a_test_file_is_audited_whole_and_has_no_say_in_the_features(tmp_path):
    frame, test = visits().assign(id=range(400)), visits(60, seed=1).assign(shop="new")
    pd.concat([test, frame[:3]]).drop(columns="id").to_csv(
        tmp_path / "test.csv", index=False, sep=";", decimal=","
    )
    dataset = read(frame, test=tmp_path / "test.csv")
    assert (dataset.table.rows, len(dataset.audit_rows), dataset.split.unused) == (397, 63, 3)
    assert "new" not in dataset.features[1].categories
    scaled = dataset.audit_targets[:, 0] * dataset.target.scale + dataset.target.centre
    assert sorted(scaled.tolist()) == pytest.approx(sorted([*test.y, *frame.y[:3]]), abs=1e-5)


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (visits(50, 1).drop(columns="x"), {}, "no column 'x'"),
        (visits(50, 1).drop(columns="y"), {}, "no column 'y'"),
        (visits(50, 1).assign(x="much"), {}, "row 1 of the test table"),
        (visits(3, 1), {}, "the audit needs 5"),
        (visits(), {}, "repeated in the test table"),
        (visits(200, 1), {"group": "shop"}, "share a --group"),
        (visits(50, 1), {"time": "day"}, "not before"),
    ],
)
def test_a_test_table_that_cannot_serve_is_rejected(test, options, message):
    with pytest.raises(InvaseError, match=message):
        read(visits(), test=test, **options)


def test_a_python_model_answers_the_test_frame_and_never_sees_the_weights():
    def model(frame):
        assert list(frame.columns) == ["day", "shop", "x"]
        return 3 * frame.x

    dataset = read(visits(), predictions=model, weight="w", test=(test := visits(50, 1)))
    said = dataset.audit_targets[:, 0] * dataset.target.scale + dataset.target.centre
    assert said.tolist() == pytest.approx(3 * test.x[dataset.audit_rows - 400].values, abs=1e-4)
    assert dataset.table.query


def test_an_onnx_model_is_audited_on_a_test_table_and_cannot_take_the_weight(tmp_path):
    frame = user_models.NUMBERS.assign(day=range(200), w=2.0)
    options = {"time": "day", "weight": "w", "test": frame[150:]}
    dataset = user_models.read(tmp_path, user_models.DIFFERENCE, frame[:150], **options)
    assert (dataset.table.rows, sorted(dataset.audit_rows)) == (150, list(range(150, 200)))
    with pytest.raises(InvaseError, match="--weight: the model takes 'a'"):
        user_models.read(tmp_path, user_models.DIFFERENCE, frame, weight="a")


def test_order_in_time_and_a_repeated_id_are_pointed_out_until_their_options_are_given():
    assert read(visits()).findings == []
    frame = visits().sort_values("day").rename(columns={"shop": "customer_id"})
    time, group = read(frame, drop=["customer_id"]).findings
    assert "--time 'day'" in time.message
    assert "--group 'customer_id'" in group.message
    assert read(frame, time="day", group="customer_id").findings == []


def opposed(rows):
    """Rows that weigh 9 have y = x + 1, and as many that weigh 1 have y = -x - 1."""
    frame = visits(rows).assign(w=[9, 1] * (rows // 2))
    return frame.assign(y=np.sign(frame.w - 5) * (frame.x + 1))


def test_the_teacher_follows_the_weights():
    dataset = read(frame := opposed(600)[["w", "x", "y"]], weight="w")
    said = Ensemble(dataset.table)(dataset.audit_codes)[:, 0] * dataset.target.scale
    assert np.polyfit(frame.x[dataset.audit_rows], said, 1)[0] == pytest.approx(0.8, abs=0.15)


def test_the_base_and_the_scores_are_weighted_and_the_bundle_tells_of_the_split(tmp_path):
    frame = opposed(1500)
    options = {"time": "day", "group": "shop", "weight": "w"}
    explainer = train(frame, target="y", out=tmp_path, effort=0.1, **options)
    [answer] = explainer.explain(frame[:1], reasons=True)
    assert answer.reasons.base == pytest.approx(0.8, abs=0.25)
    assert explainer.explain(frame[:1])[0].warnings == []
    # The best that weighted rows allow is 0.47. Unweighted, this model would score under 0.
    assert read_manifest(tmp_path / "1")[0].metrics.full.r2 > 0.2
    for text in (summarise(tmp_path / "1"), (tmp_path / "1/report.html").read_text()):
        for words in ("the latest by", "has rows in both", "counts as much as its"):
            assert words in " ".join(text.split())
