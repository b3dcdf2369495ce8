"""Backbone features of masked images. A view is one image under one mask, and costs one pass."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_service.runtime.cpus import usable_cores
from invase_service.runtime.session import Session
from invase_training.core.progress import say, track
from invase_training.export.onnx_export import check
from invase_training.methods.image.backbone import PATCHES, Backbone
from invase_training.nn.onnx_graph import Graph

# A narrower backbone gains little from quantization, and floats agree across processors.
MIN_QUANTIZED_WIDTH = 128
# The mean cosine similarity of quantized and float features. Below this, floats are served.
MIN_SIMILARITY = 0.95
# Patches per batch. On a CPU, a larger batch would share a coarser quantization scale.
CHUNK_SIZE = {"cpu": 48, "cuda": 4096}
# Each view has many patches, so this many are enough for a mean and a standard deviation.
STATISTICS_VIEWS = 500
CHUNK = 64


@dataclass
class Views:
    images: Tensor
    """Which image each view is of."""
    masks: Tensor
    features: Tensor
    """[views, 1 + most patches shown, width], float16: the CLS token, the patches, then padding."""

    def __len__(self) -> int:
        return len(self.masks)

    def take(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """These views' features with minimal padding, and the mask of the real patches."""
        sizes = self.masks[views].sum(1, keepdim=True)
        most = max(1, int(sizes.max()))
        return self.features[:, : 1 + most][views].float(), (torch.arange(most) < sizes).float()

    def chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.take, torch.arange(len(self)).split(CHUNK))

    def statistics(self) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation, each [2, width]: of CLS tokens, and of shown patches."""
        sample, shown = self.take(torch.arange(min(len(self), STATISTICS_VIEWS)))
        parts = sample[:, 0], sample[:, 1:][shown.bool()]
        means, stds = [p.mean(0) for p in parts], [p.std(0) + 1e-4 for p in parts]
        return torch.stack(means), torch.stack(stds)


class FeatureExtractor:
    """Runs the backbone. On a CPU it uses the served ONNX file, which is faster than torch."""

    def __init__(self, backbone: Backbone, examples: Tensor, device: str) -> None:
        self.file = export_backbone(backbone, examples)
        self._width, self._device = backbone.layout.width, device
        self._session = Session(self.file, usable_cores())
        self._on_gpu = copy.deepcopy(backbone).to(device) if device != "cpu" else None

    def view(self, patches: Tensor, images: Tensor, masks: Tensor, title: str = "") -> Views:
        """Mask i is of patches[images[i]]."""
        sizes = masks.sum(1)
        most = max(1, int(sizes.max()))
        features = torch.zeros(len(masks), 1 + most, self._width, dtype=torch.half)
        groups = [
            group
            for size in sizes[sizes > 0].unique().tolist()
            for group in (sizes == size)
            .nonzero()[:, 0]
            .split(max(1, CHUNK_SIZE[self._device] // size))
        ]
        for group in track(groups, title) if title else groups:
            indices = masks[group].nonzero()[:, 1].view(len(group), -1).contiguous()
            encoded = self._run(patches[images[group, None], indices], indices)
            features[group, : encoded.shape[1]] = encoded.half()
        return Views(images, masks, features)

    def _run(self, patches: Tensor, indices: Tensor) -> Tensor:
        if self._on_gpu is None:
            return torch.from_numpy(self._session(patches.numpy(), indices.numpy()))
        encoded: Tensor = self._on_gpu(patches.to(self._device), indices.to(self._device))
        return encoded.cpu()


def export_backbone(backbone: Backbone, examples: Tensor) -> bytes:
    """Quantizes to 8-bit integers, unless that changes the features of `examples` too much."""
    indices = torch.arange(PATCHES).repeat(len(examples), 1)
    trials = [(examples, indices), (examples[:, ::7].contiguous(), indices[:, ::7].contiguous())]

    def file(quantized: bool) -> bytes:
        graph = Graph()
        output = backbone.to_onnx(graph, "patches", "places", quantized)
        return graph.file({"patches": examples, "places": indices}, output, free_axes=2)

    if backbone.layout.width >= MIN_QUANTIZED_WIDTH:
        content = file(quantized=True)
        session = Session(content)
        if all(_similarity(backbone, session, *trial) >= MIN_SIMILARITY for trial in trials):
            return content
        say("This backbone loses too much in 8-bit integers. It stays in floats, which are slower.")
    content = file(quantized=False)
    for trial in trials:
        check("backbone", backbone, content, trial)
    return content


def _similarity(backbone: Backbone, session: Session, patches: Tensor, indices: Tensor) -> float:
    """Each image is run alone, as in serving, since a batch shares one quantization scale."""
    pairs = zip(patches.split(1), indices.split(1), strict=True)
    served = torch.cat([torch.from_numpy(session(p.numpy(), at.numpy())) for p, at in pairs])
    return float(torch.cosine_similarity(served, backbone(patches, indices), 2).mean())
