"""The gate, what a version records of its making, and the manual's script."""

import json
import shutil

import numpy as np
import pandas as pd
from palmerpenguins import load_penguins

from invase_service import Explainer
from invase_service.bundle.folder import sha256, versions
from invase_service.cli import main
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.next_steps import next_steps
from invase_training.provenance import provenance
from invase_training.user_model.opening import open_user_model
from tests.support import DEMO, ROOT, edit_manifest, run, simple_frame


def made(data, **options):
    return provenance(Request(data, **options), Settings())


def test_strict_training_on_shuffled_scores_publishes_nothing(tmp_path, capsys):
    frame = simple_frame(500)
    frame["y"] = np.random.default_rng(1).permutation(1 / (1 + np.exp(-frame.signal)))
    frame.to_csv(tmp_path / "joined.csv", index=False)
    options = ["--predictions", "y", "--effort", "0.05", "--strict", "--json"]
    assert (
        main(["train", str(tmp_path / "joined.csv"), "--out", str(tmp_path / "m"), *options]) == 3
    )
    printed = capsys.readouterr()
    details = json.loads(printed.out)
    assert (details["version"], details["digest"], details["serious"]) == (None, None, True)
    assert details["findings"][0]["message"] in printed.err
    assert not (tmp_path / "m").exists()


def test_the_next_steps_never_invite_serving_a_failed_model(models):
    model = models / "penguins"
    assert next_steps(model, "1").startswith("Serve it with")
    failed = shutil.copytree(model / "1", model / "2")
    found = [{"code": "weak_model", "message": "No better than guessing."}]
    edit_manifest(failed, metrics=Explainer.load(model).metrics | {"findings": found})
    words = next_steps(model, "2")
    assert words.startswith("Do not rely on this model.")
    assert words.endswith(f"invase promote {model} 1")
    assert "invase serve" not in words
    Explainer.promote(model, 1)
    assert "invase promote" not in next_steps(model, "2")


def test_the_manuals_script_releases_a_sound_version(models, capsys):
    script, model = ROOT / "examples/release.sh", models / "penguins"
    assert script.read_text() in (ROOT / "docs/how-to/releasing.md").read_text()
    data, later = models.parent / "penguins.csv", models.parent / "later.csv"
    load_penguins().to_csv(data, index=False)
    load_penguins()[::3].to_csv(later, index=False)
    options = ["--target", "species", "--drop", "year", "--effort", "0.02"]
    result = run("sh", script, model, data, later, *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Version 2 waits" in result.stderr
    assert versions(model) == ["2", "1"]

    assert main(["inspect", str(model), "--json"]) == 0
    details = json.loads(capsys.readouterr().out)
    assert details == Explainer.load(model).inspect()
    assert details["version"] == "2"
    assert details["digest"] == sha256((model / "2/manifest.json").read_bytes())
    record = details["provenance"]
    assert record["data"] == {"name": "penguins.csv", "sha256": sha256(data.read_bytes())}
    # The command and Python record the same options alike, and so give the same digest.
    request = Request(data, target="species", drop="year")
    assert record == provenance(request, Settings(effort=0.02)).model_dump()
    assert all(str(models.parent).encode() not in f.read_bytes() for f in (model / "2").iterdir())


def test_a_frames_hash_follows_its_values_and_not_its_place_in_memory():
    frame = simple_frame().assign(day=pd.Timestamp("2024-01-01"), gap=None)
    changed = [frame.copy(), frame.copy(), frame.rename(columns={"noise": "n"}), frame[::-1]]
    changed[0].loc[150, "signal"] += 1e-9
    changed[1].loc[150, "colour"] = "blue"
    assert made(frame).data == made(frame.copy()).data
    assert len({made(of).data.sha256 for of in [frame, *changed]}) == 5


def test_a_folder_a_test_table_and_a_model_are_hashed_without_their_place(tmp_path):
    (tmp_path / "pets/cats").mkdir(parents=True)
    (tmp_path / "pets/cats/1.png").write_bytes(b"cat")
    (tmp_path / "pets/.DS_Store").write_bytes(b"hidden")
    theirs = DEMO / "1/baseline.onnx"
    record = made(tmp_path / "pets", test=simple_frame(), backbone=str(tmp_path))
    assert record.data.sha256 == sha256(f"{sha256(b'cat')}  cats/1.png\n".encode())
    source = open_user_model(theirs, trust_pickle=False)[1]
    assert (source.name, source.sha256) == (theirs.name, sha256(theirs.read_bytes()))
    assert record.test == made(simple_frame()).data
    assert "/" not in record.model_dump_json() + source.model_dump_json()
    wordings = [{"features": {"a": {"label": label}}} for label in "AAB"]
    assert len({made(theirs, wording=wording).wording.sha256 for wording in wordings}) == 2
