"""Which weights a backbone's name stands for, in a Hugging Face cache made here."""

import pytest
import transformers
from huggingface_hub import constants

from invase_training.core.settings import BACKBONE
from invase_training.images.backbone import Backbone

PINNED, LATER = "ed25f3a31f01632728cabb09d1542f84ab7b0056", "f" * 40
WIDTHS = {PINNED: 8, LATER: 16}


@pytest.mark.parametrize(("name", "commit"), [(BACKBONE, PINNED), ("another/model", LATER)])
def test_only_the_default_ignores_a_later_upload(name, commit, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached = tmp_path / f"models--{name.replace('/', '--')}"
    for upload, width in WIDTHS.items():
        config = transformers.Dinov2Config(
            hidden_size=width, num_hidden_layers=1, num_attention_heads=2
        )
        transformers.Dinov2Model(config).save_pretrained(cached / "snapshots" / upload)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(LATER)
    assert Backbone(name).layout.width == WIDTHS[commit]
