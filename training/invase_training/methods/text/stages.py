"""The staged method for text: the baseline, the predictor, the penalty and the evaluator."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import CurvePoint, Target
from invase_service.modalities.text import phrases
from invase_service.modalities.text.negations import Negations
from invase_service.modalities.text.terms import full_terms
from invase_service.modalities.text.words import MAX_WORDS
from invase_training.core import penalty as penalties
from invase_training.core.progress import say, track
from invase_training.core.settings import Settings
from invase_training.core.ties import SplitConstraints
from invase_training.methods.text.corpus import Corpus, WordIds, random_shares
from invase_training.methods.text.linear_model import count_matrix, fit_weights, minimise_lbfgs
from invase_training.methods.text.networks import Predictor, TermNetwork, term_width
from invase_training.nn.optimization import OneCycleAdamW
from invase_training.nn.outcomes import Outcome

# One text in this many, up to the limit, is held out from a first fit for validation.
HELD_OUT_EVERY, MAX_HELD_OUT = 5, 2000
# The layers see each text this often, within these numbers of steps.
EPOCHS, MIN_STEPS, MAX_STEPS = 4, 150, 8000
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 48, 4e-3, 0.1
# Word dropout, so that a prediction does not rest on a single word.
WORD_DROPOUT = 0.2
RIDGES = (0.5, 0.1, 0.02)
# In nats: shrinkage of the neural and the linear model's ensemble weights towards 0.5 each.
ENSEMBLE_SHRINKAGE = 2.0
# A pseudo-count that shrinks a word's expected interactions towards zero.
INTERACTION_PSEUDO_COUNT = 10.0
# The predictor is fitted on about this many random masks.
MASKS = 6000
# The penalty is this fraction of a whole text's information. The curve shows these multiples.
WORD_SHARE, MULTIPLES, CURVE_TEXTS = 0.03, (0.125, 0.25, 0.5, 1, 2, 4, 8), 300
# The evaluator takes this many times the baseline's steps, and learns its weights at this rate.
EVALUATOR_STEPS, WEIGHT_RATE = 2, 0.03
CHUNK_TEXTS = 256


@dataclass
class Model:
    corpus: Corpus
    term_network: TermNetwork
    predictor: Predictor

    def sums(self, texts: list[WordIds], shares: Floats | None = None) -> tuple[Tensor, Tensor]:
        """What the predictor takes."""
        line = self.corpus.line(texts, shares)
        return line.sums(self.term_network.terms(self.corpus.codes, line)), line.counts

    def outputs(self, texts: list[WordIds], shares: Floats | None = None) -> Tensor:
        return self.predictor.outputs(*self.sums(texts, shares))

    @torch.no_grad()
    def all_sums(self, texts: list[WordIds], shares: Floats | None = None) -> tuple[Tensor, Tensor]:
        parts = [slice(at, at + CHUNK_TEXTS) for at in range(0, len(texts), CHUNK_TEXTS)]
        found = [self.sums(texts[at], None if shares is None else shares[at]) for at in parts]
        return torch.cat([sums for sums, _ in found]), torch.cat([counts for _, counts in found])


@dataclass(frozen=True)
class TextEnsemble:
    """How the baseline combines the neural model (`layers`) and the linear model (`weights`)."""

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
    """Sample weights."""
    outcome: Outcome
    prior: Tensor
    settings: Settings

    def fit(self, target: Target, ties: SplitConstraints) -> tuple[Model, float, list[CurvePoint]]:
        """Returns the model, the penalty and its curve.

        A baseline is overconfident on its training texts. So a first fit holds some out, the
        hyperparameters are chosen on those, and the model is then refitted on all.
        """
        everything = np.arange(len(self.targets))
        rows, held = ties.hold(min(len(everything) // HELD_OUT_EVERY, MAX_HELD_OUT))
        self._counts = count_matrix(self.corpus)
        first = self._fit_layers(rows, "Training on most of the texts")
        tried = {ridge: self._fit_weights(first, rows, ridge) for ridge in RIDGES}
        ensembles = [self._fit_ensemble(first, held, *pair) for pair in tried.items()]
        ensemble = min(ensembles, key=lambda ensemble: ensemble.loss)
        _apply_ensemble(first, tried[ensemble.ridge], ensemble)
        say("Training the predictor")
        self._fit_expected_interactions(first, rows)
        self._fit_mask_scaling(first, held)
        penalty, curve = self._choose_penalty(first, target, held[:CURVE_TEXTS])

        model = self._fit_layers(everything, "Training on all of the texts")
        _apply_ensemble(model, self._fit_weights(model, everything, ensemble.ridge), ensemble)
        self._fit_expected_interactions(model, everything)
        model.predictor.mask_scaling = first.predictor.mask_scaling
        return model, penalty, curve

    def evaluator(self, baseline: Model) -> Model:
        """A second network, distilled from the baseline under random masks."""
        model, texts = self._new_model(), self.corpus.texts
        term_network = model.term_network
        groups = [
            {"params": term_network.layers()},
            {"params": term_network.tables(), "lr": WEIGHT_RATE},
            {"params": [*model.predictor.parameters()], "weight_decay": 0.0},
        ]
        optimizer = OneCycleAdamW(
            groups, EVALUATOR_STEPS * self._steps(len(texts)), LEARNING_RATE, WEIGHT_DECAY
        )
        for _ in track(optimizer, "Training the evaluator"):
            drawn = self.corpus.of(torch.multinomial(self.weights, BATCH_SIZE, True).numpy())
            # Half are spliced from two texts, so that the baseline has not seen them.
            batch = [*drawn[::2], *map(_spliced, drawn[1::2], drawn[::2])]
            soft_targets = baseline.predictor(*baseline.all_sums(batch)).detach()
            output = model.outputs(batch, random_shares(BATCH_SIZE))
            optimizer.step(self.outcome.cross_entropy(soft_targets, output).mean())
            # Regression is evaluated on the mean alone, so copy the baseline's standard deviation.
            model.predictor.offset.data[term_network.width :] = baseline.predictor.offset[
                term_network.width :
            ]
        term_network.eval()
        return model

    def _new_model(self) -> Model:
        term_network = TermNetwork(self.vectors, self.corpus.vocabulary, term_width(self.outcome))
        return Model(self.corpus, term_network, Predictor(self.outcome, self.prior))

    def _steps(self, texts: int) -> int:
        return int(
            self.settings.effort * np.clip(EPOCHS * texts / BATCH_SIZE, MIN_STEPS, MAX_STEPS)
        )

    def _loss(self, rows: Indices, output: Tensor) -> Tensor:
        return (self.outcome.cross_entropy(self.targets[rows], output) * self.weights[rows]).sum()

    def _fit_layers(self, rows: Indices, title: str) -> Model:
        model = self._new_model()
        for table in model.term_network.tables():
            table.requires_grad_(False)
        optimizer = OneCycleAdamW(
            model.term_network.layers(), self._steps(len(rows)), LEARNING_RATE, WEIGHT_DECAY
        )
        epochs = range(len(optimizer) * BATCH_SIZE // len(rows) + 1)
        batches = torch.cat([torch.randperm(len(rows)) for _ in epochs]).split(BATCH_SIZE)
        shares = np.full(BATCH_SIZE, 1 - WORD_DROPOUT)
        for _, batch in zip(track(optimizer, title), batches, strict=False):
            some = rows[batch.numpy()]
            optimizer.step(
                self._loss(some, model.outputs(self.corpus.of(some), shares)) / BATCH_SIZE
            )
        model.term_network.eval()
        return model

    def _fit_weights(self, model: Model, rows: Indices, ridge: float) -> Tensor:
        lengths = torch.tensor([[float(len(text))] * 2 for text in self.corpus.of(rows)])
        plain = Predictor(self.outcome, self.prior).requires_grad_(False)
        return fit_weights(
            self._counts[rows],
            self.targets[rows, : model.term_network.width],
            lambda sums: self._loss(rows, plain.outputs(sums, lengths)),
            ridge,
        )

    def _fit_ensemble(
        self, model: Model, held: Indices, ridge: float, weights: Tensor
    ) -> TextEnsemble:
        by_layers, counts = model.all_sums(self.corpus.of(held))
        by_weights = torch.from_numpy(self._counts[held] @ weights.numpy())
        start = torch.cat([torch.full((2,), 0.5), torch.zeros_like(self.prior)])

        def objective(point: Tensor) -> Tensor:
            output = model.predictor.outputs(point[0] * by_layers + point[1] * by_weights, counts)
            shrinkage = ENSEMBLE_SHRINKAGE * (point - start).square().sum()
            return self._loss(held, output + point[2:] * (counts[:, 1:] > 0)) + shrinkage

        best = minimise_lbfgs(objective, start)
        layers, linear = best[:2].clamp_min(0).tolist()
        return TextEnsemble(ridge, layers, linear, best[2:], objective(best).item())

    @torch.no_grad()
    def _fit_expected_interactions(self, model: Model, rows: Indices) -> None:
        """Each known word's mean interaction with the previous word, and with the next."""
        term_network, codes = model.term_network, self.corpus.codes
        totals = torch.zeros(2, len(term_network.words), term_network.width)
        counts = torch.full((2, len(term_network.words), 1), INTERACTION_PSEUDO_COUNT)
        for some in np.array_split(rows, -(-len(rows) // CHUNK_TEXTS)):
            line = self.corpus.line(self.corpus.of(some))
            words = codes[line.form_ids, 0].long()
            seconds = ((words[1:] > 0) & (words[:-1] > 0)).nonzero()[:, 0] + 1
            shared = term_network.terms(codes, line)[seconds, 1]
            for side, word_codes in enumerate([words[seconds], words[seconds - 1]]):
                totals[side].index_add_(0, word_codes, shared)
                counts[side].index_add_(0, word_codes, torch.ones(len(word_codes), 1))
        term_network.expected_interactions.data = torch.cat([*(totals / counts)], 1)

    def _fit_mask_scaling(self, model: Model, held: Indices) -> None:
        """Fits the predictor's scaling to the baseline's predictions, under random masks."""
        texts, repeats = self.corpus.of(held), -(-MASKS // len(held))
        full = model.predictor(*model.all_sums(texts)).detach().repeat(repeats, 1)
        masked = model.all_sums(texts * repeats, random_shares(len(full)))

        def objective(mask_scaling: Tensor) -> Tensor:
            output = model.predictor.outputs(*masked, mask_scaling)
            return self.outcome.cross_entropy(full, output).sum() + mask_scaling.square().sum()

        # Below 0, any word would make the others count for more just by being shown.
        model.predictor.mask_scaling.data = minimise_lbfgs(
            objective, model.predictor.mask_scaling.detach(), 0
        )

    @torch.no_grad()
    def _choose_penalty(
        self, model: Model, target: Target, rows: Indices
    ) -> tuple[float, list[CurvePoint]]:
        texts = self.corpus.of(rows)
        full = model.predictor(*model.all_sums(texts))
        information = float(self.outcome.divergence(full, self.prior).mean())
        unit = penalties.information_unit(information, len(self.targets))
        penalty = self.settings.penalty or WORD_SHARE * unit
        candidates = [penalty * multiple for multiple in MULTIPLES]

        def predict(sums: Floats, counts: Floats) -> Floats:
            predicted: Floats = model.predictor(
                torch.from_numpy(sums), torch.from_numpy(counts)
            ).numpy()
            return predicted

        totals, negations = np.zeros((len(candidates), 2)), Negations(self.corpus.vocabulary.words)
        for text, whole in zip(texts, full.numpy(), strict=True):
            codes = self.corpus.codes.numpy()[text]
            terms = full_terms(model.term_network.read, codes)
            budget = self.settings.max_features or MAX_WORDS
            selection = phrases.PhraseSelection(terms, negations.bound(codes), predict, budget)
            steps = phrases.greedy_search(selection, target, whole[None], candidates[0])
            for total, candidate in zip(totals, candidates, strict=True) if steps else []:
                stop = min(steps, key=lambda step: step.loss + candidate * step.size)
                total += stop.size, stop.divergence
        return penalty, [
            CurvePoint(penalty=candidate, features_per_row=size, divergence=divergence)
            for candidate, (size, divergence) in zip(candidates, totals / len(texts), strict=True)
        ]


def _apply_ensemble(model: Model, weights: Tensor, ensemble: TextEnsemble) -> None:
    term_network = model.term_network
    term_network.scale_layers(ensemble.layers)
    term_network.words.data, term_network.pairs.data = (ensemble.weights * weights).tensor_split(
        [len(term_network.words)]
    )
    model.predictor.offset.data = ensemble.offset


def _spliced(first: WordIds, second: WordIds) -> WordIds:
    return np.concatenate([first[: len(first) // 2], second[len(second) // 2 :]])
