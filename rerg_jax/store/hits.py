"""Search results, in an order that does not depend on which index found them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int, Int64

# Equal texts get scores that differ in their last bits, by their batch and host. Their order must not.
TIE = 1e-5


class Hits(NamedTuple):
    """Best first, and among scores within `TIE` of each other the lowest id first."""

    ids: Int64[np.ndarray, " hits"]
    scores: Float32[np.ndarray, " hits"]


NO_HITS = Hits(np.empty(0, np.int64), np.empty(0, np.float32))


def best_first(ids: Int[np.ndarray, " n"], scores: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """The places of these scores in the order of `Hits`."""
    order = np.argsort(-scores)
    falling, levels = scores[order], np.zeros(len(order), np.int64)
    np.cumsum(falling[1:] < falling[:-1] - TIE, out=levels[1:])
    return order[np.lexsort((ids[order], levels))]


def best(ids: Int[np.ndarray, " n"], scores: Float[np.ndarray, " n"], k: int) -> Hits:
    scores = scores.astype(np.float32, copy=False)
    if 0 < k < len(ids):
        contenders = scores >= np.partition(scores, -k)[-k] - TIE
        ids, scores = ids[contenders], scores[contenders]
    order = best_first(ids, scores)[:k]
    return Hits(ids[order].astype(np.int64, copy=False), scores[order])


def merge(parts: Sequence[Hits], k: int) -> Hits:
    if len(parts) == 1:
        return parts[0]
    return best(np.concatenate([part.ids for part in parts]), np.concatenate([part.scores for part in parts]), k)
