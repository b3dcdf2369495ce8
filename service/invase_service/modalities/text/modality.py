"""A text model: its vocabulary, its two networks, and the search that selects phrases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Manifest
from invase_service.data.batch import Batch, listed
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.networks import Encoded
from invase_service.engine.streaming import Part, explain_table
from invase_service.engine.until_agreed import Search
from invase_service.engine.warnings import Warnings
from invase_service.errors import ErrorDetail, InvalidInput, quote
from invase_service.modalities.modality import FileJob, Limits, Modality
from invase_service.modalities.text import phrases
from invase_service.modalities.text.negations import Negations
from invase_service.modalities.text.terms import (
    PERMUTATIONS,
    SLOTS,
    full_terms,
    lengths_of,
    masked_terms,
    predicted,
    shapley_values,
)
from invase_service.modalities.text.vocabulary import (
    TOKENIZER_FILE,
    VOCABULARY_FILE,
    Codes,
    Vocabulary,
)
from invase_service.modalities.text.words import MAX_CHARACTERS, MAX_WORDS, Text, count_words
from invase_service.parsing.cells import ParseError
from invase_service.runtime.cancellation import checkpoint
from invase_service.runtime.session import Session


class TextModality(Modality):
    in_tables = True
    is_heavy = False
    takes_predictions = True
    variable_length = True
    names = [f"w{position}" for position in range(MAX_WORDS)]
    chunk_rows = 32
    part_rows = 100
    cost = 2000

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], limits: Limits) -> None:
        self._manifest, self._target, self.keys = manifest, manifest.target, manifest.feature_names
        self.example = {feature.name: feature.example for feature in manifest.features}
        self.vocabulary = Vocabulary.load(files[TOKENIZER_FILE], files[VOCABULARY_FILE])
        self._negations = Negations(self.vocabulary.words)
        # An older model that learnt markup as words needs it, so its texts are left as they are.
        self._clean = "plain_text" in manifest.input.layout or not self.vocabulary.has_markup()
        self._width = len(self._target.classes) or 1
        self._term_network = Session(files["terms.onnx"])
        self._predictor = Session(files["predictor.onnx"])

    def encode(self, batch: Batch, warnings: Warnings) -> Encoded:
        [key], texts = self.keys, []
        for row, value in enumerate(listed(batch.columns[0])):
            checkpoint()
            try:
                texts.append(text := Text.of(value, self._clean))
            except ParseError:
                detail = f"{quote(value)} is not text"
                raise InvalidInput([ErrorDetail(("instances", row, key), detail)]) from None
            if not text.spans:
                message = "The text has no words, so this is the prediction from nothing."
                warnings.add([row], "empty_text", message, key)
            if text.is_truncated:
                read = text.spans[-1][1] if len(text.spans) == MAX_WORDS else MAX_CHARACTERS
                message = (
                    f"Only the first {len(text.spans):,} words were read, which are the first "
                    f"{read:,} of the text's {len(text.content):,} characters."
                )
                warnings.add([row], "truncated", message, key)
        inputs = self.vocabulary.padded([self.vocabulary.codes(text.words) for text in texts])
        return Encoded(
            inputs,
            {"spans": lambda row, word: list(texts[row].spans[word])},
            partial(_describe, texts, np.zeros(inputs.shape[:2], dtype=bool)),
            values=texts,
            describe_among=lambda selected: partial(_describe, texts, selected),
        )

    def raw_lengths(self, batch: Batch, exact: bool) -> Iterator[int]:
        for text in batch.columns[0]:
            if not isinstance(text, str):
                yield 1
            elif exact:
                checkpoint()
                yield count_words(text, self._clean)
            else:
                yield min(len(text), MAX_WORDS)

    def lengths(self, inputs: Inputs) -> Indices:
        return lengths_of(inputs)

    def select(self, inputs: Inputs, threshold: float, budget: int) -> tuple[Floats, Floats]:
        """A phrase whose gain per word equals the penalty has a probability of 0.5."""
        penalty = self._manifest.settings.penalty
        phrase_penalty = penalty * threshold / max(1 - threshold, 1e-9)
        probabilities, fulls = np.zeros(inputs.shape[:2]), []
        for row, words in enumerate(self.lengths(inputs).tolist()):
            selection = self._selection(inputs[row, :words], budget)
            fulls.append(selection.full_prediction())
            steps = phrases.greedy_search(selection, self._target, fulls[-1], phrase_penalty)
            for step, gain in zip(steps, phrases.penalties(steps), strict=True):
                probabilities[row, step.start : step.end] = 1 - penalty / (gain + penalty)
        return probabilities, np.concatenate(fulls)

    def extend(self, search: Search) -> None:
        """Adds whole phrases, so that a negation is never separated from its word."""
        rows, selected = search.disagreeing(), search.selected
        for row, words in zip(rows, self.lengths(search.inputs[rows]).tolist(), strict=True):
            selection = self._selection(search.inputs[row, :words], search.budget)
            for word in selected[row].nonzero()[0].tolist():
                selection.show(word, word + 1)
            phrases.extend(selection, self._target, search.full[row, None], search.aim[row, None])
            selected[row, :words] = selection.shown
        search.masked[rows] = search.predict(search.inputs, rows, selected[rows])

    def full(self, inputs: Inputs) -> Floats:
        return self.masked(inputs, np.ones(inputs.shape[:2], dtype=bool))

    def masked(self, inputs: Inputs, mask: Mask) -> Floats:
        """No hidden word goes into a network. The predictor is told only how many there are."""
        sums, shown = masked_terms(self._read, inputs, mask).sums(len(inputs))
        return predicted(self._predictor, sums, shown, self.lengths(inputs))

    def effects(self, inputs: Inputs, mask: Mask, masked: Floats, toward: Indices) -> Floats:
        return self.word_effects(inputs, mask, toward, PERMUTATIONS)

    def word_effects(self, inputs: Inputs, mask: Mask, toward: Indices, orders: int) -> Floats:
        """Shapley values of the selected words. An absent word is masked."""
        effects, lengths = np.zeros(mask.shape), self.lengths(inputs)
        for row in np.flatnonzero(mask.any(1)):
            terms, shown, _ = masked_terms(self._read, inputs[row, None], mask[row, None])
            effects[row, mask[row]] = shapley_values(
                self._predictor, terms, shown, lengths[row], toward[row], orders
            )
        return effects

    def values_as_read(self, explanations: ExplanationBatch) -> list[list[Any]]:
        return [[text.content] for text in explanations.values]

    def explain_files(
        self, job: FileJob, explain: Callable[[Batch], ExplanationBatch]
    ) -> Iterator[Part]:
        source = job.open_table(self.keys)
        source.chunks = self.sized(source.chunks)
        return explain_table(source, self._manifest, explain, job.reading, job.predictions)

    def _selection(self, codes: Codes, budget: int) -> phrases.PhraseSelection:
        terms, bound = full_terms(self._read, codes), self._negations.bound(codes)
        return phrases.PhraseSelection(terms, bound, self._predictor, budget)

    def _read(self, sequence: Codes) -> Floats:
        if not len(sequence):
            return np.zeros((0, SLOTS, self._width), np.float32)
        terms = self._term_network(sequence[None], self.vocabulary.pair_codes(sequence[:, 0])[None])
        return terms.reshape(len(sequence), SLOTS, self._width)


def _describe(
    texts: Sequence[Text], selected: Mask, rows: Indices, words: Indices
) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    pairs = list(zip(rows.tolist(), words.tolist(), strict=True))
    values = [texts[row].word(word) for row, word in pairs]
    sentences = [texts[row].sentence(word, selected[row]) for row, word in pairs]
    return np.array(values, dtype=object), np.array(sentences, dtype=object)
