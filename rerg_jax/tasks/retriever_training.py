"""Trains the whole retriever, and ranks every example's neighbours as it will rank a new conversation's.

A model that has seen an example's reply finds it unusually good neighbours, and whatever learns from those rankings
trusts them too much. So each training example is ranked by a head and a re-ranker that were trained without its fold.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from rerg_jax import hosts
from rerg_jax.data.cases import View
from rerg_jax.data.filling import Filler
from rerg_jax.data.training_set import TrainingSet
from rerg_jax.data.wording import Wording
from rerg_jax.metrics.agreement import overlap
from rerg_jax.retrieval.context_encoder import ContextEncoder, Features
from rerg_jax.retrieval.indexing import IndexedCase, Indexer, Probe, context_input
from rerg_jax.retrieval.retriever import RetrievalModel, rerank
from rerg_jax.retrieval.shortlist import FEATURES, Shortlist, describe, merge_hits
from rerg_jax.retrieval.terms import Idf, query_fields, reply_field, role_words
from rerg_jax.sharding import take_rows
from rerg_jax.store.dense import DenseIndex
from rerg_jax.store.hits import NO_HITS, best_first
from rerg_jax.store.lexical import LexicalIndex
from rerg_jax.tasks.positives import mine_positives
from rerg_jax.tasks.rerank import RerankTask
from rerg_jax.tasks.triplet import TripletExamples, train_retrieval
from rerg_jax.training.loop import train
from rerg_jax.training.order import number_distinct
from rerg_jax.training.progress import progress_bar

Rows = Int[np.ndarray, " _rows"]


class Neighbours(NamedTuple):
    """Each example's candidates, best first, as indexes of cases. Padding scores minus infinity."""

    cases: Int[np.ndarray, "examples candidates"]
    scores: Float[np.ndarray, "examples candidates"]


