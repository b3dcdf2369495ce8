"""Images as the backbone sees them through masks. Each such view costs a run of it."""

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

# A narrower backbone gains little from integers, and floats answer alike on every processor.
LEAST_WIDTH_FOR_BYTES = 128
# The mean cosine between the vectors in integers and in floats. Under this, floats are served.
LEAST_LIKENESS = 0.95
# How many patches to run at once. On a CPU, more would share one coarser scale for their integers.
AT_ONCE = {"cpu": 48, "cuda": 4096}
# Each image gives many patches, so this many views are enough for a mean and a spread.
STATISTICS_VIEWS = 500
CHUNK = 64


@dataclass
class Views:
    images: Tensor
    """Which image each view is of."""
    masks: Tensor
    features: Tensor
    """[views, 1 + most patches shown, width], as halves: a summary, those patches, then zeros."""

    def __len__(self) -> int:
        return len(self.masks)

    def take(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Their features with no more zeros than need be, and which of the patches' are real."""
        sizes = self.masks[views].sum(1, keepdim=True)
        most = max(1, int(sizes.max()))
        return self.features[:, : 1 + most][views].float(), (torch.arange(most) < sizes).float()

    def chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.take, torch.arange(len(self)).split(CHUNK))

    def statistics(self) -> tuple[Tensor, Tensor]:
        """The mean and the spread, each [2, width]: of the summaries, and of the shown patches."""
        sample, shown = self.take(torch.arange(min(len(self), STATISTICS_VIEWS)))
        parts = sample[:, 0], sample[:, 1:][shown.bool()]
        means, spreads = [p.mean(0) for p in parts], [p.std(0) + 1e-4 for p in parts]
        return torch.stack(means), torch.stack(spreads)


class Viewer:
    """On a CPU it runs the very file that will be served, which is quicker than torch."""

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
            .split(max(1, AT_ONCE[self._device] // size))
        ]
        for group in track(groups, title) if title else groups:
            places = masks[group].nonzero()[:, 1].view(len(group), -1).contiguous()
            seen = self._run(patches[images[group, None], places], places)
            features[group, : seen.shape[1]] = seen.half()
        return Views(images, masks, features)

    def _run(self, patches: Tensor, places: Tensor) -> Tensor:
        if self._on_gpu is None:
            return torch.from_numpy(self._session(patches.numpy(), places.numpy()))
        seen: Tensor = self._on_gpu(patches.to(self._device), places.to(self._device))
        return seen.cpu()


def export_backbone(backbone: Backbone, examples: Tensor) -> bytes:
    """In 8-bit integers, unless that changes what it sees in the images `examples`."""
    places = torch.arange(PATCHES).repeat(len(examples), 1)
    trials = [(examples, places), (examples[:, ::7].contiguous(), places[:, ::7].contiguous())]

    def file(in_bytes: bool) -> bytes:
        graph = Graph()
        output = backbone.to_onnx(graph, "patches", "places", in_bytes)
        return graph.file({"patches": examples, "places": places}, output, free_axes=2)

    if backbone.layout.width >= LEAST_WIDTH_FOR_BYTES:
        content = file(in_bytes=True)
        session = Session(content)
        if all(_likeness(backbone, session, *trial) >= LEAST_LIKENESS for trial in trials):
            return content
        say("This backbone loses too much in 8-bit integers. It stays in floats, which are slower.")
    content = file(in_bytes=False)
    for trial in trials:
        check("backbone", backbone, content, trial)
    return content


def _likeness(backbone: Backbone, session: Session, patches: Tensor, places: Tensor) -> float:
    """Each image is run alone, as it is served, since a batch shares one scale of integers."""
    pairs = zip(patches.split(1), places.split(1), strict=True)
    served = torch.cat([torch.from_numpy(session(p.numpy(), at.numpy())) for p, at in pairs])
    return float(torch.cosine_similarity(served, backbone(patches, places), 2).mean())
