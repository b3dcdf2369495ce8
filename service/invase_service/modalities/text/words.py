"""Splitting a text into words with their spans, and quoting them in reasons."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import regex

from invase_service.arrays import Mask
from invase_service.modalities.text.plain_text import PlainText
from invase_service.parsing.cells import category_text, is_null

# A text model reads this many words of a text, from this many of its characters.
MAX_WORDS, MAX_CHARACTERS = 1000, 500_000
# These scripts put no space between words, so each of their characters stands for one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
# Marks, joiners and soft hyphens belong to the letter before them.
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}\u200c\u200d\u00ad]*+"
_SYMBOL = rf"(?=[{_UNSPACED}\p{{So}}\p{{Sc}}\p{{Extended_Pictographic}}])\X"
_WORD = regex.compile(rf"{_RUN}(?:(?:['\u2019]|(?<=\d)[.,](?=\d)){_RUN})*+|{_SYMBOL}", regex.V1)
# A reason quotes this many characters of a word, and this many selected words on each side.
_QUOTED_CHARACTERS, _QUOTED_NEIGHBOURS = 40, 3


@dataclass(frozen=True)
class Text:
    content: str
    """The text as it was sent."""
    words: list[str]
    """The words that are read, without markup or escapes."""
    spans: list[tuple[int, int]]
    """Where each starts and ends in `content`, in code points."""
    plain_spans: list[tuple[int, int]]
    """The same in the plain text."""
    is_truncated: bool
    """Whether the text was truncated to MAX_WORDS or MAX_CHARACTERS."""

    @classmethod
    def of(cls, value: Any, clean: bool = True) -> Self:
        """A missing value is an empty text, and a number is its digits. Raises `ParseError`."""
        if not isinstance(value, str):
            value = "" if is_null(value) else category_text(value)
        plain = PlainText(value[:MAX_CHARACTERS], clean)
        found = [match.span() for match in islice(_WORD.finditer(plain.text), MAX_WORDS + 1)]
        read = found[:MAX_WORDS]
        words = [plain.text[start:end] for start, end in read]
        spans = [plain.original_span(*span) for span in read]
        return cls(value, words, spans, read, len(found) > MAX_WORDS or len(value) > MAX_CHARACTERS)

    def word(self, index: int) -> str:
        return self.words[index]

    def sentence(self, index: int, selected: Mask) -> str:
        """The word, within its phrase if the words next to it are selected too."""
        first = last = index
        while first > max(0, index - _QUOTED_NEIGHBOURS) and selected[first - 1]:
            first -= 1
        while last < min(len(self.spans) - 1, index + _QUOTED_NEIGHBOURS) and selected[last + 1]:
            last += 1
        alone = f"“{self.phrase(index, index)}”"
        return alone if first == last else f"{alone} in “{self.phrase(first, last)}”"

    def phrase(self, first: int, last: int) -> str:
        """Whatever lay between two words becomes one space, so the phrase fits on a line."""
        phrase, spans = "", self.plain_spans
        for index in range(first, last + 1):
            word = self.word(index)
            phrase += " " * (index > first and spans[index - 1][1] < spans[index][0])
            phrase += word[:_QUOTED_CHARACTERS] + "…" * (len(word) > _QUOTED_CHARACTERS)
        return phrase


def count_words(text: str, clean: bool) -> int:
    """How many words `Text.of` reads, in a fraction of its time."""
    plain = PlainText(text[:MAX_CHARACTERS], clean).text
    return int(_WORD.subn("", plain, count=MAX_WORDS)[1])
