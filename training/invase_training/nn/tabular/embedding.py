"""Embeddings: one short vector for each code of each column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from onnx import TensorProto
from torch import Tensor, nn

from invase_service.modalities.table.encoding import FIRST_VALUE, MISSING
from invase_training.nn.onnx_graph import Graph, Operand
from invase_training.nn.tabular.digits import Digits

# In standard deviations. An outlier must not swamp a network's other inputs.
MAX_SCALE = 5
# A piecewise-linear curve has this many segments, between normal scores of ±CURVE_RANGE. More
# segments follow finer detail, with fewer rows to learn each from.
COARSE_KNOTS, CURVE_RANGE = 16, 3
# Thresholds are initialised between normal scores of ± this, where most rows lie.
THRESHOLD_RANGE = 1.5
# A threshold's log slope starts low, learns this much faster than other weights so that it can
# become a step in a short training, and is capped so that its gradient does not vanish.
START_LOG_SLOPE, SHARPENING, MAX_LOG_SLOPE = 1, 3, 5
# Shrinkage of a rare category's vector, against overfitting. With this many rows it is halved.
SHRINKAGE_ROWS = 20
# The initial scale of free vectors, smaller than that of an ordered column's values.
FREE_INIT_STD = 0.5
# Small, so that the weight penalty makes it costly for a predictor to decode the mask itself.
VISIBLE_INDICATOR = 0.1
# The size of a category's random embedding. More separates categories, but widens the first layer.
PLAIN_CATEGORY_CHANNELS = 5


@dataclass(frozen=True)
class Column:
    """What the networks know of a column: how many rows had each code, and where its bins lie."""

    counts: Tensor
    centres: Tensor | None = None
    """A value for each bin of an ordered column; None for categories."""
    parts: tuple["Column", ...] = ()
    """For a date or a text, its codes' further digits. The fields above describe the first."""

    @property
    def has_cyclical_features(self) -> bool:
        """Cyclical date features are ordered. The digit that marks special values is not."""
        return self.centres is not None and any(part.centres is not None for part in self.parts)

    def scales(self) -> Tensor:
        """Each code's normal score, rank and standard score; zero where it has no order."""
        scales = torch.zeros(3, len(self.counts))
        counts = self.counts[FIRST_VALUE:].double()
        if self.centres is None or counts.sum() == 0:
            return scales
        shares = counts / counts.sum()
        ranks = (shares.cumsum(0) - shares / 2).clamp(1e-4, 1 - 1e-4)
        values = self.centres / self.centres.abs().max().clamp_min(1e-300)
        for row, scale in enumerate([torch.special.ndtri(ranks), ranks, values]):
            centred = scale - (shares * scale).sum()
            std = (shares * centred.square()).sum().sqrt().clamp_min(1e-12)
            scales[row, FIRST_VALUE:] = (centred / std).clamp(-MAX_SCALE, MAX_SCALE)
        return scales


def unpack(columns: Sequence[Column]) -> tuple[Digits, list[Column]]:
    """How to take these columns' codes apart, and a plain column for each digit."""
    digits = Digits([[len(part.counts) for part in (c, *c.parts)] for c in columns])
    extra = [part for column in columns for part in column.parts]
    return digits, [*(replace(column, parts=()) for column in columns), *extra]


class Lookup(nn.Module):
    """Codes [rows, all columns] to vectors [rows, used columns, channels], from a fixed table."""

    used: Tensor
    offsets: Tensor
    vectors: Tensor

    def __init__(
        self, used: Tensor, offsets: Tensor, vectors: Tensor, digits: Digits | None = None
    ) -> None:
        """`offsets` say where each digit's rows start. By default a column is one digit."""
        super().__init__()
        sizes = offsets.diff(append=torch.tensor([len(vectors)]))
        self.digits = digits or Digits(sizes[:, None].tolist())
        self.register_buffer("used", used)
        self.register_buffer("offsets", offsets)
        self.register_buffer("vectors", vectors)
        self.channels = vectors.shape[1]

    def forward(self, codes: Tensor) -> Tensor:
        return self.at(self.indices(codes))

    def at(self, indices: Tensor) -> Tensor:
        return self.digits.joined(nn.functional.embedding(indices, self.vectors))

    def indices(self, codes: Tensor) -> Tensor:
        """The rows in the table of the used columns' digits."""
        return self.digits(codes.index_select(1, self.used)) + self.offsets

    def only(self, kept: Tensor) -> "Lookup":
        """For those of the used columns that the mask keeps."""
        owners, sizes = self.digits.owners, self.digits.sizes
        digits = Digits([sizes[owners == column].tolist() for column in kept.nonzero()[:, 0]])
        vectors = self.vectors[kept[owners].repeat_interleave(sizes)]
        return Lookup(self.used[kept], digits.sizes.cumsum(0) - digits.sizes, vectors, digits)

    def to_onnx(self, graph: Graph, codes: str, mask: str | None = None) -> str:
        """A column whose `mask` is 0 gets zeros."""
        if mask is None:
            return self.at_to_onnx(graph, self.vectors, self.indices_to_onnx(graph, codes))
        # To look up a row of zeros is much quicker than to multiply each short vector.
        shown = graph.op("Cast", graph.columns(mask, self.digits.owners), to=TensorProto.INT64)
        indices = graph.op("Mul", self.indices_to_onnx(graph, codes, first=1), shown)
        return self.at_to_onnx(graph, nn.functional.pad(self.vectors, (0, 0, 1, 0)), indices)

    def indices_to_onnx(self, graph: Graph, codes: str, first: int = 0) -> str:
        digits = graph.call(self.digits, graph.columns(codes, self.used))
        return graph.op("Add", digits, self.offsets + first)

    def at_to_onnx(self, graph: Graph, table: Operand, indices: str) -> str:
        return self.digits.joined_to_onnx(graph, graph.op("Gather", table, indices))


