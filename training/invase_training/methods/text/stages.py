"""The staged method for text: the baseline, the predictor, the penalty and the evaluator."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import CurvePoint, Target
from invase_service.modalities.text import phrases
from invase_service.modalities.text.negations import Negations
from invase_service.modalities.text.terms import read_whole
from invase_service.modalities.text.words import MAX_WORDS
from invase_training.core import penalty as penalties
from invase_training.core.progress import say, track
from invase_training.core.settings import Settings
from invase_training.core.ties import Ties
from invase_training.methods.text.corpus import Corpus, Spelt, random_shares
from invase_training.methods.text.linear_model import count_matrix, fit_weights, minimised
from invase_training.methods.text.networks import Predictor, Reader, term_width
from invase_training.nn.optimization import Descent
from invase_training.nn.outcomes import Outcome

# One text in this many, up to the limit, is kept out of a first fit, to choose on.
HELD_OUT_EVERY, MAX_HELD_OUT = 5, 2000
# The layers see each text this often, within these numbers of steps.
EPOCHS, FEWEST_STEPS, MOST_STEPS = 4, 150, 8000
BATCH, RATE, DECAY = 48, 4e-3, 0.1
# Each lesson hides about this share of the words, so that no word carries a text alone.
DROPPED_WORDS = 0.2
RIDGES = (0.5, 0.1, 0.02)
# The layers and the weights each count for a half, unless the held-out texts outweigh this.
BLEND_NATS = 2.0
# A word's guesses are drawn toward nothing, as if by this many more uses of it.
GUESS_DOUBT = 10.0
# The predictor is fitted on about this many random masks.
MASKS = 6000
# The penalty is this share of what a whole text tells. The curve shows these multiples of it.
WORD_SHARE, MULTIPLES, CURVE_TEXTS = 0.03, (0.125, 0.25, 0.5, 1, 2, 4, 8), 300
# The evaluator takes this many times the baseline's steps, and learns its weights at this rate.
EVALUATOR_STEPS, WEIGHT_RATE = 2, 0.03
TEXTS_AT_ONCE = 256


@dataclass
class Model:
    corpus: Corpus
    reader: Reader
    predictor: Predictor

    def sums(self, texts: list[Spelt], shares: Floats | None = None) -> tuple[Tensor, Tensor]:
        """What the predictor takes."""
        line = self.corpus.line(texts, shares)
        return line.sums(self.reader.terms(self.corpus.codes, line)), line.counts

    def outputs(self, texts: list[Spelt], shares: Floats | None = None) -> Tensor:
        return self.predictor.outputs(*self.sums(texts, shares))

    @torch.no_grad()
    def all_sums(self, texts: list[Spelt], shares: Floats | None = None) -> tuple[Tensor, Tensor]:
        parts = [slice(at, at + TEXTS_AT_ONCE) for at in range(0, len(texts), TEXTS_AT_ONCE)]
        found = [self.sums(texts[at], None if shares is None else shares[at]) for at in parts]
        return torch.cat([sums for sums, _ in found]), torch.cat([counts for _, counts in found])


@dataclass(frozen=True)
class TextEnsemble:
    """How the baseline's two parts are joined."""

    ridge: float
    layers: float
    weights: float
    offset: Tensor
    loss: float


