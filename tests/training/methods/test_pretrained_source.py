import json
from hashlib import sha256

import pytest
from huggingface_hub import constants

from invase_training.methods.pretrained_source import ENCODER, PretrainedSource

COMMIT, PINNED = "f" * 40, "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"


def write(folder, files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("name", "commit", "files", "licence", "text"),
    [
        (ENCODER, PINNED, {}, "apache-2.0", b"Apache License"),
        ("a/b", COMMIT, {"README.md": "---\nlicense: apache-2.0\n---"}, "apache-2.0", b"Apache"),
        ("a/b", COMMIT, {"README.md": "---\nlicense:\n- mit\n---", "LICENSE": "Z"}, "mit", b"Z"),
    ],
)
def test_a_hub_model_is_recorded(name, commit, files, licence, text, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached = tmp_path / f"models--{name.replace('/', '--')}"
    write(cached / "snapshots" / commit, {"config.json": "{}"} | files)
    write(cached / "refs", {"main": COMMIT})
    record, copied = PretrainedSource(name, "config.json").attribution()
    assert (record.name, record.revision, record.license) == (name, commit, licence)
    assert text in copied["backbone.LICENSE"]
    assert f"{name} (Hugging Face, revision {commit})" in copied["backbone.NOTICE"].decode()


def test_a_folder_is_hashed_and_a_missing_licence_is_reported(tmp_path, monkeypatch, capsys):
    write(tmp_path / "mine", {"model.safetensors": "weights", "NOTICE.txt": "Copyright Z"})
    monkeypatch.chdir(tmp_path / "mine")
    record, copied = PretrainedSource(".", "config.json").attribution()
    listing = f"{sha256(b'weights').hexdigest()}  model.safetensors\n"
    assert (record.name, record.sha256) == ("mine", sha256(listing.encode()).hexdigest())
    assert list(copied) == ["backbone.NOTICE"]
    assert copied["backbone.NOTICE"].endswith(b"Copyright Z")
    assert "no licence text" in capsys.readouterr().err


def test_a_bundle_carries_the_notice_and_no_path(text_folder):
    version = text_folder / "models/reviews/1"
    manifest = json.loads((version / "manifest.json").read_text())
    assert manifest["pretrained"]["sha256"] in (version / "backbone.NOTICE").read_text()
    assert not any(bytes(text_folder) in path.read_bytes() for path in version.iterdir())
