"""A frozen DINOv2 vision transformer that is given only the visible patches' tokens."""

import torch
import transformers
from torch import Tensor, nn

from invase_service.errors import InvaseError, printable
from invase_service.modalities.image.preprocessing import ImageLayout
from invase_training.methods.image.transformer_graph import TransformerGraph
from invase_training.methods.pretrained_source import PretrainedSource
from invase_training.nn.onnx_graph import Graph

GRID = 8
PATCHES = GRID**2
# Each patch is this many of the transformer's tokens along a side.
TOKENS = 2
# An unmasked image is downscaled to this many tokens a side, since that pass dominates the cost.
WHOLE_TOKENS = 10
# The ImageNet statistics that DINOv2 was trained with.
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    patch_positions: Tensor
    whole_positions: Tensor
    downscaling: Tensor
    pooling: Tensor
    projection: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        transformers.logging.disable_progress_bar()
        try:
            self.source = PretrainedSource(name, "config.json")
            revision = self.source.revision or "main"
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
        self.pixels, width = config.patch_size, config.hidden_size
        self.layout = ImageLayout(
            grid=GRID,
            patch_pixels=TOKENS * self.pixels,
            width=width,
            backbone=self.source.short_name,
        )
        self.layers, self.norm = model.encoder.layer, model.layernorm
        embeddings = model.requires_grad_(False).embeddings

        # The patch embedding as one product with raw pixels. Its bias is added to the positions.
        first = embeddings.patch_embeddings.projection
        assert first.bias is not None
        weights = first.weight.permute(2, 3, 1, 0) / torch.tensor(_STD)[:, None]
        bias = first.bias - (weights * torch.tensor(_MEAN)[:, None]).sum((0, 1, 2))
        self.register_buffer("projection", weights.flatten(0, 2) / 255)

        def positions(tokens: int) -> Tensor:
            blank, side = torch.zeros(1, 1 + tokens**2, width), tokens * self.pixels
            found: Tensor = embeddings.interpolate_pos_encoding(blank, side, side)[0, 1:]
            return found + bias

        self.cls_token = nn.Parameter(embeddings.cls_token + embeddings.position_embeddings[:, :1])
        by_patch = positions(GRID * TOKENS).reshape(GRID, TOKENS, GRID, TOKENS, width)
        self.register_buffer(
            "patch_positions", by_patch.transpose(1, 2).flatten(2, 3).flatten(0, 1)
        )
        self.register_buffer("whole_positions", positions(WHOLE_TOKENS))
        pixels = GRID * self.layout.patch_pixels
        self.register_buffer("downscaling", _resizing(pixels, WHOLE_TOKENS * self.pixels))
        overlaps = _overlaps(WHOLE_TOKENS, GRID)
        self.register_buffer("pooling", torch.kron(overlaps, overlaps))
        self.eval().requires_grad_(False)

    def forward(self, patches: Tensor, indices: Tensor) -> Tensor:
        """[images, 1 + visible patches, width]: the CLS token, then a vector for each patch."""
        count, shown = indices.shape
        if shown == PATCHES:
            side = self.layout.patch_pixels
            rows = patches.float().reshape(count, GRID, GRID, side, side * 3).transpose(2, 3)
            lower = self.downscaling @ rows.reshape(count, GRID * side, -1)
            small = self.downscaling @ lower.reshape(count, -1, GRID * side, 3)
            tokens = self._embed(small, WHOLE_TOKENS) + self.whole_positions
        else:
            tokens = self._embed(patches.float(), TOKENS) + self.patch_positions[indices].flatten(
                1, 2
            )
        hidden = torch.cat([self.cls_token.expand(count, -1, -1), tokens], 1)
        for layer in self.layers:
            hidden = layer(hidden)
        cls, tokens = self.norm(hidden).tensor_split([1], 1)
        if shown == PATCHES:
            return torch.cat([cls, self.pooling @ tokens], 1)
        return torch.cat([cls, tokens.unflatten(1, (shown, -1)).mean(2)], 1)

    def _embed(self, squares: Tensor, tokens: int) -> Tensor:
        """Cuts each image's squares into `tokens` tokens a side, and projects them."""
        cut = squares.reshape(len(squares), -1, self.pixels, tokens, self.pixels * 3)
        return cut.transpose(2, 3).reshape(len(squares), -1, len(self.projection)) @ self.projection

    def to_onnx(self, graph: Graph, patches: str, indices: str, quantized: bool) -> str:
        """As `forward`. If `quantized`, the transformer multiplies 8-bit integers."""
        op, side, width = graph.op, self.layout.patch_pixels, self.layout.width
        pixels = graph.floats(patches)
        is_whole = op("Equal", op("Shape", indices, start=1), [PATCHES])

        def embed(squares: str, tokens: int) -> str:
            cut = op("Reshape", squares, [0, -1, self.pixels, tokens, self.pixels * 3])
            flat = op(
                "Reshape", op("Transpose", cut, perm=[0, 1, 3, 2, 4]), [0, -1, len(self.projection)]
            )
            return op("MatMul", flat, self.projection)

        def whole() -> str:
            rows = op("Reshape", pixels, [0, GRID, GRID, side, side * 3])
            rows = op("Reshape", op("Transpose", rows, perm=[0, 1, 3, 2, 4]), [0, GRID * side, -1])
            lower = op("Reshape", op("MatMul", self.downscaling, rows), [0, 0, GRID * side, 3])
            # With channels last, this would be very many tiny products.
            small = op("MatMul", op("Transpose", lower, perm=[0, 1, 3, 2]), self.downscaling.T)
            small = op("Transpose", small, perm=[0, 1, 3, 2])
            return op("Add", embed(small, WHOLE_TOKENS), self.whole_positions)

        def visible() -> str:
            positions = op("Reshape", op("Gather", self.patch_positions, indices), [0, -1, width])
            return op("Add", embed(pixels, TOKENS), positions)

        each = op("Concat", op("Shape", indices, end=1), [1, 1], axis=0)
        tokens = graph.either(is_whole, whole, visible)
        hidden = op("Concat", op("Expand", self.cls_token, each), tokens, axis=1)
        hidden = TransformerGraph(graph, quantized).encoder(self.layers, self.norm, hidden)
        cls, encoded = op("Slice", hidden, [0], [1], [1]), op("Slice", hidden, [1], [2**31], [1])
        by_patch = graph.either(
            is_whole,
            lambda: op("MatMul", self.pooling, encoded),
            lambda: op(
                "ReduceMean", op("Reshape", encoded, [0, -1, TOKENS**2, width]), [2], keepdims=0
            ),
        )
        return op("Concat", cls, by_patch, axis=1)


def _resizing(before: int, after: int) -> Tensor:
    """[after, before]: the matrix that resizes one axis of an image."""
    identity = torch.eye(before)[None, None]
    resized: Tensor = nn.functional.interpolate(
        identity, (after, before), mode="bicubic", antialias=True
    )
    return resized[0, 0]


def _overlaps(tokens: int, patches: int) -> Tensor:
    """[patches, tokens]: along one side, the share of each patch that lies under each token."""
    fine = torch.eye(tokens).repeat_interleave(patches, 0)
    return fine.reshape(patches, tokens, tokens).mean(1)
