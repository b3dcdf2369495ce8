"""The two networks for text: one gives the words' terms, and one predicts from their sum."""

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from invase_service.arrays import Floats
from invase_service.modalities.text.terms import SLOTS, WINDOW
from invase_service.modalities.text.vocabulary import FIRST_KNOWN, MAX_SUBWORDS, Codes, Vocabulary
from invase_training.methods.text.corpus import PackedTexts
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.outcomes import Gaussian, Outcome

# The width of a word's hidden layer, and the rank of its interactions with its neighbours.
HIDDEN, RANK = 96, 24
DROPOUT = 0.2
# A sum is divided by sqrt(words + this), so that a short text is not overconfident.
EXTRA_WORDS = 3.0


def term_width(outcome: Outcome) -> int:
    """A term holds a score for each class, or one for a number."""
    return 1 if isinstance(outcome, Gaussian) else outcome.width


class TermNetwork(nn.Module):
    """A word's term comes from its pretrained subwords, plus a weight if it is in the vocabulary.

    An interaction is a low-rank bilinear form of two words' vectors, so "not" can reverse a word
    that it was never seen with. A bigram in the vocabulary adds a weight too.
    """

    def __init__(self, vectors: Tensor, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self.vectors, self.vocabulary, self.width = vectors, vocabulary, width
        self.hidden = nn.Linear(vectors.shape[1], HIDDEN)
        self.main_effect, self.roles = nn.Linear(HIDDEN, width), nn.Linear(HIDDEN, 2 * RANK)
        nn.init.zeros_(self.main_effect.weight)
        nn.init.zeros_(self.main_effect.bias)
        self.interactions = nn.Parameter(torch.zeros(WINDOW, RANK, width))
        self.words = nn.Parameter(torch.zeros(FIRST_KNOWN + len(vocabulary.words), width))
        self.pairs = nn.Parameter(torch.zeros(1 + len(vocabulary.pairs), width))
        self.expected_interactions = nn.Parameter(torch.zeros(len(self.words), 2 * width))

    def layers(self) -> list[nn.Parameter]:
        """All parameters but the `tables`."""
        linear = self.hidden, self.main_effect, self.roles
        return [
            *(parameter for layer in linear for parameter in layer.parameters()),
            self.interactions,
        ]

    def tables(self) -> list[nn.Parameter]:
        """Those that have a row for each known word or pair."""
        return [self.words, self.pairs, self.expected_interactions]

    @torch.no_grad()
    def read(self, line: Codes) -> Floats:
        """As the served network does."""
        pairs = self.vocabulary.pair_codes(line[:, 0])
        found: Floats = self(torch.tensor(line)[None], torch.tensor(pairs)[None]).numpy()
        return found.reshape(len(line), SLOTS, self.width)

    @torch.no_grad()
    def scale_layers(self, factor: float) -> None:
        for parameter in (self.main_effect.weight, self.main_effect.bias, self.interactions):
            parameter *= factor

    def forward(self, codes: Tensor, pairs: Tensor) -> Tensor:
        """[lines, words, SLOTS * width]"""
        parts = self._encode_words(codes.flatten(0, 1)).unflatten(0, pairs.shape)
        return self._add_interactions(parts, pairs).flatten(2)

    def terms(self, codes: Tensor, line: PackedTexts) -> Tensor:
        """`forward` for training, which encodes each distinct surface form once."""
        form_ids, indices = line.form_ids.unique(return_inverse=True)
        return self._add_interactions(
            self._encode_words(codes[form_ids]).index_select(0, indices), line.pairs
        )

    def _encode_words(self, codes: Tensor) -> Tensor:
        words, subwords = codes[:, 0], codes[:, 1:]
        count = (subwords > 0).sum(1, keepdim=True).clamp_min(1)
        vector = functional.embedding_bag(subwords, self.vectors, mode="sum") / count.sqrt()
        # One dropout mask for all words is much faster than one for each, and works as well.
        vector = vector * functional.dropout(torch.ones(vector.shape[1]), DROPOUT, self.training)
        hidden = functional.dropout(self.hidden(vector).relu(), DROPOUT, self.training)
        main_effect = self.main_effect(hidden) + self.words.index_select(0, words)
        return (
            torch.cat(
                [
                    main_effect,
                    self.roles(hidden),
                    self.expected_interactions.index_select(0, words),
                ],
                1,
            )
            * (words > 0)[:, None]
        )

    def _add_interactions(self, parts: Tensor, pairs: Tensor) -> Tensor:
        width = self.width
        main_effect, as_first, as_second, *expected_interactions = parts.split(
            [width, RANK, RANK, width, width], -1
        )
        before = functional.pad(as_first, (0, 0, WINDOW, 0))
        shared = [
            (before[..., WINDOW - offset : -offset, :] * as_second) @ self.interactions[offset - 1]
            for offset in range(1, WINDOW + 1)
        ]
        shared[0] = shared[0] + functional.embedding(pairs, self.pairs, padding_idx=0)
        return torch.stack([main_effect, *shared, *expected_interactions], -2)

    def to_onnx(self, graph: Graph, codes: str, pairs: str) -> str:
        op = graph.op

        def linear(value: str, layer: nn.Linear) -> str:
            return op("Add", op("MatMul", value, layer.weight.T), layer.bias)

        def is_set(value: str) -> str:
            return op("Cast", op("Sign", value), to=onnx.TensorProto.FLOAT)

        words, subwords = graph.ops("Split", 2, codes, [1, MAX_SUBWORDS], axis=2)
        count = op("Max", op("ReduceSum", is_set(subwords), [2]), 1.0)
        # The first layer is applied to every subword in advance, which makes the file far smaller.
        projected = op("Gather", self.vectors @ self.hidden.weight.T, subwords)
        vector = op("Div", op("ReduceSum", projected, [2], keepdims=0), op("Sqrt", count))
        hidden, present = op("Relu", op("Add", vector, self.hidden.bias)), is_set(words)
        known = op("Squeeze", words, [2])
        weight, expected_interactions = (
            op("Gather", self.words, known),
            op("Gather", self.expected_interactions, known),
        )
        main_effect = op("Mul", op("Add", linear(hidden, self.main_effect), weight), present)
        roles = op("Mul", linear(hidden, self.roles), present)
        as_first, as_second = graph.ops("Split", 2, roles, [RANK, RANK], axis=2)
        before, shared = op("Pad", as_first, [0, WINDOW, 0, 0, 0, 0]), []
        for offset in range(1, WINDOW + 1):
            product = op("Mul", op("Slice", before, [WINDOW - offset], [-offset], [1]), as_second)
            shared.append(op("MatMul", product, self.interactions[offset - 1]))
        shared[0] = op("Add", shared[0], op("Gather", self.pairs, pairs))
        return op("Concat", main_effect, *shared, op("Mul", expected_interactions, present), axis=2)


class Predictor(nn.Module):
    """With no word shown it gives the prior, and with all of them it is the baseline."""

    def __init__(self, outcome: Outcome, prior: Tensor) -> None:
        super().__init__()
        self.outcome, self.prior, self.width = outcome, prior, term_width(outcome)
        self.offset = nn.Parameter(torch.zeros_like(prior))
        """A bias, applied in proportion to the fraction of words shown."""
        self.mask_scaling = nn.Parameter(torch.zeros(3, 1))
        """Scales the sum up when words are hidden, as those tend to agree with the shown ones."""

    def outputs(self, sums: Tensor, counts: Tensor, mask_scaling: Tensor | None = None) -> Tensor:
        share = counts[:, :1] / counts[:, 1:].clamp_min(1)
        shown, words = (counts + EXTRA_WORDS).log().chunk(2, 1)
        hiding = torch.cat([1 - share, (1 - share) * words, words - shown], 1)
        scores = (
            sums
            * (
                hiding @ (self.mask_scaling if mask_scaling is None else mask_scaling) - words / 2
            ).exp()
        )
        # The standard deviation ignores the words. If it fell with each, all would be selected.
        std = counts[:, :1].clamp_max(1) * self.offset[self.width :]
        return self.prior + torch.cat([share * self.offset[: self.width] + scores, std], 1)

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
        gain = op("Exp", op("Sub", op("MatMul", hiding, self.mask_scaling), op("Mul", words, 0.5)))
        moves = op("Add", op("Mul", share, self.offset[: self.width]), op("Mul", sums, gain))
        if self.width < len(self.prior):
            std = op("Mul", op("Min", graph.column(counts, 0), 1.0), self.offset[self.width :])
            moves = op("Concat", moves, std, axis=1)
        output = op("Add", self.prior, moves)
        return op("Max", self.outcome.distribution_to_onnx(graph, output), self._floor())
