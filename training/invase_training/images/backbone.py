"""A frozen DINOv2 vision transformer that is given only the visible patches' tokens."""

import torch
import transformers
from torch import Tensor, nn

from invase_service.core.cpus import usable_cores
from invase_service.errors import InvaseError, printable
from invase_service.inputs.images.pictures import ImageLayout
from invase_training.core.progress import track
from invase_training.core.settings import BACKBONE
from invase_training.core.threads import torch_threads

# The default backbone's commit, so that a later upload under its name cannot change a result.
_DEFAULT_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
GRID = 8
# Each patch is this many of the transformer's tokens along a side.
TOKENS = 2
# The ImageNet statistics that DINOv2 was trained with.
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TOKENS_AT_ONCE = 1500


class Backbone(nn.Module):
    positions: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        transformers.logging.disable_progress_bar()
        revision = _DEFAULT_REVISION if name == BACKBONE else "main"
        try:
            config = transformers.AutoConfig.from_pretrained(name, revision=revision)
            if config.model_type != "dinov2":
                raise ValueError(f"it is a {config.model_type} model")
            model = transformers.Dinov2Model.from_pretrained(
                name,
                revision=revision,
                attn_implementation="eager",
                use_safetensors=True,
                dtype=torch.float32,
            )
        except (OSError, ValueError) as error:
            raise InvaseError(
                f"--backbone: no DINOv2 model could be loaded from {name}: "
                f"{printable(str(error).splitlines()[0], 200)} Offline, name its folder."
            ) from None
        side, width = TOKENS * config.patch_size, config.hidden_size
        self.layout = ImageLayout(
            grid=GRID, patch_pixels=side, width=width, backbone=name.rstrip("/").split("/")[-1]
        )
        self.project = model.embeddings.patch_embeddings.projection
        self.layers, self.norm = model.encoder.layer, model.layernorm
        blank = torch.zeros(1, 1 + (GRID * TOKENS) ** 2, width)
        positions = model.embeddings.interpolate_pos_encoding(
            blank, GRID * side, GRID * side
        ).detach()
        self.summary_token = nn.Parameter(model.embeddings.cls_token + positions[:, :1])
        by_patch = positions[0, 1:].reshape(GRID, TOKENS, GRID, TOKENS, width).transpose(1, 2)
        self.register_buffer("positions", by_patch.reshape(GRID**2, TOKENS**2, width))
        self.register_buffer("mean", 255 * torch.tensor(_MEAN))
        self.register_buffer("std", 255 * torch.tensor(_STD))
        self.eval().requires_grad_(False)

    def forward(self, patches: Tensor, places: Tensor) -> Tensor:
        """[pictures, 1 + visible patches, width]: a summary, then a vector for each patch."""
        count, width = places.shape[0], self.layout.width
        pixels = ((patches.flatten(0, 1).float() - self.mean) / self.std).permute(0, 3, 1, 2)
        tokens = self.project(pixels).flatten(2).transpose(1, 2) + self.positions[places.flatten()]
        hidden = torch.cat(
            [self.summary_token.expand(count, -1, -1), tokens.reshape(count, -1, width)], 1
        )
        for layer in self.layers:
            hidden = layer(hidden)
        hidden = self.norm(hidden)
        return torch.cat(
            [hidden[:, :1], hidden[:, 1:].reshape(count, -1, TOKENS**2, width).mean(2)], 1
        )

    @torch.no_grad()
    def features(self, patches: Tensor, rows: Tensor, masks: Tensor, title: str = "") -> Tensor:
        """[masks, 1 + patches, width] as halves, zero where hidden. Mask i is of rows[i]."""
        features = torch.zeros(len(rows), 1 + GRID**2, self.layout.width, dtype=torch.half)
        sizes = masks.sum(1)
        groups = [
            group
            for size in sizes[sizes > 0].unique().tolist()
            for group in (sizes == size)
            .nonzero()[:, 0]
            .split(max(1, _TOKENS_AT_ONCE // (TOKENS**2 * size)))
        ]
        cores = usable_cores()
        for group in track(groups, title) if title else groups:
            places = masks[group].nonzero()[:, 1].view(len(group), -1)
            visible = patches[rows[group, None], places]
            with torch_threads(cores):
                seen = self(visible.to(self.mean.device), places.to(self.mean.device))
            features[group[:, None], nn.functional.pad(places + 1, (1, 0))] = seen.half().cpu()
        return features
