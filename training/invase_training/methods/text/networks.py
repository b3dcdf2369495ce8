"""The two networks for text: one gives the words' terms, and one predicts from their sum."""

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from invase_service.arrays import Floats
from invase_service.modalities.text.terms import REACH, SLOTS
from invase_service.modalities.text.vocabulary import FIRST_KNOWN, PIECES, Codes, Vocabulary
from invase_training.methods.text.corpus import Line
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.outcomes import Gaussian, Outcome

# The width of a word's hidden layer, and of the two vectors by which it acts on its neighbours.
HIDDEN, RANK = 96, 24
DROPOUT = 0.2
# A sum is divided by the root of the number of words plus this, so a short text is not too sure.
EXTRA_WORDS = 3.0


def term_width(outcome: Outcome) -> int:
    """A term holds a score for each class, or one for a number."""
    return 1 if isinstance(outcome, Gaussian) else outcome.width


class Reader(nn.Module):
    """A word's term comes from its pretrained pieces, plus a weight if training knew the word.

    A pair's term is a product of its two words' vectors, so "not" can turn round a word that it
    was never seen with. Neighbours that training knew as a pair add a weight too.
    """

    def __init__(self, vectors: Tensor, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self.vectors, self.vocabulary, self.width = vectors, vocabulary, width
        self.hidden = nn.Linear(vectors.shape[1], HIDDEN)
        self.own, self.roles = nn.Linear(HIDDEN, width), nn.Linear(HIDDEN, 2 * RANK)
        nn.init.zeros_(self.own.weight)
        nn.init.zeros_(self.own.bias)
        self.bonds = nn.Parameter(torch.zeros(REACH, RANK, width))
        self.words = nn.Parameter(torch.zeros(FIRST_KNOWN + len(vocabulary.words), width))
        self.pairs = nn.Parameter(torch.zeros(1 + len(vocabulary.pairs), width))
        self.guesses = nn.Parameter(torch.zeros(len(self.words), 2 * width))

    def layers(self) -> list[nn.Parameter]:
        """All parameters but the `tables`."""
        linear = self.hidden, self.own, self.roles
        return [*(parameter for layer in linear for parameter in layer.parameters()), self.bonds]

    def tables(self) -> list[nn.Parameter]:
        """Those that have a row for each known word or pair."""
        return [self.words, self.pairs, self.guesses]

    @torch.no_grad()
    def read(self, line: Codes) -> Floats:
        """As the served network does."""
        pairs = self.vocabulary.pair_codes(line[:, 0])
        found: Floats = self(torch.tensor(line)[None], torch.tensor(pairs)[None]).numpy()
        return found.reshape(len(line), SLOTS, self.width)

    @torch.no_grad()
    def scale_layers(self, factor: float) -> None:
        for parameter in (self.own.weight, self.own.bias, self.bonds):
            parameter *= factor

    def forward(self, codes: Tensor, pairs: Tensor) -> Tensor:
        """[lines, words, SLOTS * width]"""
        parts = self._each_word(codes.flatten(0, 1)).unflatten(0, pairs.shape)
        return self._together(parts, pairs).flatten(2)

    def terms(self, codes: Tensor, line: Line) -> Tensor:
        """`forward` for training, which reads each spelling once however often it comes."""
        spellings, places = line.spellings.unique(return_inverse=True)
        return self._together(self._each_word(codes[spellings]).index_select(0, places), line.pairs)

    def _each_word(self, codes: Tensor) -> Tensor:
        words, pieces = codes[:, 0], codes[:, 1:]
        count = (pieces > 0).sum(1, keepdim=True).clamp_min(1)
        vector = functional.embedding_bag(pieces, self.vectors, mode="sum") / count.sqrt()
        # One draw for all words is far quicker than one for each, and does as well.
        vector = vector * functional.dropout(torch.ones(vector.shape[1]), DROPOUT, self.training)
        hidden = functional.dropout(self.hidden(vector).relu(), DROPOUT, self.training)
        own = self.own(hidden) + self.words.index_select(0, words)
        return (
            torch.cat([own, self.roles(hidden), self.guesses.index_select(0, words)], 1)
            * (words > 0)[:, None]
        )

    def _together(self, parts: Tensor, pairs: Tensor) -> Tensor:
        width = self.width
        own, as_first, as_second, *guesses = parts.split([width, RANK, RANK, width, width], -1)
        before = functional.pad(as_first, (0, 0, REACH, 0))
        shared = [
            (before[..., REACH - gap : -gap, :] * as_second) @ self.bonds[gap - 1]
            for gap in range(1, REACH + 1)
        ]
        shared[0] = shared[0] + functional.embedding(pairs, self.pairs, padding_idx=0)
        return torch.stack([own, *shared, *guesses], -2)

    def to_onnx(self, graph: Graph, codes: str, pairs: str) -> str:
        op = graph.op

        def linear(value: str, layer: nn.Linear) -> str:
            return op("Add", op("MatMul", value, layer.weight.T), layer.bias)

        def is_set(value: str) -> str:
            return op("Cast", op("Sign", value), to=onnx.TensorProto.FLOAT)

        words, pieces = graph.ops("Split", 2, codes, [1, PIECES], axis=2)
        count = op("Max", op("ReduceSum", is_set(pieces), [2]), 1.0)
        # The first layer is applied to every piece beforehand, which makes the file far smaller.
        projected = op("Gather", self.vectors @ self.hidden.weight.T, pieces)
        vector = op("Div", op("ReduceSum", projected, [2], keepdims=0), op("Sqrt", count))
        hidden, present = op("Relu", op("Add", vector, self.hidden.bias)), is_set(words)
        known = op("Squeeze", words, [2])
        weight, guesses = op("Gather", self.words, known), op("Gather", self.guesses, known)
        own = op("Mul", op("Add", linear(hidden, self.own), weight), present)
        roles = op("Mul", linear(hidden, self.roles), present)
        as_first, as_second = graph.ops("Split", 2, roles, [RANK, RANK], axis=2)
        before, shared = op("Pad", as_first, [0, REACH, 0, 0, 0, 0]), []
        for gap in range(1, REACH + 1):
            product = op("Mul", op("Slice", before, [REACH - gap], [-gap], [1]), as_second)
            shared.append(op("MatMul", product, self.bonds[gap - 1]))
        shared[0] = op("Add", shared[0], op("Gather", self.pairs, pairs))
        return op("Concat", own, *shared, op("Mul", guesses, present), axis=2)


class Predictor(nn.Module):
    """With no word shown it gives the prior, and with all of them it is the baseline."""

    def __init__(self, outcome: Outcome, prior: Tensor) -> None:
        super().__init__()
        self.outcome, self.prior, self.width = outcome, prior, term_width(outcome)
        self.offset = nn.Parameter(torch.zeros_like(prior))
        """What a whole text moves the output by, whatever its words."""
        self.trust = nn.Parameter(torch.zeros(3, 1))
        """How much more a sum counts where words are hidden, since those tend to agree with it."""

    def outputs(self, sums: Tensor, counts: Tensor, trust: Tensor | None = None) -> Tensor:
        share = counts[:, :1] / counts[:, 1:].clamp_min(1)
        shown, words = (counts + EXTRA_WORDS).log().chunk(2, 1)
        hiding = torch.cat([1 - share, (1 - share) * words, words - shown], 1)
        scores = sums * (hiding @ (self.trust if trust is None else trust) - words / 2).exp()
        # A number's spread is the same for any words. If it fell with each, all would be selected.
        spread = counts[:, :1].clamp_max(1) * self.offset[self.width :]
        return self.prior + torch.cat([share * self.offset[: self.width] + scores, spread], 1)

    def forward(self, sums: Tensor, counts: Tensor) -> Tensor:
        return self.outcome.distribution(self.outputs(sums, counts)).maximum(self._floor())

    def _floor(self) -> Tensor:
        """No class is given probability 0, so that every divergence is finite."""
        return torch.tensor(2.0**-30 if self.width > 1 else -torch.inf)

    def to_onnx(self, graph: Graph, sums: str, counts: str) -> str:
        op = graph.op
        share = op("Div", graph.column(counts, 0), op("Max", graph.column(counts, 1), 1.0))
        shown, words = graph.ops(
            "Split", 2, op("Log", op("Add", counts, EXTRA_WORDS)), [1, 1], axis=1
        )
        hidden = op("Sub", 1.0, share)
        hiding = op("Concat", hidden, op("Mul", hidden, words), op("Sub", words, shown), axis=1)
        gain = op("Exp", op("Sub", op("MatMul", hiding, self.trust), op("Mul", words, 0.5)))
        moves = op("Add", op("Mul", share, self.offset[: self.width]), op("Mul", sums, gain))
        if self.width < len(self.prior):
            spread = op("Mul", op("Min", graph.column(counts, 0), 1.0), self.offset[self.width :])
            moves = op("Concat", moves, spread, axis=1)
        output = op("Add", self.prior, moves)
        return op("Max", self.outcome.distribution_to_onnx(graph, output), self._floor())
