"""The dense and lexical indexes, against plain matrix products."""

import shutil

import numpy as np
import pytest
from chat_helpers import contents

from rerg_jax.store import dense
from rerg_jax.store.dense import DenseIndex
from rerg_jax.store.lexical import LexicalIndex

needs_scann = pytest.mark.skipif(dense.scann is None, reason="ScaNN is not installed")


@pytest.fixture(params=[pytest.param("scann", marks=needs_scann), "numpy"])
def backend(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(dense, "scann", None)


def clustered(count, seed=0, width=32):
    centres = np.random.default_rng(99).normal(size=(60, width))
    rng = np.random.default_rng(seed)
    vectors = centres[rng.integers(60, size=count)] + 0.7 * rng.normal(size=(count, width))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def listed(found):
    return [(ids.tolist(), scores.tolist()) for ids, scores in found]


@pytest.fixture(scope="module")
def large():
    return DenseIndex.build(clustered(dense.TREE_FROM))


def test_the_same_vectors_build_the_same_tree(large, tmp_path):
    large.save(tmp_path / "first")
    DenseIndex.build(large.vectors).save(tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


@pytest.mark.parametrize("count", [0, 1, 3, 17, 300])
def test_dense_search_is_exact_when_small_and_gives_real_hits_only(backend, count, tmp_path):
    vectors, queries = clustered(count), clustered(4, seed=1)
    DenseIndex.build(vectors).save(tmp_path)
    for query, (ids, scores) in zip(queries, DenseIndex.load(tmp_path).search(queries, 20), strict=True):
        assert ids.tolist() == np.argsort(-vectors @ query)[:20].tolist()
        np.testing.assert_allclose(scores, vectors[ids] @ query, atol=1e-6)


def test_equal_vectors_come_lowest_id_first_in_any_batch(backend):
    vectors = np.tile(clustered(3), (101, 1))
    index = DenseIndex.build(vectors)
    assert listed(index.search(vectors[:3], 4)) == [listed(index.search(vectors[[i]], 4))[0] for i in range(3)]
    assert index.search(vectors[:3], 4)[1].ids.tolist() == [1, 4, 7, 10]


@pytest.mark.parametrize("copies", [6, 101, 500])
def test_noise_in_the_last_bits_does_not_choose_among_equal_vectors(backend, copies):
    vectors = np.tile(clustered(3), (copies, 1))
    noisy = vectors + np.random.default_rng(0).normal(0, 1e-7, vectors.shape).astype(np.float32)
    found = DenseIndex.build(noisy).search(clustered(20, seed=1), 4)
    assert all(hits.ids.tolist() == list(range(hits.ids[0] % 3, 12, 3)) for hits in found)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_rows_and_queries_that_are_not_finite_are_refused(backend, bad):
    vectors = clustered(30)
    index = DenseIndex.build(vectors.copy())
    vectors[7, 2] = bad
    with pytest.raises(ValueError, match="NaN"):
        DenseIndex.build(vectors)
    with pytest.raises(ValueError, match="NaN"):
        index.search(vectors, 3)


def test_the_tree_agrees_with_exact_search(large):
    queries = clustered(100, seed=1)
    pairs = zip(large.search(queries, 10), DenseIndex(large.vectors).search(queries, 10), strict=True)
    assert np.mean([np.isin(exact.ids, found.ids).mean() for found, exact in pairs]) >= 0.95


def test_a_large_index_finds_the_few_rows_that_are_allowed(large):
    allowed = np.arange(len(large)) % 2000 == 5
    queries = clustered(2, seed=1)
    found = large.search(queries, 50, allowed, exclude=[slice(0, 0), slice(0, 2006)])
    assert sorted(found[0].ids) == np.flatnonzero(allowed).tolist()
    assert sorted(found[1].ids) == np.flatnonzero(allowed)[2:].tolist()


def test_a_copied_tree_reads_neither_the_original_nor_a_pickle(large, tmp_path):
    large.save(tmp_path / "original")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    shutil.rmtree(tmp_path / "original")
    assert not list(tmp_path.rglob("*.pkl"))
    (tmp_path / "copy" / "scann_docids.pkl").write_text("unpickling this would raise")
    queries = clustered(20, seed=1)
    assert listed(DenseIndex.load(tmp_path / "copy").search(queries, 5)) == listed(large.search(queries, 5))


@needs_scann
def test_a_tree_opens_whether_or_not_scann_built_it_and_is_installed(large, tmp_path, monkeypatch):
    queries = clustered(20, seed=1)
    large.save(tmp_path / "with")
    with monkeypatch.context() as patch:
        patch.setattr(dense, "scann", None)
        exact = DenseIndex(large.vectors).search(queries, 5)
        assert listed(DenseIndex.load(tmp_path / "with").search(queries, 5)) == listed(exact)
        (without := DenseIndex.build(large.vectors)).save(tmp_path / "without")
    assert listed(DenseIndex.load(tmp_path / "without").search(queries, 5)) == listed(without.search(queries, 5))


def test_a_large_index_of_few_distinct_vectors_finds_them():
    vectors = np.tile(clustered(3), (dense.TREE_FROM // 2, 1))
    assert [set(hits.ids % 3) for hits in DenseIndex.build(vectors).search(vectors[:3], 4)] == [{0}, {1}, {2}]


def sparse(row):
    terms = np.flatnonzero(row)[::-1]
    return terms.astype(np.uint32), np.asarray(row, np.float32)[terms]


@pytest.mark.parametrize("density", [0.005, 0.3])
def test_lexical_search_equals_the_matrix_product(density, tmp_path):
    rng = np.random.default_rng(0)
    matrix = rng.random((400, 50)) * (rng.random((400, 50)) < density)
    LexicalIndex.build([sparse(row) for row in matrix]).save(tmp_path)
    index, allowed = LexicalIndex.load(tmp_path), rng.random(400) < 0.7
    for query in rng.random((10, 60)) * (rng.random((10, 60)) < 0.2):  # the last ten terms are unknown
        products = matrix @ query[:50] * allowed
        ids, scores = index.search(*sparse(query), 8, 0, allowed)
        assert ids.tolist() == [row for row in np.argsort(-products)[:8] if products[row]]
        np.testing.assert_allclose(scores, products[ids], rtol=1e-5)
        few_ids, few_scores = index.search(*sparse(query), 8, 10, allowed)
        assert len(few_ids) == len(ids)
        np.testing.assert_allclose(few_scores, products[few_ids], rtol=1e-5)


def test_the_budget_goes_to_the_rarest_terms_and_grows_only_for_want_of_hits():
    index = LexicalIndex.build([sparse(row) for row in [[0.5, 0]] * 20 + [[0.9, 0], [0.1, 0.2]]])
    query = sparse([1, 1])
    assert index.search(*query, 1, budget=0).ids.tolist() == [20]
    assert index.search(*query, 1, budget=1).ids.tolist() == [21]
    assert index.search(*query, 1, budget=2).ids.tolist() == [20]  # a term's heaviest posting comes first
    assert index.search(*query, 3, budget=1, allowed=np.arange(22) // 3 == 5).ids.tolist() == [15, 16, 17]


@pytest.mark.parametrize("rows", [[], [[0, 0]], [[1, 0]]])
@pytest.mark.parametrize("query", [[0, 0], [0, 1]])
def test_no_shared_term_gives_no_hits(rows, query, tmp_path):
    LexicalIndex.build([sparse(row) for row in rows]).save(tmp_path)
    assert LexicalIndex.load(tmp_path).search(*sparse(query), 3, 5).ids.tolist() == []
