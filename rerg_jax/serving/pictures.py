"""The pictures that go with a reply (section 3.3.2)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from rerg_jax.data.tokens import Token, detokenize, plain_key
from rerg_jax.metrics.agreement import grams, overlap, shared_grams
from rerg_jax.retrieval.retriever import Retrieved, Retriever

_AGREEMENT_TEMPERATURE = 0.02  # so low that one differing name outweighs any γ
_SEARCHED_PER_SENT = 4  # some of the nearest may be private


def weigh_by_reply(
    case_weights: Float[np.ndarray, " cases"], case_replies: Sequence[Sequence[Token]], reply: Sequence[Token]
) -> Float[np.ndarray, " cases"]:
    """γ, shifted to the cases that say what the reply says, so that words and picture agree."""
    agreement = overlap(shared_grams([*map(grams, case_replies), grams(reply)]), 0.5)[:-1, -1]
    values = {plain_key(token.text) for tokens in (*case_replies, reply) for token in tokens if token.key}
    stated = _stated(values, reply)
    agreement += [stated == _stated(values, case) for case in case_replies]
    weights = (case_weights + 1e-3) * np.exp((agreement - agreement.max(initial=0)) / _AGREEMENT_TEMPERATURE)
    return weights / max(weights.sum(), 1e-30)


def _stated(values: set[str], tokens: Sequence[Token]) -> set[str]:
    """By the text, since the decoder may spell a name in plain words and not copy it."""
    text = f" {plain_key(detokenize(tokens))} "
    return {value for value in values if f" {value} " in text}


def choose_pictures(
    retrieved: Retrieved, weights: Float[np.ndarray, " cases"], retriever: Retriever, count: int, selective: bool
) -> tuple[str, ...]:
    """The stored pictures nearest to Σ γₖ qₖ. `selective` sends none unless the weightier cases did."""
    situation, snapshot = retrieved.probe.query.situation, retriever.snapshot
    shown: dict[tuple[str, str], float] = {}
    share = 0.0
    for hit, weight in zip(retrieved.hits, weights.tolist(), strict=False):
        case = hit.indexed.case
        pictures = [picture for picture in case.pictures if retriever.filler.may_share(picture[1], case, situation)]
        share += weight * bool(pictures)
        for picture in pictures:
            shown[picture] = shown.get(picture, 0) + weight / len(pictures)
    if not shown or (selective and share < 0.5):
        return ()
    vectors = [
        weight * vector for (_, key), weight in shown.items() if (vector := snapshot.picture_vector(key)) is not None
    ]
    # With `selective`, a case's own picture counts beyond its likeness: the mean of two products is neither.
    scores = {name: weight * (selective or not vectors) for (name, _), weight in shown.items()}
    if vectors and (length := np.linalg.norm(query := np.sum(vectors, axis=0))):
        for name, key, cosine in snapshot.search_pictures(
            query / length, _SEARCHED_PER_SENT * count, retriever.held_out
        ):
            if name in scores or retriever.filler.may_share(key, None, situation):
                scores[name] = scores.get(name, 0) + cosine
    return tuple(sorted(scores, key=scores.__getitem__, reverse=True)[:count])
