import shutil

import numpy as np
import pandas as pd
import pytest

from invase_service import Client, Explainer
from invase_service.bundle.folder import read_manifest
from invase_service.bundle.manifest import Calibration, Target
from invase_service.cli import main
from invase_service.engine.intervals import intervals
from tests.support import FIXTURES, edit_manifest, serving

REACHES = {"masked": (2, 3), "full": (1, 4)}


def expected(name, value, std):
    below, above = REACHES[name]
    return pytest.approx([value - below * std, value + above * std])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "price"
    shutil.copytree(FIXTURES / "format-1/regression", folder)
    manifest = read_manifest(folder / "1")[0].model_dump(mode="json")
    manifest["intervals"] = {
        name: {"power": 1, "knots": [0], "below": [below], "above": [above]}
        for name, (below, above) in REACHES.items()
    }
    edit_manifest(folder / "1", format_version=2, **manifest)
    return folder


def test_bounds_are_interpolated_rounded_inward_and_kept_in_range():
    target = Target(name="y", task="regression", centre=10, scale=4, range=(0, 30), whole=True)
    calibration = Calibration(power=0.5, knots=[-1, 1], below=[1, 2], above=[1.2, 3])
    said = np.array([[10.2, 1], [1, 1], [29, 1], [5.6, 1e-4], [-3, 1]])
    bounds = intervals(target, calibration, said).tolist()
    assert bounds == [[8, 14], [0, 3], [25, 30], [6, 6], [0, 0]]


def test_each_prediction_has_its_own_interval(folder):
    model = Explainer.load(folder)
    (explanation,) = model.explain([model.example])
    for name, said in [
        ("masked", explanation.masked_prediction),
        ("full", explanation.full_prediction),
        ("masked", model.predict([model.example], keep=["size"])[0]),
        ("full", model.predict([model.example])[0]),
    ]:
        assert said.interval == expected(name, said.value, said.std)


def test_a_sent_prediction_and_an_older_bundle_have_no_interval(folder):
    model, old = Explainer.load(folder), Explainer.load(FIXTURES / "format-1/regression")
    (explanation,) = model.explain([model.example], predictions=[50])
    assert explanation.masked_prediction.interval
    assert explanation.full_prediction.interval is None
    assert old.predict([old.example])[0].interval is None


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_files_intervals_follow_its_other_columns(folder, tmp_path, suffix):
    pd.DataFrame([Explainer.load(folder).example]).to_csv(tmp_path / "in.csv", index=False)
    main(["explain", str(folder), str(tmp_path / "in.csv"), "--out", str(tmp_path / f"o.{suffix}")])
    row = getattr(pd, f"read_{suffix}")(tmp_path / f"o.{suffix}").iloc[0].drop("model_digest")
    assert list(row.index[-4:]) == ["masked_low", "masked_high", "full_low", "full_high"]
    assert list(row.iloc[-2:]) == expected("full", row.full_value, row.full_std)


def test_every_protocol_gives_the_interval(folder):
    model = Explainer.load(folder)
    rows, (wanted,) = [model.example], model.explain([model.example])
    inputs = [
        {"name": k, "datatype": "BYTES", "shape": [1], "data": [str(v)]} for k, v in rows[0].items()
    ]
    with serving(folder.parent) as server:
        remote = Client(str(server.base_url), "price").explain(rows)
        v1 = server.post("/v1/models/price:predict", json={"instances": rows}).json()
        v2 = server.post("/v2/models/price/infer", json={"inputs": inputs}).json()
        listed = server.get("/v2/models/price").json()["outputs"]
    tensors = {output["name"]: output["data"] for output in v2["outputs"]}
    assert remote == [wanted]
    assert v1["predictions"][0]["interval"] == wanted.full_prediction.interval
    assert tensors["full_interval"] == wanted.full_prediction.interval
    assert tensors["masked_interval"] == wanted.masked_prediction.interval
    assert [o["name"] for o in listed if o["name"] != "contributions"] == list(tensors)
