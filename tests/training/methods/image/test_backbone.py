"""Which weights a backbone's name stands for, what it sees, and how it is exported."""

import pytest
import torch
import transformers
from huggingface_hub import constants

from invase_training.core.settings import BACKBONE
from invase_training.methods.image.backbone import Backbone
from invase_training.methods.image.views import export_backbone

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


def made(folder, **options):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        num_hidden_layers=2, num_attention_heads=2, patch_size=2, image_size=32, **options
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    return Backbone(str(folder)), torch.randint(256, (3, 64, 4, 4, 3), dtype=torch.uint8)


def test_a_whole_image_is_seen_as_the_library_sees_it_when_shrunk(tmp_path):
    backbone, patches = made(tmp_path, hidden_size=16, initializer_range=0.2)
    image = patches.reshape(3, 8, 8, 4, 4, 3).permute(0, 5, 1, 3, 2, 4).reshape(3, 3, 32, 32)
    small = torch.nn.functional.interpolate(image / 255, 20, mode="bicubic", antialias=True)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    theirs = transformers.Dinov2Model.from_pretrained(tmp_path)((small - mean) / std)
    ours = backbone(patches, torch.arange(64).repeat(3, 1))
    assert torch.allclose(ours[:, 0], theirs.pooler_output, atol=1e-4)
    # The top right patch lies under one token, and a quarter of each of its neighbours.
    tokens = theirs.last_hidden_state[:, 1:].unflatten(1, (10, 10))[:, :2, 8:]
    shares = torch.tensor([0.8, 0.2])[:, None] * torch.tensor([0.2, 0.8])
    assert torch.allclose(ours[:, 8], (tokens * shares[..., None]).sum((1, 2)), atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"use_swiglu_ffn": True, "qkv_bias": False}])
def test_a_wide_backbone_is_served_in_integers_unless_they_change_it(options, tmp_path, capsys):
    backbone, patches = made(tmp_path, hidden_size=128, initializer_range=0.05, **options)
    assert b"MatMulInteger" in export_backbone(backbone, patches)
    # One huge activation, which nothing reads, leaves the others no precision.
    backbone.layers[0].norm1.bias[0] = 1e4
    for name in "qkv":
        getattr(backbone.layers[0].attention, f"{name}_proj").weight[:, 0] = 0
    assert b"MatMulInteger" not in export_backbone(backbone, patches)
    assert "stays in floats" in capsys.readouterr().err
