"""Undoing markup, escapes and typing variants, while tracking each character's origin."""

import html
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from html.entities import html5
from typing import TypeAlias

import regex

Match: TypeAlias = regex.Match[str]
_compile = partial(regex.compile, flags=regex.VERBOSE | regex.DOTALL)

_MAY_CHANGE = _compile(r"[^\x00-\x7f] | [&<`\\] | _x | ''")
# A drive letter starts a path, whose backslashes are not escapes. "Q:\nWhy" is not one.
_ESCAPE = _compile(r"""
    \b[A-Z]:\\ (?!n[^a-z]|r\\n) [^\s"]*+ (*SKIP)(*FAIL)
  | \\{1,4}+ (?: (?<space>[nrt]) | u(?<code>\p{AHex}{4}) | U(?<code>000\p{AHex}{5})
               | x(?<code>\p{AHex}{2}) | (?<literal>['"/]) )
  | _x(?<code>00[01]\p{AHex})_
""")
# "&amp;#39;" was escaped twice. Few names are safe without a semicolon: "&copy=1" is part of a URL.
_ENTITY = _compile(r"""
    &(?:amp;|AMP;|\#0{0,3}38;|\#x26;)*
    (?: \#(?<decimal>[0-9]{1,7}+);? | \#[xX](?<hex>\p{AHex}{1,6}+);?
      | (?<name>[A-Za-z][A-Za-z0-9]{1,31}+); | (?<name>amp|nbsp|quot|lt|gt)\b )
""")
_SURROGATE_PAIR = _compile(r"[\ud800-\udbff][\udc00-\udfff]")
# Each character that Latin-1 or Windows-1252 shows for a byte, and that byte.
_BYTES = {chr(byte): byte for byte in range(128, 256)} | {
    bytes([byte]).decode("cp1252", "ignore") or chr(byte): byte for byte in range(128, 160)
}
_TRAIL = "[" + "".join(char for char, byte in _BYTES.items() if byte < 0xC0) + "]"
# UTF-8 that was decoded as one of those, as in "isnâ€™t". Other lead bytes are too often real
# letters before punctuation, as in „Spaß“, and so is the last letter of “IRMÃ”.
_MOJIBAKE = _compile(
    rf"""(?!(?<=\p{{Lu}})Ã[”»…\xa0]) [ÂÃ]{_TRAIL}
    | â{_TRAIL}{{2}} | ï[\xb8\xbb]{_TRAIL} | ð{_TRAIL}{{3}}"""
)
_WIDE = _compile(r"[\p{Decomposition_Type=Wide}\p{Decomposition_Type=Small}]")
# No branch scans past the next place where it could start, which keeps the time linear.
_TAG = _compile(r"""(?i)
    <!-- (?:(?!<!--|-->).)*+ -->
  | <(?<hidden>script|style)\b[^<>]*+> (?:(?!</?(?:script|style)\b).)*+ </\g<hidden>>
  | <(?:!doctype|\?xml)\b[^<>]*+> | <!\[CDATA\[
  | <(?<slash>/)? (?<name>[a-z][a-z0-9:_-]*+)
    (?: \s++ (?: (?<attribute>[\w:-]++) \s*+=\s*+ (?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++)
               | (?:allowfullscreen|checked|controls|disabled|nowrap|selected)\b ) )*+
    \s*+ (?<slash>/)?>
""")
_END_TAG = _compile(r"</([A-Za-z][\w:-]*+)>")
# These elements do not break a word.
_INLINE = regex.compile("a|abbr|b|big|code|del|em|font|i|ins|mark|s|small|span|strong|u|wbr")
# These are often left unclosed.
_BLOCK = regex.compile("blockquote|body|br|d[dlt]|div|h[1-6r]|html|li|[ou]l|p|pre|t[dhr]|table")
# Joiners and variation selectors are part of the spelling in emoji and in many scripts.
_INVISIBLE = _compile(r"""
    (?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{P}]) \p{Default_Ignorable_Code_Point}++
  | [\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]++
""")
_APOSTROPHE = _compile(r"(?<=[\p{L}\p{M}]) (?:''|[`\x92\xb4\u02bc\u2018\u201b\u2032]) (?=\p{L})")


class PlainText:
    """A text as a reader sees it.

    Example:
        >>> plain = PlainText("<b>isn&#39;t</b>")
        >>> plain.text, plain.original_span(0, 5)
        ("isn't", (3, 12))
    """

    def __init__(self, original: str, clean: bool = True) -> None:
        self.text = original
        # For each pass, where its replacements start and end, in its output and in its input.
        self._passes: list[tuple[array[int], ...]] = []
        # Most texts have nothing to undo, and one scan is quicker than all the passes.
        if not clean or not _MAY_CHANGE.search(original):
            return
        self._replace(_WIDE, lambda match: unicodedata.normalize("NFKC", match[0]))
        self._replace(_ESCAPE, _unescaped)
        self._replace(_ENTITY, _entity)
        self._replace(_SURROGATE_PAIR, _joined_surrogates)
        self._replace(_MOJIBAKE, _as_utf8)
        closed = {name.lower() for name in _END_TAG.findall(self.text)}
        self._replace(_TAG, partial(_without_tag, closed))
        self._replace(_INVISIBLE, lambda match: "")
        self._replace(_APOSTROPHE, lambda match: "'")

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        """Where the characters `text[start:end]` came from. There must be at least one."""
        for starts, ends, old_starts, old_ends in reversed(self._passes):
            first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1
            is_inside = start < ends[first]
            start = old_starts[first] if is_inside else old_ends[first] + start - ends[first]
            end = old_ends[last] + max(0, end - ends[last])
        return start, end

    def _replace(self, pattern: regex.Pattern[str], replacement: Callable[[Match], str]) -> None:
        edits = starts, ends, old_starts, old_ends = tuple(array("i", [0]) for _ in range(4))

        def record(match: Match) -> str:
            new = replacement(match)
            if new != match[0]:
                starts.append(match.start() + ends[-1] - old_ends[-1])
                ends.append(starts[-1] + len(new))
                old_starts.append(match.start())
                old_ends.append(match.end())
            return new

        self.text = pattern.sub(record, self.text)
        if len(starts) > 1:
            self._passes.append(edits)


def _unescaped(match: Match) -> str:
    return chr(int(match["code"], 16)) if match["code"] else match["literal"] or " "


def _entity(match: Match) -> str:
    if name := match["name"]:
        return html5.get(f"{name};", f"&{name};")
    code = int(match["decimal"]) if match["decimal"] else int(match["hex"], 16)
    # Some exporters write an emoji as two surrogates, which `unescape` would discard.
    return chr(code) if 0xD800 <= code <= 0xDFFF else html.unescape(f"&#{code};")


def _joined_surrogates(match: Match) -> str:
    return str(match[0]).encode("utf-16", "surrogatepass").decode("utf-16")


def _as_utf8(match: Match) -> str:
    return bytes(_BYTES[char] for char in match[0]).decode(errors="ignore") or match[0]


def _without_tag(closed: set[str], match: Match) -> str:
    """A word in angle brackets, such as "<sigh>", is text unless something marks it as a tag."""
    name = (match["name"] or "").lower()
    if _INLINE.fullmatch(name):
        return ""
    is_marked = not name or name in closed or match["slash"] or match["attribute"]
    return " " if is_marked or _BLOCK.fullmatch(name) else match[0]
