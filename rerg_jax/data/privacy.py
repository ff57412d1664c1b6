"""Which parts of a case may be somebody's personal details, and when those count as public.

A guarded token goes into another conversation's reply only if that conversation has it too, or it has `PUBLIC_VOTES`.
"""

import hashlib
import itertools
from collections.abc import Iterable, Sequence

from rerg_jax.data.names import is_ordinary, may_be_name
from rerg_jax.data.tokens import Token, as_typed, is_mark, plain_key

PUBLIC_VOTES = 3
_LONGEST_NAME = 3  # words; a longer run of unknown words is another language, and is guarded word by word


def detail_hash(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest()) >> 1


def _is_word(token: Token) -> bool:
    return not (token.kind or is_mark(token.text) or token.text.isdigit())


def _compounds(tokens: Sequence[Token]) -> list[list[Token]]:
    """Each token alone, except that a word keeps an odd space after it, and "jean-luc" is one name."""
    compounds: list[list[Token]] = []
    for place, token in enumerate(tokens):
        if place and not as_typed(token.text).strip(" "):
            compounds[-1].append(token)
        elif place > 1 and as_typed(tokens[place - 1].text) == "-" and _is_word(token) and _is_word(tokens[place - 2]):
            hyphen = compounds.pop()
            compounds[-1] += [*hyphen, token]
        else:
            compounds.append([token])
    return compounds


def _name_like(compound: Sequence[Token]) -> bool:
    return any(_is_word(token) and may_be_name(token.text) for token in compound)


def _guarded_together(tokens: Sequence[Token]) -> list[Token]:
    guard = plain_key(" ".join(token.text for token in tokens))
    return [token if is_mark(token.text) else token._replace(guard=guard) for token in tokens]


def with_guards(tokens: Sequence[Token]) -> tuple[Token, ...]:
    """Guards every value but times of day and small numbers, and every word that could be a name."""
    guarded = []
    for name_like, group in itertools.groupby(_compounds(tokens), _name_like):
        run = list(group)
        if not name_like:
            for token in itertools.chain(*run):
                harmless = token.kind == "time" or (token.kind == "number" and len(token.key) <= 2)
                guarded.append(token if harmless else token._replace(guard=token.key))
        elif 1 < len(run) <= _LONGEST_NAME:  # "john smith" is personal even where each of its words is common
            guarded += _guarded_together(list(itertools.chain(*run)))
        else:
            for compound in run:
                word, *others = filter(_is_word, compound)
                plain = not others and word.text.islower() and is_ordinary(word.text)
                guarded += compound if plain else _guarded_together(compound)
    return tuple(guarded)


def cast_votes(brought_up: Iterable[str], repeated: Iterable[str], public: bool, correction: bool) -> dict[int, int]:
    """One dialogue's votes: `brought_up` by the assistant itself, or `repeated` from the user, state or facts."""
    keys = itertools.chain(brought_up, repeated if public else ())
    return dict.fromkeys(map(detail_hash, keys), PUBLIC_VOTES if public or correction else 1)
