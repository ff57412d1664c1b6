"""Nearest vectors by dot product: with ScaNN where it is installed, and with NumPy elsewhere."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float32, Int

from rerg_jax.store.arrays import map_array
from rerg_jax.store.entries import Vector, Vectors
from rerg_jax.store.hits import NO_HITS, TIE, Hits, best
from rerg_jax.store.partition import Partition

try:
    from scann.scann_ops.py import scann_ops_pybind as scann
except ImportError:  # it has wheels only for Linux, up to Python 3.13
    scann = None

TREE_FROM = 20_000  # rows; below this, brute force takes a millisecond or two
ROUNDING = 1e-5  # how far a matrix product of unit vectors may be from the same sum taken row by row
SCORES_AT_ONCE = 2**24  # bounds the memory of an exact search
_QUERIES_WORTH_A_PRODUCT = 16

Allowed = Bool[np.ndarray, " rows"] | None


class DenseIndex:
    """ScaNN, a `Partition` or a matrix product proposes rows, which are then reordered by their exact scores.

    Reordering here, and not inside ScaNN, leaves a large index's vectors memory-mapped, and gives
    a row the same score in any index and any batch. `DenseIndex(vectors)` always searches exactly.
    """

    def __init__(self, vectors: Vectors, searcher: Any = None, has_tree: bool = False) -> None:
        self.vectors = vectors
        self._searcher = searcher
        self._has_tree = has_tree

    @classmethod
    def build(cls, vectors: Vectors) -> "DenseIndex":
        vectors = require_finite(vectors)
        if len(vectors) < TREE_FROM:
            return cls._brute_force(vectors)
        leaves = _leaf_count(len(vectors))
        if scann is None:
            return cls(vectors, Partition.build(vectors, leaves))
        builder = scann.builder(vectors, 10, "dot_product")
        # ScaNN's random start has no seed, and its k-means++ has: a resumed run must find the same neighbours.
        builder.tree(leaves, leaves, 50 * leaves, training_iterations=8, spherical=True, random_init=False)
        builder.score_ah(2, training_sample_size=5_000)
        return cls(vectors, builder.build(), has_tree=True)

    @classmethod
    def _brute_force(cls, vectors: Vectors) -> "DenseIndex":
        if scann is None or not 0 < len(vectors) < TREE_FROM:
            return cls(vectors)
        return cls(vectors, scann.builder(require_finite(vectors), 10, "dot_product").score_brute_force().build())

    def save(self, directory: str | os.PathLike[str]) -> None:
        Path(directory).mkdir(parents=True, exist_ok=True)
        np.save(Path(directory, "vectors.npy"), self.vectors)
        if isinstance(self._searcher, Partition):
            self._searcher.save(Path(directory, "partition"))
        elif self._has_tree:
            self._searcher.serialize(os.fspath(directory), relative_path=True)  # or a copy would read the original

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> "DenseIndex":
        vectors = map_array(Path(directory, "vectors.npy"))
        if Path(directory, "partition").exists():
            return cls(vectors, Partition.load(Path(directory, "partition")))
        assets = Path(directory, "scann_assets.pbtxt")
        if scann is None or not assets.exists():
            return cls._brute_force(vectors)
        # Not scann.load_searcher, which unpickles a file of ids if the folder has one.
        searcher = scann.scann_pybind.ScannNumpy(os.path.abspath(directory), assets.read_text())
        return cls(vectors, scann.ScannSearcher(searcher), has_tree=True)

    def __len__(self) -> int:
        return len(self.vectors)

    def search(
        self, queries: Vectors, k: int, allowed: Allowed = None, exclude: Sequence[slice] | None = None
    ) -> list[Hits]:
        """For each query, the best `k` rows that are allowed and outside its own slice of `exclude`; fewer only
        when there are no more."""
        queries = require_finite(queries)
        if not (len(self) and len(queries) and k):
            return [NO_HITS] * len(queries)
        if queries.shape[1:] != self.vectors.shape[1:]:
            raise ValueError(f"Queries of shape {queries.shape} do not fit vectors of shape {self.vectors.shape}.")
        exclude = exclude or [slice(0, 0)] * len(queries)
        found: dict[int, Hits] = {}
        waiting = list(range(len(queries)))
        # Queries whose neighbours are mostly hidden get a wider search, and at last an exact one.
        for effort in (1, 8) if self._searcher else ():
            if not waiting:
                break
            for query, rows in zip(waiting, self._propose(queries[waiting], k, effort), strict=True):
                rows = rows[(rows < exclude[query].start) | (rows >= exclude[query].stop)]
                rows = rows if allowed is None else rows[allowed[rows]]
                if len(rows) >= k * (2 if self._has_tree else 1):  # hashed scores need spare rows to reorder
                    found[query] = self._reorder(rows, queries[query], k)
            waiting = [query for query in waiting if query not in found]

        step = max(1, SCORES_AT_ONCE // len(self))
        for start in range(0, len(waiting), step):
            batch = waiting[start : start + step]
            for query, scores in zip(batch, self._all_scores(queries[batch]), strict=True):
                scores[exclude[query]] = -np.inf
                rows = np.flatnonzero(np.isfinite(scores) if allowed is None else np.isfinite(scores) & allowed)
                if len(rows) > k:
                    rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k] - TIE - ROUNDING]
                found[query] = self._reorder(rows, queries[query], k)
        return [found[query] for query in range(len(queries))]

    def _all_scores(self, queries: Vectors) -> Float32[np.ndarray, "queries rows"]:
        # A matrix product wakes BLAS's threads, which then spin on the cores that the decoder is about to need.
        if len(queries) < _QUERIES_WORTH_A_PRODUCT:
            return np.vecdot(self.vectors, queries[:, None])
        return queries @ self.vectors.T

    def _propose(self, queries: Vectors, k: int, effort: int) -> list[Int[np.ndarray, " proposed"]]:
        count = min(len(self), effort * (3 * k + 70 if self._has_tree else k + 16))
        leaves = _leaf_count(len(self))
        if isinstance(self._searcher, Partition):
            return [self._searcher.propose(query, count, effort * max(32, leaves // 32)) for query in queries]
        visited = min(leaves, effort * max(64, leaves // 12)) if self._has_tree else None
        rows, scores = self._searcher.search_batched(queries, count, count, visited)
        # ScaNN pads a short answer with row 0 and a NaN score.
        real = ~np.isnan(scores)
        if not self._has_tree and count < len(self):  # an exact answer cannot hold only some of several equal rows
            real &= scores > scores[:, -1:] + TIE + ROUNDING
        return [row[kept].astype(np.int64) for row, kept in zip(rows, real, strict=True)]

    def _reorder(self, rows: Int[np.ndarray, " n"], query: Vector, k: int) -> Hits:
        return best(rows, np.einsum("nw,w->n", self.vectors[rows], query), k)


def require_finite(values: np.ndarray) -> np.ndarray:
    """The values as contiguous float32. A NaN that reached ScaNN would abort the process."""
    values = np.ascontiguousarray(values, np.float32)
    if not np.isfinite(values).all():
        raise ValueError("A vector holds NaN or infinity.")
    return values


def _leaf_count(rows: int) -> int:
    return math.isqrt(rows)
