"""Finding values in text by their form alone.

Kinds: email, phone, address, code (order numbers and the like), number, date, day, time and proper (a capitalised
name). A field's name can also make a value a `name`; any other field's value has the kind `value`.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import regex

from rerg_jax.data.moments import as_moment, find_moments
from rerg_jax.data.names import find_names
from rerg_jax.data.tokens import LETTER, as_typed, plain_key

CONTACT_KINDS = frozenset({"phone", "email", "address"})
FACT_KINDS = CONTACT_KINDS | {"name"}

_STREETS = "street|st|avenue|ave|road|rd|lane|ln|drive|boulevard|blvd|way|court|place|square|terrace|crescent|highway"
_NOT_A_STREET = "the|a|an|of|in|on|at|to|for|from|and|or|minutes?|mins?|hours?|great|good|nice"
_PATTERNS = {
    kind: regex.compile(rf"(?<!{LETTER})(?:{pattern})(?!{LETTER})", regex.V1 | regex.IGNORECASE)
    for kind, pattern in {
        "email": r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+",
        "phone": r"(?:\+|\((?=\d+\)))?\d(?=(?:[ ().-]{0,2}\d){6})\d*(?:(?:  ?|[.-]|\) ?| \()\d+){1,6}|\+\d{7,15}",
        "address": rf"\d{{1,5}}[a-z]?,? (?:(?!(?:{_NOT_A_STREET}) )[\w'’]+ ){{1,3}}(?:{_STREETS})",
        "code": rf"https?://\S*[\w/]|(?=(?:{LETTER}|[-/]){{0,24}}\d)(?={LETTER}{{4}}|[\w/-]{{6}}){LETTER}+(?:[-/]{LETTER}+)*",
        "number": r"\d+(?:[.,:]\d+)*",
    }.items()
}
_HAS_DIGIT_OR_LINK = regex.compile(r"[\d@/]")
_QUANTITY = regex.compile(r"\d{1,2}-\p{L}+", regex.V1)  # "4-star" is a number and a word, not a code


class Mention(NamedTuple):
    start: int
    end: int
    kind: str
    key: str


def without_overlaps[Span: tuple](best_first: Iterable[Span]) -> list[Span]:
    """Keeps each (start, end, ...) that overlaps no earlier one, and returns them in the text's order."""
    taken: set[int] = set()
    kept = []
    for span in best_first:
        if taken.isdisjoint(range(span[0], span[1])):
            taken.update(range(span[0], span[1]))
            kept.append(span)
    return sorted(kept, key=lambda span: span[0])


def _key(kind: str, text: str) -> str:
    return "".join(filter(str.isdigit, text)) if kind == "phone" else plain_key(text)


@functools.lru_cache(maxsize=1 << 14)
def find_mentions(text: str) -> tuple[Mention, ...]:
    text = as_typed(text)
    found = [Mention(m.start, m.end, m.kind, m.key) for m in find_moments(text)]
    if _HAS_DIGIT_OR_LINK.search(text):
        for kind, pattern in _PATTERNS.items():
            matches = (match for match in pattern.finditer(text) if not _QUANTITY.fullmatch(match[0]))
            found += [Mention(match.start(), match.end(), kind, _key(kind, match[0])) for match in matches]
    found.sort(key=lambda mention: mention.start - mention.end)
    found += [Mention(start, end, "proper", plain_key(text[start:end])) for start, end in find_names(text)]
    return tuple(without_overlaps(found))


def find_contacts_and_codes(text: str) -> list[Mention]:
    """Far quicker than `find_mentions` on the usual text, which has none."""
    mentions = find_mentions(text) if _HAS_DIGIT_OR_LINK.search(text) else ()
    return [mention for mention in mentions if mention.kind in CONTACT_KINDS or mention.kind == "code"]


@functools.lru_cache(maxsize=1 << 16)
def identify(value: str) -> tuple[str, str]:
    """The kind and key of a field's value."""
    if moment := as_moment(value := as_typed(value)):
        return moment.kind, moment.key
    kind = next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(value)), "value")
    return kind, _key(kind, value)
