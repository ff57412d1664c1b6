"""Revise: the step after retrieve and reuse, which mends a candidate reply or turns it down."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rerg_jax.data.filling import HIDDEN, Filler
from rerg_jax.data.mentions import CONTACT_KINDS, FACT_KINDS, find_contacts_and_codes
from rerg_jax.data.moments import MONTHS
from rerg_jax.data.names import is_ordinary
from rerg_jax.data.roles import Situation, Value, field_value, row_name
from rerg_jax.data.tokens import Token, detokenize, sentences
from rerg_jax.serving.grammar import counted_nouns, fit_to_values


class Revised(NamedTuple):
    tokens: list[Token]  # empty when nothing could be kept
    notes: tuple[str, ...]


class Reviser:
    def __init__(self, situation: Situation, filler: Filler, past_replies: Sequence[Sequence[Token]] = ()) -> None:
        self._situation, self._filler = situation, filler
        addresses = [token for reply in past_replies for token in reply if token.kind == "address"]
        self._spellings = {token.key: token.text for token in reversed(addresses)}
        self._plurals = counted_nouns(past_replies)
        self._rows = {row_name(row): row for row in (*(situation.rows or ()), *situation.chosen_rows.values())}

    def revise(self, tokens: Sequence[Token]) -> Revised:
        kept: list[list[Token]] = []
        notes = []
        names = [token.key for token in tokens if token.kind == "name" or token.key in self._rows]
        about = names[:1] or [self._situation.subject]
        for sentence in sentences(_unglued(tokens)):
            about = [token.key for token in sentence if token.key in names] or about
            mended = [self._own_contact(token, about) if token.kind in CONTACT_KINDS else token for token in sentence]
            if fault := self._fault(mended, kept):
                notes.append(f"dropped a sentence that {fault}")
            else:
                notes += [
                    f"replaced another row's {old.kind}"
                    for old, new in zip(sentence, mended, strict=True)
                    if old != new
                ]
                kept.append(mended)
        fitted = (token for sentence in kept for token in fit_to_values(sentence, self._situation, self._plurals))
        return Revised(list(map(self._punctuated, fitted)), tuple(notes))

    def _punctuated(self, token: Token) -> Token:
        """Tables often lose an address's marks ("Flat 2 B"), which a past reply still has ("Flat 2-B")."""
        said = self._spellings.get(token.key)
        return token._replace(text=said) if said and _marks(said) > _marks(token.text) else token

    def _own_contact(self, contact: Token, about: Sequence[str]) -> Token:
        """`contact` if it belongs to a name that the sentence is about, or else that name's own, or else `HIDDEN`."""
        if not contact.owner or contact.owner in about or contact.key in about:
            return contact
        rows = [(name, self._rows[name]) for name in about if name in self._rows]
        own: list[Value] = [field_value(field, text, name) for name, row in rows for field, text in row.items()]
        if any(value.key == contact.key for value in own) or (contact.roles and not rows):
            return contact
        return next((self._filler.say(value) for value in own if value.kind == contact.kind), HIDDEN)

    def _fault(self, sentence: list[Token], earlier: list[list[Token]]) -> str:
        situation = self._situation
        if HIDDEN in sentence:
            return "was unfinished or needed a value that this conversation lacks"
        if sentence in earlier and len(sentence) > 2:
            return "was a repeat"
        if any(word.text in MONTHS and _is_no_day(after) for word, after in itertools.pairwise(sentence)):
            return "named a month and no day of it"
        if self._filler.is_grounded(situation):
            stated = (token for token in sentence if token.kind in FACT_KINDS or token.kind == "proper")
            if not all(situation.has(token.key) for token in stated):
                return "stated a name or contact that the facts lack"
        for is_value, run in itertools.groupby(sentence, lambda token: bool(token.kind)):
            # Values are checked where they are copied from, but words and digits can add up to a new one.
            composed = () if is_value else find_contacts_and_codes(detokenize(run))
            if not all(situation.has(mention.key) for mention in composed):
                return "made up a number or an address"
        return ""


def _marks(text: str) -> int:
    return sum(not (character.isalnum() or character.isspace()) for character in text)


def _is_no_day(token: Token) -> bool:
    return token.kind not in ("", "day", "number", "code") or token.text in MONTHS


def _unglued(tokens: Sequence[Token]) -> list[Token]:
    """People type "booked.Have fun", and the decoder copies the full stop that has no space after it."""
    spaced = list(tokens)
    for place, (mark, word) in enumerate(itertools.pairwise(tokens)):
        if mark.text in (".", "?", "!") and word.text.istitle() and len(word.text) > 1 and is_ordinary(word.text):
            spaced[place] = Token(f"{mark.text} ")
    return spaced
