"""Finding the past cases most worth reusing: encode, search, rank."""

import dataclasses
import functools
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cachetools
import jax
import numpy as np
from etils import epath
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from rerg_jax import sharding
from rerg_jax.data.cases import Query, View
from rerg_jax.data.filling import Filler
from rerg_jax.data.tokens import message_key
from rerg_jax.data.wording import Wording
from rerg_jax.models.reranker import Reranker
from rerg_jax.models.weights import load_model, save_model
from rerg_jax.retrieval.context_encoder import ContextEncoder
from rerg_jax.retrieval.indexing import IndexedCase, Indexer, Probe
from rerg_jax.retrieval.shortlist import Shortlist, describe, merge_hits
from rerg_jax.retrieval.terms import FIELDS, QUESTION, SITUATION, Idf, Terms
from rerg_jax.store.hits import best_first
from rerg_jax.store.snapshot import Snapshot

_CACHED_CASES = 50_000
_LISTS_PER_DEVICE = 32
_MOST_PRECEDENTS = 2  # with more, their replies agree often enough for the re-ranker to find them
_ONLY_THE_QUESTION = np.eye(len(FIELDS), dtype=np.float32)[QUESTION]


@functools.partial(jax.jit, static_argnums=0)
def _expected_overlap(model: Reranker, variables: Any, lists: Shortlist) -> Float[Array, "lists candidates"]:
    scores: Any = model.apply(
        variables, lists.features.astype("float32"), lists.agreement.astype("float32"), lists.real
    )
    return scores[1]


def rerank(settings: ConfigDict, variables: Any, lists: Shortlist) -> Float[np.ndarray, "lists candidates"]:
    score = functools.partial(_expected_overlap, Reranker(settings.hidden), variables)
    return np.where(lists.real, sharding.map_rows(score, lists, _LISTS_PER_DEVICE), -np.inf)


@dataclasses.dataclass(frozen=True, eq=False)
class RetrievalModel:
    """All that the `retrieval` stage learns."""

    indexer: Indexer
    reranker: Any  # its variables; empty ranks by the dense score alone, as the paper does
    wording: Wording
    facts_from_lookup: bool

    def save(self, directory: epath.Path) -> None:
        self.indexer.encoder.save(directory / "encoder")
        description = {"wording": dataclasses.asdict(self.wording), "facts_from_lookup": self.facts_from_lookup}
        weights = {"idf": dataclasses.asdict(self.indexer.idf), "reranker": self.reranker}
        save_model(directory / "ranking", description, weights)

    @classmethod
    def load(cls, directory: epath.Path, config: ConfigDict) -> "RetrievalModel":
        description, weights = load_model(directory / "ranking")
        encoder = ContextEncoder.load(directory / "encoder", config.precision)
        indexer = Indexer(encoder, Idf(**weights["idf"]), View(config.data.use_facts))
        reranker = jax.device_put(weights.get("reranker", {}), sharding.replicated())
        return cls(indexer, reranker, Wording(**description["wording"]), description["facts_from_lookup"])


class Hit(NamedTuple):
    id: int
    indexed: IndexedCase
    score: float


class Retrieved(NamedTuple):
    probe: Probe
    hits: list[Hit]  # best first
    shortlist: dict[int, IndexedCase]  # all that were considered
    familiarity: float  # the highest cosine between the question and a shortlisted case's
    has_precedent: bool = False  # the first hit answered this very conversation