class RetrieverTraining:
    def __init__(self, data: TrainingSet, facts_from_lookup: bool, config: ConfigDict, directory: epath.Path) -> None:
        self._data, self._config, self._directory = data, config, directory
        self._settings = config.ranking
        self._size = self._settings.dense_candidates + self._settings.lexical_candidates
        self._fields = [query_fields(query) for query, _ in data.examples]
        documents = [
            [*fields, reply_field(case.reply)] for fields, (_, case) in zip(self._fields, data.examples, strict=True)
        ]
        self._idf = Idf.count(documents[: data.case_count])
        self._terms = list(map(self._idf.weigh, documents))
        wording = Wording.learn(case.reply for _, case in data.examples[: data.case_count])
        self._filler = Filler(wording, data.votes.__getitem__, config.data.roles, facts_from_lookup)
        self._folds = np.array([zlib.adler32(case.dialogue_id.encode()) for _, case in data.examples])
        self._folds %= max(1, self._settings.folds)

    def run(self, untrained: ContextEncoder) -> tuple[RetrievalModel, Features, Neighbours]:
        data, config = self._data, self._config
        inputs = [context_input(query, fields) for (query, _), fields in zip(data.examples, self._fields, strict=True)]
        cached = None if config.retrieval.finetune else hosts.map_shares(untrained.features, inputs)
        positives = mine_positives(data, self._terms, config.retrieval.positives, self._settings.posting_budget)
        replies = number_distinct(tuple(role_words(data.examples[index].case.reply)) for index in data.originals)

        def train_encoder(rows: Rows, name: str) -> ContextEncoder:
            examples = TripletExamples(
                inputs=inputs, features=cached, positives=positives, reply_ids=replies, train=rows, dev=data.dev
            )
            return train_retrieval(untrained, examples, config, self._directory / f"triplet-{name}")

        # Fine-tuning BERT once for each fold would cost too much.
        encoders = self._cross_fit(train_encoder, by_fold=cached is not None)
        encoder = encoders[-1][0]
        features = hosts.map_shares(encoder.features, inputs) if cached is None else cached
        neighbours, lists, overlaps = self._shortlists(encoders, features)
        reranker: Any = {}
        if self._settings.rerank:

            def train_reranker(rows: Rows, name: str) -> Any:
                task = RerankTask(lists, overlaps, rows, data.dev, config)
                trained = train(
                    task, self._settings.train, self._directory / f"rerank-{name}", config.seed, "re-ranker"
                )
                return dict(zip(("params", "scaling"), trained, strict=True))

            for reranker, rows in self._cross_fit(train_reranker, by_fold=True):
                if len(rows):
                    neighbours.scores[rows] = rerank(self._settings, reranker, take_rows(lists, rows))
        order = np.stack(list(map(best_first, *neighbours)))
        indexer = Indexer(encoder, self._idf, View(config.data.use_facts))
        model = RetrievalModel(indexer, reranker, self._filler.wording, self._filler.facts_from_lookup)
        return model, features, Neighbours(*(np.take_along_axis(array, order, 1) for array in neighbours))

    def _cross_fit(self, fit: Callable[[Rows, str], Any], by_fold: bool) -> list[tuple[Any, Rows]]:
        """Models, each with the examples that it is to rank. The last has seen all of train, and is the one served."""
        train_rows, folds = self._data.train, np.unique(self._folds[self._data.train])
        if not by_fold or len(folds) < 2:
            return [(fit(train_rows, "all"), np.arange(len(self._folds)))]
        inside = [self._folds[train_rows] == fold for fold in folds]
        models = [
            (fit(train_rows[~held], f"fold{fold}"), train_rows[held]) for fold, held in zip(folds, inside, strict=True)
        ]
        return [*models, (fit(train_rows, "all"), self._data.dev)]

    def _shortlists(
        self, encoders: list[tuple[ContextEncoder, Rows]], features: Features
    ) -> tuple[Neighbours, Shortlist, Float[np.ndarray, "examples candidates"]]:
        """Each example's candidates with their dense scores, their features, and their overlap with its reply."""
        data, settings, size = self._data, self._settings, self._size
        shape = (len(data.examples), size)
        neighbours = Neighbours(np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32))
        lists = Shortlist(
            np.zeros((*shape, FEATURES), np.float16), np.zeros((*shape, size), np.float16), np.zeros(shape, bool)
        )
        overlaps = np.zeros(shape, np.float32)
        lexical = LexicalIndex.build([terms.search_vector() for terms in self._terms[: data.case_count]])
        allowed, questions = np.ones(data.case_count, bool), np.asarray(features.question)
        with progress_bar("shortlisting", len(data.examples), "example") as bar:
            for encoder, all_rows in encoders:
                rows = all_rows[hosts.share(len(all_rows))]
                vectors = encoder.project(features)
                stored = (case for _, case in data.examples[: data.case_count])
                cases = list(map(IndexedCase, stored, self._terms, vectors, questions))
                own = list(map(data.same_dialogue, rows))
                dense = DenseIndex.build(vectors[: data.case_count]).search(
                    vectors[rows], settings.dense_candidates, None, own
                )
                for row, excluded, dense_hits in zip(rows, own, dense, strict=True):
                    (query, case), lexical_hits = data.examples[row], NO_HITS
                    probe = Probe(query, self._terms[row], vectors[row], questions[row])
                    if settings.rerank:
                        allowed[excluded] = False
                        limits = settings.lexical_candidates, settings.posting_budget
                        lexical_hits = lexical.search(*probe.terms.search_vector(), *limits, allowed)
                        allowed[excluded] = True
                    ids = merge_hits(dense_hits, lexical_hits)
                    neighbours.cases[row, : len(ids)] = ids
                    neighbours.scores[row, : len(ids)] = vectors[ids] @ probe.vector
                    if settings.rerank:
                        described, shared = describe(probe, [cases[i] for i in ids], self._filler, size, case.reply)
                        lists.features[row], lists.agreement[row], lists.real[row] = described
                        overlaps[row] = overlap(shared, settings.recall_weight)[:size, size]
                    bar.update()
                hosts.exchange_rows((neighbours, lists, overlaps), rows)
                bar.update(len(all_rows) - len(rows))
        return neighbours, lists, overlaps
