"""Compares dense search with exact search among many vectors, and prints JSON.

usage: million_vectors.py WORKDIR [--rows 1000000] [--noise 0.5]

The vectors are the workdir's own cases, repeated with Gaussian noise of that length and scaled back to length 1.
The queries are cases that were left out. Exact search is one matrix product, on all cores.
"""

import argparse
import json
import time
from collections.abc import Callable

import numpy as np

from rerg_jax import Responder
from rerg_jax.evaluation.timing import peak_memory
from rerg_jax.store.dense import DenseIndex, scann
from rerg_jax.store.hits import Hits, best

QUERIES, K, ROWS_AT_A_TIME = 200, 10, 50_000


def noisy_copies(real: np.ndarray, rows: int, noise: float, rng: np.random.Generator) -> np.ndarray:
    vectors = real[np.arange(rows) % len(real)]
    for part in np.array_split(vectors, 1 + rows // ROWS_AT_A_TIME):
        part += noise * real.shape[1] ** -0.5 * rng.standard_normal(part.shape, np.float32)
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    return vectors


def one_at_a_time(search: Callable[[np.ndarray], Hits], queries: np.ndarray) -> tuple[list[set[int]], float]:
    started = time.perf_counter()
    found = [set(search(query).ids.tolist()) for query in queries]
    return found, 1e3 * (time.perf_counter() - started) / len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--noise", type=float, default=0.5)
    args = parser.parse_args()
    retriever, rng = Responder.load(args.workdir).composer(held_out=True).retriever, np.random.default_rng(0)
    cases = retriever.cases(retriever.snapshot.case_ids(held_out=True).tolist())
    real = rng.permutation(np.stack([case.vector for case in cases.values()]))
    queries, vectors = real[:QUERIES], noisy_copies(real[QUERIES:], args.rows, args.noise, rng)
    started = time.perf_counter()
    index = DenseIndex.build(vectors)
    result = {"index": "scann" if scann else "numpy", "rows": args.rows, "build_s": time.perf_counter() - started}
    found, result["search_ms"] = one_at_a_time(lambda query: index.search(query[None], K)[0], queries)
    ids = np.arange(len(vectors))
    nearest, result["exact_ms"] = one_at_a_time(lambda query: best(ids, vectors @ query, K), queries)
    result[f"recall@{K}"] = np.mean([len(ours & exact) / K for ours, exact in zip(found, nearest, strict=True)])
    print(json.dumps(result | {"peak_mb": peak_memory()["host_mb"]}))


if __name__ == "__main__":
    main()