class Retriever:
    """Searches one snapshot of the store. `held_out` dialogues are searched when serving, and never when scoring."""

    def __init__(
        self, model: RetrievalModel, config: ConfigDict, snapshot: Snapshot, cache: "CaseCache", held_out: bool
    ) -> None:
        self.model, self.snapshot, self.held_out = model, snapshot, held_out
        self.filler = Filler(model.wording, snapshot.votes, config.data.roles, model.facts_from_lookup)
        self._settings, self._cache = config.ranking, cache

    def cases(self, ids: Sequence[int]) -> dict[int, IndexedCase]:
        return self._cache.get(ids, self.snapshot)

    def search(
        self,
        contexts: Sequence[Query],
        k: int,
        exclude: Sequence[str | None] | None = None,
        within: Sequence[Sequence[int]] | None = None,
    ) -> list[Retrieved]:
        """The best `k` cases for each context, outside its `exclude` dialogue, and among its `within` ids if given."""
        probes = self.model.indexer.probes(contexts)
        size = max(k, self._settings.dense_candidates) + self._settings.lexical_candidates
        if within is None:
            found = self._shortlists(probes, k, exclude or [None] * len(probes))
        else:
            found = [self._nearest_within(probe, ids, size) for probe, ids in zip(probes, within, strict=True)]
        scores: Any
        if self.model.reranker:
            lists = [
                describe(p, list(cases.values()), self.filler, size)[0] for p, cases in zip(probes, found, strict=True)
            ]
            scores = rerank(self._settings, self.model.reranker, Shortlist(*map(np.stack, zip(*lists, strict=True))))
        else:
            scores = [[c.vector @ p.vector for c in cases.values()] for p, cases in zip(probes, found, strict=True)]
        results = []
        for probe, cases, own_scores in zip(probes, found, scores, strict=True):
            hits = _ranked(cases, own_scores)
            precedent = _precedent(probe, cases) if self.model.reranker else None
            hits.sort(key=lambda hit: hit.id != precedent)
            familiarity = _familiarity(probe, list(cases.values()))
            results.append(Retrieved(probe, hits[:k], cases, familiarity, precedent is not None))
        return results

    def familiarity(self, retrieved: Retrieved, exclude: str | None) -> float:
        """A second look, by the question alone: it may be common at another point of a conversation."""
        vector = retrieved.probe.terms.search_vector(_ONLY_THE_QUESTION)
        count, budget = self._settings.dense_candidates, self._settings.posting_budget
        hits = self.snapshot.search_lexical(*vector, count, budget, exclude, self.held_out)
        return max(retrieved.familiarity, _familiarity(retrieved.probe, list(self.cases(hits.ids.tolist()).values())))

    def _shortlists(
        self, probes: Sequence[Probe], k: int, exclude: Sequence[str | None]
    ) -> list[dict[int, IndexedCase]]:
        settings, vectors = self._settings, np.stack([probe.vector for probe in probes])
        dense = self.snapshot.search_dense(vectors, max(k, settings.dense_candidates), exclude, self.held_out)
        found = []
        for probe, own, hits in zip(probes, exclude, dense, strict=True):
            ids = hits.ids.tolist()
            if self.model.reranker:
                limits = settings.lexical_candidates, settings.posting_budget
                ids = merge_hits(
                    hits, self.snapshot.search_lexical(*probe.terms.search_vector(), *limits, own, self.held_out)
                )
            found.append(self.cases(ids))
        return found

    def _nearest_within(self, probe: Probe, ids: Sequence[int], size: int) -> dict[int, IndexedCase]:
        cases = self.cases(ids)
        hits = _ranked(cases, [case.vector @ probe.vector for case in cases.values()])
        return {hit.id: hit.indexed for hit in hits[:size]}


def _ranked(cases: dict[int, IndexedCase], scores: Iterable[Any]) -> list[Hit]:
    hits = list(map(Hit, cases, cases.values(), map(float, scores)))
    return [hits[place] for place in best_first(np.array(list(cases)), np.array([hit.score for hit in hits]))]


def _precedent(probe: Probe, cases: dict[int, IndexedCase]) -> int | None:
    """The newest case with this very context, if few have it. The re-ranker prefers common replies to its rare one."""

    def situation(terms: Terms) -> list[int]:
        return terms.ids[terms.fields == SITUATION].tolist()

    own, key = situation(probe.terms), (message_key(probe.query.text), probe.query.photo)
    alike = {id_: indexed.case for id_, indexed in cases.items() if situation(indexed.terms) == own}
    same = [id_ for id_, case in alike.items() if (message_key(case.context), case.photo) == key]
    return max(same) if 0 < len(same) <= _MOST_PRECEDENTS else None


def _familiarity(probe: Probe, cases: Sequence[IndexedCase]) -> float:
    return float((np.stack([case.question_vector for case in cases]) @ probe.question_vector).max()) if cases else 0.0


class CaseCache:
    """Cases already read from SQLite. It can serve every snapshot, because an id never changes its content."""

    def __init__(self) -> None:
        self._cases: cachetools.FIFOCache[int, IndexedCase] = cachetools.FIFOCache(_CACHED_CASES)
        self._lock = threading.Lock()

    def get(self, ids: Sequence[int], snapshot: Snapshot) -> dict[int, IndexedCase]:
        with self._lock:
            found = {id_: self._cases.get(id_) for id_ in ids}
        if missing := [id_ for id_, case in found.items() if case is None]:
            read = {stored.id: IndexedCase.from_stored(stored) for stored in snapshot.cases(missing)}
            found |= read
            with self._lock:
                self._cases.update(read)
        return {id_: case for id_, case in found.items() if case is not None}