@dataclass
class TextStages:
    corpus: Corpus
    vectors: Tensor
    targets: Tensor
    weights: Tensor
    """How much each text counts."""
    outcome: Outcome
    prior: Tensor
    settings: Settings

    def fit(self, target: Target, ties: Ties) -> tuple[Model, float, list[CurvePoint]]:
        """Also gives the penalty and its curve.

        A baseline is too sure of the texts that it was fitted on. So a first one leaves some out,
        everything else is settled on those, and then it is fitted again on all.
        """
        everything = np.arange(len(self.targets))
        rows, held = ties.hold(min(len(everything) // HELD_OUT_EVERY, MAX_HELD_OUT))
        self._counts = count_matrix(self.corpus)
        first = self._fit_layers(rows, "Learning from most of the texts")
        tried = {ridge: self._fit_weights(first, rows, ridge) for ridge in RIDGES}
        blends = [self._blend(first, held, *pair) for pair in tried.items()]
        blend = min(blends, key=lambda blend: blend.loss)
        _join(first, tried[blend.ridge], blend)
        say("Teaching the predictor")
        self._count_guesses(first, rows)
        self._fit_trust(first, held)
        penalty, curve = self._choose_penalty(first, target, held[:CURVE_TEXTS])

        model = self._fit_layers(everything, "Learning from all of the texts")
        _join(model, self._fit_weights(model, everything, blend.ridge), blend)
        self._count_guesses(model, everything)
        model.predictor.trust = first.predictor.trust
        return model, penalty, curve

    def evaluator(self, baseline: Model) -> Model:
        """A second network, which learns the baseline's answers under random masks."""
        model, texts = self._new_model(), self.corpus.texts
        reader = model.reader
        groups = [
            {"params": reader.layers()},
            {"params": reader.tables(), "lr": WEIGHT_RATE},
            {"params": [*model.predictor.parameters()], "weight_decay": 0.0},
        ]
        descent = Descent(groups, EVALUATOR_STEPS * self._steps(len(texts)), RATE, DECAY)
        for _ in track(descent, "Teaching the evaluator"):
            drawn = self.corpus.of(torch.multinomial(self.weights, BATCH, True).numpy())
            # Half are spliced from two texts, so that the baseline has not met them.
            distillation_rows = [*drawn[::2], *map(_spliced, drawn[1::2], drawn[::2])]
            taught = baseline.predictor(*baseline.all_sums(distillation_rows)).detach()
            output = model.outputs(distillation_rows, random_shares(BATCH))
            descent.step(self.outcome.cross_entropy(taught, output).mean())
            # For a number it is judged on its value alone, so it takes the baseline's spread.
            model.predictor.offset.data[reader.width :] = baseline.predictor.offset[reader.width :]
        reader.eval()
        return model

    def _new_model(self) -> Model:
        reader = Reader(self.vectors, self.corpus.vocabulary, term_width(self.outcome))
        return Model(self.corpus, reader, Predictor(self.outcome, self.prior))

    def _steps(self, texts: int) -> int:
        return int(self.settings.effort * np.clip(EPOCHS * texts / BATCH, FEWEST_STEPS, MOST_STEPS))

    def _loss(self, rows: Indices, output: Tensor) -> Tensor:
        return (self.outcome.cross_entropy(self.targets[rows], output) * self.weights[rows]).sum()

    def _fit_layers(self, rows: Indices, title: str) -> Model:
        model = self._new_model()
        for table in model.reader.tables():
            table.requires_grad_(False)
        descent = Descent(model.reader.layers(), self._steps(len(rows)), RATE, DECAY)
        epochs = range(len(descent) * BATCH // len(rows) + 1)
        batches = torch.cat([torch.randperm(len(rows)) for _ in epochs]).split(BATCH)
        shares = np.full(BATCH, 1 - DROPPED_WORDS)
        for _, batch in zip(track(descent, title), batches, strict=False):
            some = rows[batch.numpy()]
            descent.step(self._loss(some, model.outputs(self.corpus.of(some), shares)) / BATCH)
        model.reader.eval()
        return model

    def _fit_weights(self, model: Model, rows: Indices, ridge: float) -> Tensor:
        lengths = torch.tensor([[float(len(text))] * 2 for text in self.corpus.of(rows)])
        plain = Predictor(self.outcome, self.prior).requires_grad_(False)
        return fit_weights(
            self._counts[rows],
            self.targets[rows, : model.reader.width],
            lambda sums: self._loss(rows, plain.outputs(sums, lengths)),
            ridge,
        )

    def _blend(self, model: Model, held: Indices, ridge: float, weights: Tensor) -> TextEnsemble:
        by_layers, counts = model.all_sums(self.corpus.of(held))
        by_weights = torch.from_numpy(self._counts[held] @ weights.numpy())
        start = torch.cat([torch.full((2,), 0.5), torch.zeros_like(self.prior)])

        def objective(point: Tensor) -> Tensor:
            output = model.predictor.outputs(point[0] * by_layers + point[1] * by_weights, counts)
            doubt = BLEND_NATS * (point - start).square().sum()
            return self._loss(held, output + point[2:] * (counts[:, 1:] > 0)) + doubt

        best = minimised(objective, start)
        layers, counted = best[:2].clamp_min(0).tolist()
        return TextEnsemble(ridge, layers, counted, best[2:], objective(best).item())

    @torch.no_grad()
    def _count_guesses(self, model: Model, rows: Indices) -> None:
        """Each known word's mean term with the word before it, and with the word after it."""
        reader, codes = model.reader, self.corpus.codes
        totals = torch.zeros(2, len(reader.words), reader.width)
        counts = torch.full((2, len(reader.words), 1), GUESS_DOUBT)
        for some in np.array_split(rows, -(-len(rows) // TEXTS_AT_ONCE)):
            line = self.corpus.line(self.corpus.of(some))
            words = codes[line.spellings, 0].long()
            seconds = ((words[1:] > 0) & (words[:-1] > 0)).nonzero()[:, 0] + 1
            shared = reader.terms(codes, line)[seconds, 1]
            for side, met in enumerate([words[seconds], words[seconds - 1]]):
                totals[side].index_add_(0, met, shared)
                counts[side].index_add_(0, met, torch.ones(len(met), 1))
        reader.guesses.data = torch.cat([*(totals / counts)], 1)

    def _fit_trust(self, model: Model, held: Indices) -> None:
        """The predictor learns the baseline's answers under masks that know nothing of the text."""
        texts, repeats = self.corpus.of(held), -(-MASKS // len(held))
        full = model.predictor(*model.all_sums(texts)).detach().repeat(repeats, 1)
        masked = model.all_sums(texts * repeats, random_shares(len(full)))

        def objective(trust: Tensor) -> Tensor:
            output = model.predictor.outputs(*masked, trust)
            return self.outcome.cross_entropy(full, output).sum() + trust.square().sum()

        # Under 0, any word would make the others count for more just by being shown.
        model.predictor.trust.data = minimised(objective, model.predictor.trust.detach(), 0)

    @torch.no_grad()
    def _choose_penalty(
        self, model: Model, target: Target, rows: Indices
    ) -> tuple[float, list[CurvePoint]]:
        texts = self.corpus.of(rows)
        full = model.predictor(*model.all_sums(texts))
        information = float(self.outcome.divergence(full, self.prior).mean())
        unit = penalties.information_unit(information, len(self.targets))
        penalty = self.settings.penalty or WORD_SHARE * unit
        prices = [penalty * multiple for multiple in MULTIPLES]

        def predict(sums: Floats, counts: Floats) -> Floats:
            said: Floats = model.predictor(torch.from_numpy(sums), torch.from_numpy(counts)).numpy()
            return said

        totals, negations = np.zeros((len(prices), 2)), Negations(self.corpus.vocabulary.words)
        for text, whole in zip(texts, full.numpy(), strict=True):
            codes = self.corpus.codes.numpy()[text]
            terms = read_whole(model.reader.read, codes)
            budget = self.settings.max_features or MAX_WORDS
            selection = phrases.PhraseSelection(terms, negations.bound(codes), predict, budget)
            steps = phrases.walk(selection, target, whole[None], prices[0])
            for total, price in zip(totals, prices, strict=True) if steps else []:
                stop = min(steps, key=lambda step: step.loss + price * step.size)
                total += stop.size, stop.divergence
        return penalty, [
            CurvePoint(penalty=price, features_per_row=size, divergence=divergence)
            for price, (size, divergence) in zip(prices, totals / len(texts), strict=True)
        ]


def _join(model: Model, weights: Tensor, blend: TextEnsemble) -> None:
    reader = model.reader
    reader.scale_layers(blend.layers)
    reader.words.data, reader.pairs.data = (blend.weights * weights).tensor_split(
        [len(reader.words)]
    )
    model.predictor.offset.data = blend.offset


def _spliced(first: Spelt, second: Spelt) -> Spelt:
    return np.concatenate([first[: len(first) // 2], second[len(second) // 2 :]])
