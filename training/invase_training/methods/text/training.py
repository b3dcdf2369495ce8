"""Training on a table's column of text."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Feature, Input
from invase_service.data.batch import listed
from invase_service.engine.engine import Engine
from invase_service.engine.networks import Networks
from invase_service.errors import InvaseError, quote
from invase_service.modalities.text.modality import TextModality
from invase_service.modalities.text.terms import lengths_of, masked_terms
from invase_service.modalities.text.vocabulary import FIRST_KNOWN, TOKENIZER_FILE, VOCABULARY_FILE
from invase_service.modalities.text.words import MAX_WORDS, Text
from invase_service.parsing.cells import ParseError
from invase_training.core.modality import (
    Description,
    Evaluator,
    Fitted,
    HeldOut,
    Highlighted,
    Network,
    ReportNouns,
    TrainingModality,
    UserModelOutputs,
)
from invase_training.core.progress import say
from invase_training.core.request import Request
from invase_training.core.settings import BACKBONE, Settings
from invase_training.core.split import check_enough
from invase_training.data.dataset import distributions, with_scale
from invase_training.data.raw import RawTable, take
from invase_training.data.splitting.plan import drop_zero_weight_rows, make_plan
from invase_training.methods.pretrained_source import ENCODER
from invase_training.methods.text.common_phrases import common_phrases
from invase_training.methods.text.corpus import Corpus, random_shares
from invase_training.methods.text.networks import term_width
from invase_training.methods.text.pretrained import load_pretrained
from invase_training.methods.text.stages import CHUNK_TEXTS, TextStages
from invase_training.nn.outcomes import Classes, Gaussian, Outcome
from invase_training.preparation import read_labelled

# The audit's arrays are as wide as its longest text. More rows would hardly change a score.
MAX_AUDITED = 5000
# The audit lists how often this many words are selected, the most selected first.
TALLIED_WORDS = 40
# Enough for exact Shapley values of seven words.
EXACT_PERMUTATIONS = 5040
# The export is checked on this many texts.
CHECKED_TEXTS = 100


class TextTraining(TrainingModality):
    exact_rows = 50
    checks_target_leakage = False
    sees_everything = True

    def __init__(self, request: Request, settings: Settings) -> None:
        _check(request, settings)
        table, labels, roles = read_labelled(request, settings)
        name = table.column(str(request.text), "--text")
        if name in roles.ignored or name == roles.split.time:
            raise InvaseError(f"--text: {quote(name)} is already named by another option.")
        if name in table.not_in_test:
            raise InvaseError(f"--test: the test table has no column {quote(name)}.")
        if skipped := int((~labels.present).sum()):
            say(f"Skipped {skipped:,} row(s) with no target.")
        labels = drop_zero_weight_rows(table, labels, roles.split)
        rows = np.flatnonzero(labels.present)
        values = listed(take(table.values(name), rows))
        _check_texts(table, name, rows, values)
        plan = make_plan(table, labels, {name: None}, roles.split)
        fitted, audited = plan.fitted, plan.audited[:MAX_AUDITED]

        target = with_scale(labels.target, labels.values[fitted, 0])
        targets = distributions(target, labels.values)
        self.outcome = Classes(len(target.classes)) if target.classes else Gaussian()
        given = plan.weights_of(fitted)
        weights = torch.ones(len(fitted)) if given is None else torch.from_numpy(given).float()
        self.prior = _prior(self.outcome, targets[fitted], weights)
        pretrained = load_pretrained(ENCODER if request.backbone == BACKBONE else request.backbone)
        width = term_width(self.outcome)
        corpus = Corpus([values[row] for row in fitted], pretrained.tokenizer, width)
        self._vocabulary = vocabulary = corpus.vocabulary
        self._ties = plan.ties.of(fitted)
        self._stages = TextStages(
            corpus, pretrained.vectors, targets[fitted], weights, self.outcome, self.prior, settings
        )

        inputs = vocabulary.padded([vocabulary.codes(Text.of(values[r]).words) for r in audited])
        self.held_out = HeldOut(inputs, targets[audited], -torch.arange(inputs.shape[1]))
        self.held_out.ties, self.held_out.weights = plan.ties.of(audited), plan.weights_of(audited)
        if target.imitates_model:
            truth = labels.truth
            known = None if truth is None else distributions(target, truth[rows[audited]])
            self.held_out.model = UserModelOutputs(False, known, {})
        example = corpus.example(targets[fitted, : len(target.classes) or 1].numpy())
        unused = "only the text is read"
        encoder = pretrained.source.short_name
        record, files = pretrained.source.attribution()
        self.description = Description(
            Input(kind="text", layout={"encoder": encoder, "plain_text": True}),
            [Feature(name=name, kind="words", example=example)],
            {column: roles.ignored.get(column, unused) for column in table.parts if column != name},
            target,
            len(fitted),
            files | {TOKENIZER_FILE: pretrained.tokenizer, VOCABULARY_FILE: vocabulary.dump()},
            plan.split,
            pretrained=record,
        )
        self.terms = ReportNouns(
            instance="text",
            features="words",
            fixed_selection="As many of each text's first words",
            stability="The selector reads the whole text to find its strongest words, so this is "
            "low for any text model. The table below is the test that matters.",
            reading=f"Only the column {quote(name)} was read, up to {MAX_WORDS:,} words of each "
            f"text. The model knows {len(vocabulary.words):,} words from training, and judges all "
            f"words by their pretrained vectors from {encoder} too.",
        )

    def fit(self) -> Fitted:
        target, corpus = self.description.target, self._stages.corpus
        self._model, penalty, curve = self._stages.fit(target, self._ties)
        texts = corpus.texts[:CHECKED_TEXTS]
        line = corpus.line(texts)
        # The texts' words, cut into three sequences of equal length.
        indices = torch.arange(len(line.pairs) // 3 * 3).view(3, -1)
        words = {"codes": corpus.codes[line.form_ids[indices]], "pairs": line.pairs[indices]}
        sums, counts = self._model.all_sums(texts, random_shares(len(texts)))
        networks = {
            "terms": Network(self._model.term_network, words, free_axes=2),
            "predictor": Network(self._model.predictor, {"sums": sums, "counts": counts}),
        }
        base = self.outcome.distribution(self.prior)[: term_width(self.outcome)]
        return Fitted(networks, penalty, curve, base.tolist())

    def fit_evaluator(self) -> Evaluator:
        model = self._stages.evaluator(self._model)

        @torch.no_grad()
        def evaluate(inputs: Tensor, mask: Tensor) -> Tensor:
            sums, shown = masked_terms(model.term_network.read, inputs.numpy(), mask.numpy()).sums(
                len(mask)
            )
            counts = np.stack([shown, lengths_of(inputs.numpy())], 1)
            return model.predictor.outputs(*(torch.tensor(a).float() for a in (sums, counts)))

        return lambda inputs, mask: torch.cat(
            [*map(evaluate, inputs.split(CHUNK_TEXTS), mask.split(CHUNK_TEXTS))]
        )

    def exact_effects(
        self, served: Networks, inputs: Inputs, mask: Mask, toward: Indices
    ) -> Floats:
        assert isinstance(served, TextModality)
        return served.word_effects(inputs, mask, toward, EXACT_PERMUTATIONS)

    def resample_hidden(self, inputs: Inputs, selected: Mask) -> Inputs:
        """Each hidden word is replaced by a random word of any text."""
        present, again = inputs[..., 0] > 0, inputs.copy()
        words, hidden = inputs[present], present & ~selected
        again[hidden] = words[torch.randperm(len(words)).numpy()[: hidden.sum()]]
        return again

    def phrases(self, engine: Engine) -> dict[str, list[Highlighted]]:
        return common_phrases(engine, self.held_out.inputs, self._vocabulary.words)

    def selection_items(self, selected: Mask) -> tuple[list[str], Mask]:
        """The most selected of the words that several training texts hold."""
        codes = np.where(selected, self.held_out.inputs[..., 0], 0)
        counts = Counter(code for row in codes for code in np.unique(row[row >= FIRST_KNOWN]))
        most = [code for code, _ in counts.most_common(TALLIED_WORDS)]
        holds = np.array([(codes == code).any(1) for code in most], dtype=bool)
        names = [self._vocabulary.words[code - FIRST_KNOWN] for code in most]
        return names, holds.reshape(len(most), len(codes)).T


def _check(request: Request, settings: Settings) -> None:
    if request.model or request.model_inputs:
        raise InvaseError(
            "--model is for tables. To explain your text model, give its outputs with "
            "--predictions."
        )
    if request.categorical or request.numeric or request.wording:
        raise InvaseError(
            "With --text only that column is read, and a reason is one of its words. "
            "Leave out --categorical, --numeric and --wording."
        )
    if settings.method != "staged":
        raise InvaseError("Text is trained with --method staged only.")


def _check_texts(table: RawTable, name: str, rows: Indices, values: list[object]) -> None:
    empty = cut = 0
    for row, value in zip(rows, values, strict=True):
        try:
            text = Text.of(value)
        except ParseError:
            place = f"Column {quote(name)}, {table.where(row)}"
            raise InvaseError(f"{place}: {quote(value)} is not text.") from None
        empty, cut = empty + (not text.spans), cut + text.is_truncated
    check_enough(len(values) - empty, f"rows with words in {quote(name)}")
    if empty:
        say(f"Warning: {empty:,} text(s) have no words.")
    if cut:
        say(f"Warning: only the first {MAX_WORDS:,} words of {cut:,} longer text(s) are read.")


def _prior(outcome: Outcome, targets: Tensor, weights: Tensor) -> Tensor:
    if isinstance(outcome, Classes):
        return outcome.prior(targets * weights[:, None])
    mean = (weights * targets[:, 0]).mean()
    std = (weights * (targets[:, 0] - mean).square()).mean().sqrt()
    return outcome.output_for(torch.stack([mean, std]))
