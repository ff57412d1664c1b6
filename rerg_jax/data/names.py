"""Telling names from ordinary words, with an English dictionary that keeps letter case.

Words of other languages are not in it, so they all count as possible names: the safe side for privacy.
"""

import functools
from collections.abc import Iterator
from typing import Any

import regex

from rerg_jax.data.tokens import LETTER

_JOINS_WORD = r"-|['’](?=\p{Lu}|\p{L}{3})"  # "O'Brien" and "o'brien", but not "Hana's" or "we'll"
_WORD = regex.compile(rf"(?<!{LETTER})[\p{{L}}&&{LETTER}](?:{LETTER}|\p{{M}}|(?:{_JOINS_WORD})\p{{L}})*", regex.V1)
_OPENS_SENTENCE = regex.compile(r"(?:^|[.!?:\n])[^\p{L}\p{N}]*$", regex.REVERSE)
_INTRODUCES = regex.compile(
    r"\b(?:name is|name's|this is|i['’]?m|i am|hi|hello|hey|dear|thanks|thank you|mr|mrs|ms|dr)[,.]? $",
    regex.IGNORECASE | regex.REVERSE,
)
_JOINS_NAME = (" ", "  ", " & ", "'s ", "’s ")
_LONGEST_WORD = 40


@functools.cache
def dictionary() -> Any:
    from spylls.hunspell import Dictionary

    return Dictionary.from_files("en_US")


@functools.lru_cache(maxsize=1 << 16)
def is_ordinary(word: str) -> bool:
    word = word.lower().replace("’", "'")
    return word.split("'")[0] in ("i", "ok") or (len(word) < _LONGEST_WORD and dictionary().lookup(word))


@functools.lru_cache(maxsize=1 << 16)
def may_be_name(word: str) -> bool:
    """True for "Okafor", which is no ordinary word, and for "smith", which is also a name."""
    if "-" in word:  # the dictionary takes "Min-jun" for two ordinary words
        return True
    return not is_ordinary(word) or (len(word) > 2 and bool(dictionary().dic.homonyms(word.capitalize())))


@functools.lru_cache(maxsize=1 << 10)
def singular(word: str) -> str:
    """Gives "city" for "cities", and nothing for a word that is no plural."""
    if word == "people":
        return "person"
    if not (word.islower() and word.endswith("s") and len("has") < len(word) < _LONGEST_WORD):
        return ""
    forms = dictionary().lookuper.good_forms(word)
    return next((form.stem for form in forms if form.suffix and form.suffix.flag == "S" and not form.prefix), "")


def find_names(text: str) -> Iterator[tuple[int, int]]:
    """Spans of capitalised names, and of lower-case ones that follow "my name is", "thanks" and the like."""
    words = [word for word in _WORD.finditer(text) if word[0] != "I"]

    def joined(place: int) -> bool:
        return place + 1 < len(words) and text[words[place].end() : words[place + 1].start()] in _JOINS_NAME

    place = 0
    while place < len(words):
        first, last = words[place], place
        if first[0][0].isupper():
            while joined(last) and words[last + 1][0][0].isupper():
                last += 1
            inside = not _OPENS_SENTENCE.search(text, max(0, first.start() - 8), first.start())
            found = inside or (may_be_name(first[0]) and last > place)
        else:
            found = bool(may_be_name(first[0]) and _INTRODUCES.search(text, max(0, first.start() - 12), first.start()))
            while found and last - place < 2 and joined(last) and may_be_name(words[last + 1][0]):
                last += 1
            found = found and (last > place or not is_ordinary(first[0]))
        if found:
            yield first.start(), words[last].end()
        place = last + 1 if found else place + 1
