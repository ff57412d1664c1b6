"""Runs the reuse model for conversations whose cases have been retrieved."""

import collections
import contextlib
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cachetools
import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from rerg_jax import sharding
from rerg_jax.data.batches import CaseTexts, Extension, Size, Sources, stack_cases, stack_padded, stack_sources
from rerg_jax.data.filling import Filler
from rerg_jax.data.tokens import Token
from rerg_jax.decoding import decoder
from rerg_jax.decoding.reuse_model import ReuseModel
from rerg_jax.models.cross_copy import EncodedCases
from rerg_jax.models.mixture import Shares
from rerg_jax.models.weights import for_inference
from rerg_jax.retrieval.retriever import Hit, Retrieved

_CASES_PER_DEVICE = 32
_CPU_BATCH, _ACCELERATOR_BATCH = 4, 64  # a CPU pays for every line that waits for the longest


class Brief(NamedTuple):
    """One conversation as the decoder gets it."""

    hits: list[Hit]
    sources: Sources
    extension: Extension
    size: Size


class Drafts(NamedTuple):
    lines: list[list[Token]]
    case_weights: Float[np.ndarray, " hits"]


class Writer:
    def __init__(self, model: ReuseModel, config: ConfigDict) -> None:
        self._module, self._featurizer = model.module, model.featurizer
        self._params = decoder.for_decoding(model.module, for_inference(model.params, np.float32))
        settings = config.decode
        names = ("search", "lines", "temperature", "cutoff", "length_penalty")
        self._strategy = decoder.Strategy(
            length=self._featurizer.reply_length,
            seed=config.seed,
            may_withhold=settings.revise,
            **{n: settings[n] for n in names},
        )
        self._batch_size = settings.batch_size or (_CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH)
        self._encodings: cachetools.LRUCache[int, EncodedCases] = cachetools.LRUCache(
            settings.cache_megabytes * 2**20, lambda case: sum(array.nbytes for array in jax.tree.leaves(case))
        )
        self._lock = threading.Lock()
        self._encoded_shape = functools.cache(self._shape_of)

    def brief(self, retrieved: Retrieved, filled: Sequence[Sequence[Token]], filler: Filler) -> Brief:
        hits = retrieved.hits[: self._featurizer.cases]
        sources, extension = self._featurizer.sources(
            retrieved.probe.query, filler, filled, [hit.score for hit in hits]
        )
        return Brief(
            hits, sources, extension, self._featurizer.size_for(len(sources.context_ids), sources.case_ids.shape[1])
        )

    def draft(self, briefs: Sequence[Brief]) -> list[Drafts]:
        by_size = collections.defaultdict(list)
        # A batch runs until its longest reply ends, and a reply is about as long as its cases.
        for place in sorted(range(len(briefs)), key=lambda place: np.count_nonzero(briefs[place].sources.case_ids)):
            by_size[briefs[place].size].append(place)
        encoded, running = self._encode([hit for brief in briefs for hit in brief.hits]), []
        for size, places in by_size.items():
            for part, rows in sharding.in_fixed_batches(places, self._batch_size):
                inputs = self._inputs([briefs[place] for place in part], encoded, rows, size)
                running.append((part, decoder.decode(self._module, self._strategy, self._params, *inputs)))
        drafts = {}
        for part, (words, weights) in jax.device_get(running):
            for place, lines, own_weights in zip(part, words.tolist(), weights, strict=False):
                brief = briefs[place]
                drafts[place] = Drafts(
                    list(filter(None, map(brief.extension.decode, lines))), own_weights[: len(brief.hits)]
                )
        return [drafts[place] for place in range(len(briefs))]

    def shares(self, brief: Brief, tokens: Sequence[Token]) -> Shares:
        """Where each token's probability comes from, as far as the decoder's longest reply goes."""
        size, rows = self._featurizer.sizes[-1], sharding.data_mesh().size
        targets = stack_padded([brief.extension.encode(tokens, size.reply)], (rows, size.reply))
        inputs = self._inputs([brief], self._encode(brief.hits), rows, size)
        shares = decoder.force(self._module, self._params, *inputs, targets)
        return sharding.take_rows(jax.device_get(shares), 0)

    def warm_up(self, brief: Brief, bulk: bool) -> None:
        """`brief` is any one. Only its shape matters."""
        devices, k = jax.local_device_count(), self._featurizer.cases
        context = sharding.take_rows(brief.sources.context, slice(1))
        sources = Sources(context, brief.sources.context_ids[:1], np.zeros((k, 1), np.int32), brief.sources.case_scores)
        blank = brief._replace(hits=[], sources=sources)
        for size in self._featurizer.sizes:
            self.draft([blank._replace(size=size)] * (1 + bulk * self._batch_size * devices))
            for rows in (k, _CASES_PER_DEVICE):
                self._encode_texts([self._featurizer.no_case], rows * devices, size)
        self.shares(blank, [])

    def _inputs(
        self, briefs: Sequence[Brief], encoded: Mapping[int, EncodedCases], rows: int, size: Size
    ) -> tuple[Sources, EncodedCases]:
        k, own = self._featurizer.cases, [encoded[hit.id] for brief in briefs for hit in brief.hits]
        places = [row * k + column for row, brief in enumerate(briefs) for column in range(len(brief.hits))]

        def stack(blank: Any, *arrays: np.ndarray) -> np.ndarray:
            stacked = np.zeros(blank.shape, blank.dtype)
            for place, array in zip(places, arrays, strict=True):
                stacked[place, : len(array)] = array
            return stacked.reshape(rows, k, *stacked.shape[1:])

        cases = jax.tree.map(stack, self._encoded_shape(rows * k, size), *own)
        return sharding.shard_batch((stack_sources([brief.sources for brief in briefs], rows, size), cases))

    def _shape_of(self, rows: int, size: Size) -> EncodedCases:
        texts = stack_cases([self._featurizer.no_case], rows, size.reply, self._featurizer.context_length)
        return decoder.encode_cases.eval_shape(self._module, self._params, texts)

    def _encode_texts(self, cases: Sequence[CaseTexts], rows: int, size: Size) -> EncodedCases:
        texts = sharding.shard_batch(stack_cases(cases, rows, size.reply, self._featurizer.context_length))
        return jax.device_get(decoder.encode_cases(self._module, self._params, texts))

    def _encode(self, hits: Sequence[Hit]) -> dict[int, EncodedCases]:
        with self._lock:
            found = {hit.id: case for hit in hits if (case := self._encodings.get(hit.id)) is not None}
        unseen = {hit.id: hit.indexed.case for hit in hits if hit.id not in found}
        missing = {id_: self._featurizer.case_texts(case) for id_, case in unseen.items()}
        lengths = {id_: len(texts.reply.traits) for id_, texts in missing.items()}
        longest_first = sorted(missing, key=lengths.__getitem__, reverse=True)
        for ids, count in sharding.in_fixed_batches(longest_first, _CASES_PER_DEVICE, self._featurizer.cases):
            size = self._featurizer.size_for(0, lengths[ids[0]])
            replies, summaries = self._encode_texts([missing[id_] for id_ in ids], count, size)
            for row, id_ in enumerate(ids):
                cut = row, slice(lengths[id_])
                found[id_] = sharding.host_copy(EncodedCases(sharding.take_rows(replies, cut), summaries[row]))
        with self._lock:
            for id_ in missing:
                with contextlib.suppress(ValueError):  # larger than the whole cache
                    self._encodings[id_] = found[id_]
        return found
