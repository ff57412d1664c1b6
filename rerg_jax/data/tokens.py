"""Tokens that give back the text exactly.

A token is a word, a whole value, or the marks and spacing between two of those (", " or "-"). The usual gap between
two words is not written down, so a word is the same token wherever it stands and can be copied anywhere.
"""

import functools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

# Scripts written without spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
LETTER = rf"[[\p{{L}}\p{{N}}_]--[{_UNSPACED}]]"
_RUN = rf"{LETTER}(?:{LETTER}|\p{{M}})*"
_DECIMAL = rf"\d+(?:[.,:]\d+)+(?!{LETTER})"
_WORD = regex.compile(rf"{_DECIMAL}|{_RUN}(?:['’]{_RUN})*|[{_UNSPACED}][{_UNSPACED}\p{{M}}]*", regex.V1)
# Finer than words, so that a value is found in "Hana's" or inside a Chinese clause.
_UNIT = regex.compile(rf"{_DECIMAL}|{_RUN}|[{_UNSPACED}]\p{{M}}*", regex.V1)
_UNSPACED_CHARACTER = regex.compile(rf"[{_UNSPACED}]")
_SPACE, _DASH = regex.compile(r"\p{Zs}"), regex.compile(r"[\u2010-\u2013]")
_EMOJI = regex.compile(r"\p{So}")
_NUMBER = regex.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.\d+")


class Token(NamedTuple):
    text: str
    kind: str = ""  # empty for words and marks; for a value, see `mentions.py`
    key: str = ""  # what other spellings of the value share
    roles: tuple[str, ...] = ()  # what the value is to its conversation, best first
    owner: str = ""  # key of the name that a phone number, email or address belongs to
    guard: str = ""  # key of the possibly personal detail that this token is part of


class Unit(NamedTuple):
    key: str
    start: int
    end: int


@functools.lru_cache(maxsize=1 << 16)
def is_mark(text: str) -> bool:
    return _UNIT.search(text) is None


def as_typed(text: str) -> str:
    """With a plain space or hyphen for each typographic one, such as a no-break space. No character moves."""
    return text if text.isascii() else _DASH.sub("-", _SPACE.sub(" ", text))


def _usual_gap(before: str, after: str) -> str:
    if before.isascii() and after.isascii():
        return " "
    return "" if _UNSPACED_CHARACTER.match(before[-1]) or _UNSPACED_CHARACTER.match(after[0]) else " "


def tokenize(text: str, values: Sequence[tuple[int, int, Token]] = ()) -> list[Token]:
    """Splits stripped `text` around `values`: (start, end, token) in order, each kept whole."""
    spans, position = [], 0
    for start, end, value in [*values, (len(text), len(text), None)]:
        spans += [(word.start(), word.end(), Token(word[0])) for word in _WORD.finditer(text, position, start)]
        if value is not None:
            spans.append((start, end, value))
        position = end
    tokens: list[Token] = []
    position = 0
    for start, end, token in spans:
        gap = text[position:start]
        if gap != (_usual_gap(tokens[-1].text, token.text) if tokens else ""):
            tokens.append(Token(gap))
        tokens.append(token)
        position = end
    if position < len(text):
        tokens.append(Token(text[position:] + " "))  # a last full stop is the same token as any other
    return tokens


def spaced(texts: Iterable[str]) -> list[str]:
    """Each token with the gap before it, so that they concatenate to the text."""
    pieces: list[str] = []
    previous = ""
    for text in texts:
        pieces.append(text if is_mark(previous) or is_mark(text) else _usual_gap(previous, text) + text)
        previous = text
    if pieces:
        pieces[0] = pieces[0].lstrip()
        pieces[-1] = pieces[-1].rstrip()
    return pieces


def detokenize(tokens: Iterable[Token]) -> str:
    return "".join(spaced(token.text for token in tokens))


@functools.lru_cache(maxsize=1 << 16)
def _unit_key(text: str) -> str:
    if _NUMBER.fullmatch(text):
        plain = text.replace(",", "")
        return plain.rstrip("0").rstrip(".") if "." in plain else plain
    return unicodedata.normalize("NFKC", text).casefold()


@functools.lru_cache(maxsize=1 << 14)
def units(text: str) -> tuple[Unit, ...]:
    return tuple(Unit(_unit_key(unit[0]), *unit.span()) for unit in _UNIT.finditer(text))


@functools.lru_cache(maxsize=1 << 16)
def plain_key(text: str) -> str:
    """The text without its case, marks and spacing."""
    return " ".join(map(_unit_key, _UNIT.findall(text)))


@functools.lru_cache(maxsize=1 << 16)
def message_key(text: str) -> str:
    """`plain_key`, with the emoji that can be all a message says."""
    return plain_key(text) + "".join(_EMOJI.findall(text))


def sentences(tokens: Sequence[Token]) -> list[list[Token]]:
    result: list[list[Token]] = [[]]
    for token in tokens:
        result[-1].append(token)
        if ends_sentence(token.text):
            result.append([])
    return [sentence for sentence in result if sentence]


_SENTENCE_END = regex.compile(r"[.!?؟।…]\S*\s|[。！？\n]")


@functools.lru_cache(maxsize=1 << 12)
def ends_sentence(text: str) -> bool:
    return is_mark(text) and _SENTENCE_END.search(text) is not None
