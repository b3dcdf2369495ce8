"""What counts as a word, where each lies in a text, and how a reason quotes it."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import regex

from invase_service.arrays import Mask
from invase_service.parsing.cells import category_text, is_null

# A text model reads this many words of a text.
MAX_WORDS = 1000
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
    spans: list[tuple[int, int]]
    """Where each word that is read starts and ends, in code points."""
    is_cut: bool
    """Whether more words follow those."""

    @classmethod
    def of(cls, value: Any) -> Self:
        """A gap is an empty text, and a number is its digits. Raises `Unreadable`."""
        if not isinstance(value, str):
            value = "" if is_null(value) else category_text(value)
        spans = [match.span() for match in islice(_WORD.finditer(value), MAX_WORDS + 1)]
        return cls(value, spans[:MAX_WORDS], len(spans) > MAX_WORDS)

    @property
    def words(self) -> list[str]:
        return [self.content[start:end] for start, end in self.spans]

    def word(self, place: int) -> str:
        return self.content[slice(*self.spans[place])]

    def sentence(self, place: int, selected: Mask) -> str:
        """The word, within its phrase if the words next to it are selected too."""
        first = last = place
        while first > max(0, place - _QUOTED_NEIGHBOURS) and selected[first - 1]:
            first -= 1
        while last < min(len(self.spans) - 1, place + _QUOTED_NEIGHBOURS) and selected[last + 1]:
            last += 1
        alone = f"“{self.phrase(place, place)}”"
        return alone if first == last else f"{alone} in “{self.phrase(first, last)}”"

    def phrase(self, first: int, last: int) -> str:
        """Whatever lay between two words becomes one space, so the phrase fits on a line."""
        phrase = ""
        for place in range(first, last + 1):
            word = self.word(place)
            phrase += " " * (place > first and self.spans[place - 1][1] < self.spans[place][0])
            phrase += word[:_QUOTED_CHARACTERS] + "…" * (len(word) > _QUOTED_CHARACTERS)
        return phrase
