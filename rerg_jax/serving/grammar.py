"""Fitting the words beside a value to it. They were copied from a case that had another value there.

The rules are English, and match no word of another language.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from rerg_jax.data.moments import MONTHS
from rerg_jax.data.names import singular
from rerg_jax.data.roles import Situation
from rerg_jax.data.tokens import Token

_DAYS_WITHOUT_ON = frozenset({"today", "tonight", "tomorrow", "yesterday", "later today"})
_SINGULAR_VERBS = {"are": "is", "were": "was"}
_DETERMINERS = frozenset({"a", "an", "the", "this", "that", "your", "our"})


def counted_nouns(replies: Iterable[Sequence[Token]]) -> dict[str, str]:
    """The plurals that follow a number in these replies, by their singulars."""
    pairs = (pair for reply in replies for pair in itertools.pairwise(reply))
    return {noun: word.text for number, word in pairs if number.text.isdecimal() and (noun := singular(word.text))}


def fit_to_values(sentence: Sequence[Token], situation: Situation, plurals: Mapping[str, str]) -> list[Token]:
    fitted: list[Token] = []
    for token in sentence:
        before = fitted[-1] if fitted else Token("")
        if before.text == "1" and _counts(before, token) and (noun := singular(token.text)):
            token = Token(noun)
            if len(fitted) > 2 and fitted[-3].text.lower() == "there" and fitted[-2].text in _SINGULAR_VERBS:
                fitted[-2] = Token(_SINGULAR_VERBS[fitted[-2].text])
        elif token.text in plurals and before.text.isdecimal() and before.text != "1" and _counts(before, token):
            if len(fitted) < 2 or fitted[-2].text.lower() not in _DETERMINERS:  # "a 3 day stay" is right
                token = Token(plurals[token.text])
        elif before.text == "on" and token.text.lower() in _DAYS_WITHOUT_ON and _has_value(fitted, token):
            fitted.pop()
        elif token.kind == "day" and before.text in MONTHS and not situation.has(before.text.lower()):
            # The user said "the 5th", and the month is only the one in which the cases took place.
            fitted.pop()
            if not fitted or fitted[-1].text.lower() != "the":
                fitted.append(Token("the" if fitted else "The"))
        fitted.append(token)
    return fitted


def _counts(number: Token, word: Token) -> bool:
    """A dictionary cannot tell "1 rooms" from "bus 1 leaves"."""
    is_count = any(role == "row_count" or "number_of" in role for role in number.roles)
    return not word.kind and (is_count or word.text == "people")


def _has_value(before: Sequence[Token], day: Token) -> bool:
    """Either the day is a value, or one stands before the "on". In "what is on today", neither is."""
    return bool(day.roles or (len(before) > 1 and before[-2].roles))
