"""Attention over source tokens and the gate that weighs it: the paper's vertical and horizontal copy."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from rerg_jax.data.vocabulary import PAD, START, WITHHELD
from rerg_jax.models.layers import Dense, masked_softmax

MATCHED_WORDS = 3
CLUES = MATCHED_WORDS + 3
_LARGEST_TERM = 30.0  # of a key or a query; tanh is flat long before, and float32 overflows soon after


class Encoded(NamedTuple):
    """Source tokens, with everything about them that does not depend on the decoder."""

    states: Float[Array, "*lead length width"]
    keys: Float[Array, "*lead length width"]  # for additive attention, their `_exponential`
    gate_terms: Float[Array, "*lead length"]  # each state's product with its part of W₂ or W₃


class Source(NamedTuple):
    """The context (one group) or the cases' replies (a group each), for one batch of conversations."""

    encoded: Encoded
    ids: Int[Array, "batch groups length"]
    shared: Bool[Array, "batch groups length"]  # the other source has that word too
    key_columns: Float[Array, "batch width groups length"]  # transposed once here, or every step would do it

    @classmethod
    def of(
        cls, encoded: Encoded, ids: Int[Array, "batch groups length"], shared: Bool[Array, "batch groups length"]
    ) -> "Source":
        return cls(encoded, ids, shared, jnp.moveaxis(encoded.keys, -1, 1))

    def holds(self, words: Int[Array, "batch ..."]) -> Bool[Array, "batch ... groups length"]:
        ids = jnp.expand_dims(self.ids, range(1, words.ndim))
        return (ids == words[..., None, None]) & (ids > WITHHELD)

    def clues(
        self, recent: Int[Array, "batch steps matched"], written: Bool[Array, "batch steps groups length"]
    ) -> Float[Array, "batch steps clues groups length"]:
        """Whether a position continues the last one, two or three words, was said already, is shared, is hidden."""
        before = jnp.pad(self.ids, ((0, 0), (0, 0), (MATCHED_WORDS, 0)), constant_values=START)[:, None]
        continues = [jnp.ones_like(written)]
        for back in range(1, MATCHED_WORDS + 1):
            continues.append(
                continues[-1] & (before[..., MATCHED_WORDS - back : -back] == recent[..., -back, None, None])
            )
        fixed = [jnp.broadcast_to(clue[:, None], written.shape) for clue in (self.shared, self.ids <= WITHHELD)]
        return jnp.stack([*continues[1:], written, *fixed], 2).astype(jnp.float32)


class Attended(NamedTuple):
    weights: Float[Array, "batch steps groups length"]
    keep: Float[Array, "batch steps groups"]  # α or β: the share that is not copied from that group
    evidence: Float[Array, "batch steps groups clues+1"] | None  # the attended clues, and how well the best key fits


class Copy(nn.Module):
    """Additive attention as printed, or with `matching` scaled dot products that also weigh `Source.clues`."""

    width: int
    matching: bool
    dtype: DTypeLike

    def setup(self) -> None:
        self.key = Dense(self.width, self.dtype, use_bias=False)
        self.query = Dense(self.width + CLUES * self.matching, self.dtype, use_bias=False)
        self.gate_source = self.param("gate_source", nn.initializers.normal(self.width**-0.5), (self.width,))
        self.gate = nn.Dense(1, use_bias=self.matching)
        if self.matching:
            self.clue_bias = self.param("clue_bias", nn.initializers.zeros, (CLUES,))
            self.gate_evidence = nn.Dense(1, use_bias=False)
        else:
            self.score = self.param("score", nn.initializers.normal(self.width**-0.5), (self.width,))

    def encode(self, states: Float[Array, "*lead length width"]) -> Encoded:
        keys = self.key(states)
        return Encoded(states, keys if self.matching else _exponential(keys), states @ self.gate_source)

    def __call__(
        self,
        source: Source,
        hidden: Float[Array, "batch steps width"],
        previous: Float[Array, "batch steps embedding"],
        clues: Float[Array, "batch steps clues groups length"] | None,
    ) -> Attended:
        query, real = self.query(hidden), (source.ids != PAD)[:, None]
        if clues is None:
            scores = _additive_scores(source.encoded.keys, query, self.score)
        else:
            scores = jnp.einsum("bqd,bdgl->bqgl", query[..., : self.width], source.key_columns)
            clue_weights = query[..., self.width :] + 4 * self.clue_bias
            scores = scores * self.width**-0.5 + (clues * clue_weights[..., None, None]).sum(2)
        weights = masked_softmax(scores, real)
        # W·[h; w; P·H] without forming P·H: each state's term was worked out when it was encoded.
        logit = self.gate(jnp.concatenate([hidden, previous], -1)) + (weights * source.encoded.gate_terms[:, None]).sum(
            -1
        )
        evidence = None
        if clues is not None:
            fit = (weights * scores).sum(-1, keepdims=True) / 4
            evidence = jnp.concatenate([(clues * weights[:, :, None]).sum(-1).swapaxes(2, 3), fit], -1)
            logit += self.gate_evidence(evidence)[..., 0]
        return Attended(weights, jnp.where(real.any(-1), jax.nn.sigmoid(logit), 1.0), evidence)


def _exponential(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.exp(2 * jnp.clip(values, -_LARGEST_TERM, _LARGEST_TERM))


def _additive_scores(
    keys: Float[Array, "batch groups length width"],
    query: Float[Array, "batch steps width"],
    vector: Float[Array, " width"],
) -> Float[Array, "batch steps groups length"]:
    """v·tanh(k + q), less a constant. As tanh(k + q) = 1 - 2 / (1 + exp 2k · exp 2q), a pair costs one division."""

    def pairs(keys: Float[Array, "positions width"], query: Float[Array, " width"]) -> Float[Array, " positions"]:
        return jnp.reciprocal(1 + keys * query) @ (-2 * vector)

    flat, query = keys.reshape(len(keys), -1, keys.shape[-1]), _exponential(query)
    if jax.default_backend() == "cpu":
        # One step of one conversation stays in the cache, and recomputing it is cheaper than storing it.
        step = jax.checkpoint(pairs)
        scores = jax.lax.map(lambda one: jax.lax.map(functools.partial(step, one[0]), one[1]), (flat, query))
    else:
        scores = jax.vmap(jax.vmap(pairs, (None, 0)))(flat, query)
    return scores.reshape(*query.shape[:2], *keys.shape[1:3])