class Embedding(nn.Module):
    """A `Lookup` whose table is learnt.

    An ordered column gets a smooth scale and `steps` sigmoids that learn where a threshold lies
    and how sharp it is. All are functions of rank, so units do not matter. With `detailed`, it
    also gets a free curve, and a constant channel that tells a visible value from the zero vector
    of a hidden one. Categories and missing values get free vectors. That of a code that no training
    row had stays at zero, in the middle of the others. Each further digit of a date or a text adds
    a free vector, which starts at zero.
    """

    def __init__(
        self, columns: Sequence[Column], used: Tensor, steps: int, detailed: bool = False
    ) -> None:
        super().__init__()
        self.digits, columns = unpack([columns[index] for index in used.tolist()])
        sizes = torch.tensor([len(column.counts) for column in columns])
        self.used, self.offsets = used, sizes.cumsum(0) - sizes
        self.owner = torch.repeat_interleave(sizes)
        self.scales = torch.cat([column.scales() for column in columns], 1)
        is_value = torch.arange(len(self.owner)) - self.offsets[self.owner] >= FIRST_VALUE
        has_order = torch.tensor([column.centres is not None for column in columns])
        self.is_first = (self.owner < len(used)).float()
        self.ordered = (is_value & has_order[self.owner]) * self.is_first
        counts = torch.cat([column.counts for column in columns])
        self.shrinkage = counts / (counts + SHRINKAGE_ROWS) * (1 if detailed else 1 - self.ordered)

        self.detailed = detailed
        self.channels = 1 + steps + detailed
        self.mix = nn.Parameter(torch.tensor([[1.0], [0.0], [0.0]]).repeat(1, len(columns)))
        spaced = (torch.arange(steps)[:, None] + torch.rand(steps, len(columns))) / max(steps, 1)
        self.location = nn.Parameter(2 * THRESHOLD_RANGE * spaced - THRESHOLD_RANGE)
        self.sharpness = nn.Parameter(torch.zeros(steps, len(columns)))
        scattered = FREE_INIT_STD * torch.randn(1 + steps, len(counts))
        self.free = nn.Parameter(scattered * (self.is_first - self.ordered))
        self.curve = nn.Parameter(torch.zeros(1 + steps, len(columns) * (COARSE_KNOTS + 1)))
        along = (self.scales[0] + CURVE_RANGE) / (2 * CURVE_RANGE)
        position = along.clamp(0, 0.9999) * COARSE_KNOTS
        self.knot = self.owner * (COARSE_KNOTS + 1) + position.long()
        self.past_knot = position.frac()

    def table(self) -> Tensor:
        """[channels, codes]"""
        smooth = (_take(self.mix, self.owner) * self.scales).sum(0, keepdim=True)
        log_slope = (START_LOG_SLOPE + SHARPENING * self.sharpness).clamp(max=MAX_LOG_SLOPE)
        slope = _take(log_slope.exp(), self.owner)
        steps = 2 * torch.sigmoid(slope * (self.scales[0] - _take(self.location, self.owner))) - 1
        ordered = torch.cat([smooth, steps])
        if self.detailed:
            left, right = _take(self.curve, self.knot), _take(self.curve, self.knot + 1)
            ordered = ordered + torch.lerp(left, right, self.past_knot)
        table = ordered * self.ordered + self.free * self.shrinkage
        if self.detailed:
            table = torch.cat([table, self.is_first[None]])
        return table

    def forward(self, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        """A column whose `mask` is 0 gets zeros."""
        index = self.digits(codes.index_select(1, self.used)) + self.offsets
        vectors = _take(self.table(), index.flatten())
        # Masking is much quicker here than after the short axis of channels has moved last.
        if mask is not None:
            vectors = vectors * mask.index_select(1, self.digits.owners).flatten()
        vectors = vectors.T.reshape(*index.shape, self.channels)
        return self.digits.joined(vectors)

    def frozen(self) -> Lookup:
        return Lookup(self.used, self.offsets, self.table().detach().T.contiguous(), self.digits)


def _take(table: Tensor, index: Tensor) -> Tensor:
    # Of torch's ways to index, gather has by far the quickest backward pass on a CPU.
    return table.gather(1, index.expand(len(table), -1))


class PlainEmbedding(Lookup):
    """The published methods' fixed input: a value, and an indicator that it is visible.

    A number is its standard score. A category or a missing value is a random vector. A date's or a
    text's further digits add random vectors of their own.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        has_categories = any(column.centres is None or column.parts for column in columns)
        tables, extra = [], []
        for column in columns:
            table = torch.randn(
                len(column.counts), PLAIN_CATEGORY_CHANNELS if has_categories else 2
            )
            table *= column.counts[:, None] > 0
            if column.centres is not None:
                table[FIRST_VALUE:] = 0
                table[:, 1] = column.scales()[2]
            table[:, 0] = VISIBLE_INDICATOR
            if column.counts[MISSING]:
                table[MISSING, 0] = -1
            tables.append(table)
            for part in column.parts:
                points = torch.randn(len(part.counts), table.shape[1]) / len(column.parts) ** 0.5
                points[:, 0] = 0
                extra.append(points * (part.counts[:, None] > 0))
        tables += extra
        sizes = torch.tensor([len(table) for table in tables])
        offsets, digits = sizes.cumsum(0) - sizes, unpack(columns)[0]
        super().__init__(torch.arange(len(columns)), offsets, torch.cat(tables), digits)
