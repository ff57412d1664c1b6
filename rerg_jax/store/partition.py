"""Vectors grouped by their nearest centre, so that a search reads only a few groups. For where ScaNN has no build."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int64
from scipy import sparse

from rerg_jax.store.arrays import map_array, ranges
from rerg_jax.store.entries import Vector, Vectors
from rerg_jax.store.hits import best

_SAMPLES_PER_LEAF, _ITERATIONS, _ROWS_AT_A_TIME = 50, 8, 8192


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    centres: Float32[np.ndarray, "leaves width"]
    starts: Int64[np.ndarray, " leaves+1"]
    rows: Int64[np.ndarray, " rows"]  # leaf by leaf
    vectors: Vectors  # a copy in that order, since reading scattered rows takes several times as long

    @classmethod
    def build(cls, vectors: Vectors, leaves: int) -> "Partition":
        """Spherical k-means on a seeded sample."""
        sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: _SAMPLES_PER_LEAF * leaves]]
        centres, everyone = sample[:leaves], np.arange(len(sample))
        for _ in range(_ITERATIONS):
            _, owners = np.unique(_nearest(sample, centres), return_inverse=True)  # an empty leaf is dropped
            sums = sparse.csr_array((np.ones(len(sample), np.float32), (owners, everyone))) @ sample
            centres = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-6)
        owners = _nearest(vectors, centres)
        rows = np.argsort(owners, kind="stable")
        return cls(centres, np.searchsorted(owners[rows], np.arange(len(centres) + 1)), rows, vectors[rows])

    def save(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        for field in dataclasses.fields(self):
            np.save(directory / f"{field.name}.npy", getattr(self, field.name))

    @classmethod
    def load(cls, directory: Path) -> "Partition":
        return cls(*(map_array(directory / f"{field.name}.npy") for field in dataclasses.fields(cls)))

    def propose(self, query: Vector, count: int, leaves: int) -> Int64[np.ndarray, " proposed"]:
        """The best `count` rows of the nearest `leaves`."""
        visited = np.argsort(-np.vecdot(self.centres, query), kind="stable")[:leaves]
        starts, stops = self.starts[visited], self.starts[visited + 1]
        scores = [np.vecdot(self.vectors[start:stop], query) for start, stop in zip(starts, stops, strict=True)]
        return best(self.rows[ranges(starts, stops - starts)], np.concatenate(scores), count).ids


def _nearest(vectors: Vectors, centres: Vectors) -> Int64[np.ndarray, " rows"]:
    parts = np.array_split(vectors, 1 + len(vectors) // _ROWS_AT_A_TIME)
    return np.concatenate([(part @ centres.T).argmax(1) for part in parts])
