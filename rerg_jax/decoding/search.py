"""Greedy, sampled and beam decoding. Each is one scan, and knows the model only as a step function.

Axes: `batch` conversations, each with `lines` replies written side by side, of at most `length` words.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rerg_jax.data.vocabulary import END, START

Words = Int[Array, "batch lines"]
Probabilities = Float[Array, "batch lines vocabulary"]
Step = Callable[[Any, Words], tuple[Any, Probabilities]]  # a state's leading axes are (batch, lines)

_REPEATED_WORDS = 4  # no run of this many words is written twice
_BLOCK = 64
_LINES_PER_STRAGGLER = 8  # waiting for the longest two of 16 samples takes a fifth of the time


class Problem(NamedTuple):
    step: Step
    state: Any
    active: Bool[Array, "batch lines"]  # False on padding, which must not keep the scan running
    length: int
    banned: tuple[int, ...]


class _Lines(NamedTuple):
    state: Any
    words: Int[Array, "batch lines length"]
    last: Words
    finished: Bool[Array, "batch lines"]
    log_probability: Float[Array, "batch lines"]


def _allowed(
    probabilities: Probabilities, lines: _Lines, time: Int[Array, ""], banned: tuple[int, ...]
) -> Probabilities:
    """Zeroes banned words, an empty reply, and any word that would close a loop."""
    size, length, span = probabilities.shape[-1], lines.words.shape[-1], _REPEATED_WORDS - 1
    padded = jnp.pad(lines.words, ((0, 0), (0, 0), (span, 0)), constant_values=START)
    recent = jax.lax.dynamic_slice_in_dim(padded, time, span, -1)
    repeats = jnp.arange(length) < time
    for back in range(span):
        repeats &= padded[..., back : back + length] == recent[..., back, None]
    always = jnp.array([*banned, jnp.where(time == 0, END, size)])
    looping = jnp.where(repeats, lines.words, size)

    def without(row: Float[Array, " vocabulary"], looping: Int[Array, " length"]) -> Float[Array, " vocabulary"]:
        return row.at[jnp.concatenate([always, looping])].set(0, mode="drop")

    return jax.vmap(jax.vmap(without))(probabilities, looping)


def _unroll(
    problem: Problem, extend: Callable[[_Lines, Probabilities, Int[Array, ""]], _Lines], first_scores: Array
) -> _Lines:
    def advance(lines: _Lines, time: Int[Array, ""]) -> _Lines:
        state, probabilities = problem.step(lines.state, lines.last)
        lines = extend(lines._replace(state=state), _allowed(probabilities, lines, time, problem.banned), time)
        words = jax.lax.dynamic_update_index_in_dim(lines.words, lines.last, time, -1)
        return lines._replace(words=words, finished=lines.finished | (lines.last == END))

    def unless_finished(lines: _Lines, time: Int[Array, ""]) -> tuple[_Lines, None]:
        return jax.lax.cond(lines.finished.all(), lambda lines, _: lines, advance, lines, time), None

    shape = problem.active.shape
    words, last = jnp.full((*shape, problem.length), END, jnp.int32), jnp.full(shape, START, jnp.int32)
    first = _Lines(problem.state, words, last, ~problem.active, jnp.broadcast_to(first_scores, shape))
    return jax.lax.scan(unless_finished, first, jnp.arange(problem.length))[0]


def _independent(
    problem: Problem, choose: Callable[[Probabilities, Int[Array, ""]], Words], stragglers: int = 0
) -> Int[Array, "batch lines length"]:
    def extend(lines: _Lines, probabilities: Probabilities, time: Int[Array, ""]) -> _Lines:
        last = jnp.where(lines.finished, END, choose(probabilities, time))
        if not stragglers:
            return lines._replace(last=last)
        going = last != END
        given_up = going & (going.sum(-1, keepdims=True) <= stragglers) & ~going[:, :1]
        return lines._replace(
            last=jnp.where(given_up, END, last), words=jnp.where(given_up[..., None], END, lines.words)
        )

    return _unroll(problem, extend, jnp.zeros(())).words


def greedy(problem: Problem) -> Int[Array, "batch lines length"]:
    return _independent(problem, lambda probabilities, _: likeliest(probabilities))


def likeliest(probabilities: Probabilities) -> Words:
    """`argmax` as two plain maxima, which a CPU vectorises."""
    best = probabilities == probabilities.max(-1, keepdims=True)
    return -jnp.where(best, -jnp.arange(best.shape[-1], dtype=jnp.float32), -jnp.inf).max(-1).astype(jnp.int32)


def _draw(weights: Probabilities, quantiles: Float[Array, " lines"]) -> Words:
    """Inverts the cumulative distribution, a block at a time. Unlike Gumbel noise, padding does not change a draw."""

    def invert(weights: Array, mass: Array) -> tuple[Words, Array]:
        before = weights @ jnp.tri(weights.shape[-1], k=-1).T
        index = jnp.where((before <= mass[..., None]) & (weights > 0), jnp.arange(weights.shape[-1]), 0).max(-1)
        return index, mass - jnp.take_along_axis(before, index[..., None], -1)[..., 0]

    blocks = jnp.pad(weights, ((0, 0), (0, 0), (0, -weights.shape[-1] % _BLOCK))).reshape(
        *weights.shape[:2], -1, _BLOCK
    )
    totals = blocks.sum(-1)
    with jax.default_matmul_precision("float32"):
        block, rest = invert(totals, quantiles * totals.sum(-1))
        return block * _BLOCK + invert(jnp.take_along_axis(blocks, block[..., None, None], 2)[:, :, 0], rest)[0]


def sample(problem: Problem, seed: int, temperature: float, cutoff: float) -> Int[Array, "batch lines length"]:
    """The first line is greedy. The others never draw a word less than `cutoff` times as likely as the best.

    Every conversation gets the same evenly spread quantiles, so a reply does not depend on its batch mates. Once the
    first line and all but an eighth of the lines have ended, the rest are given up and come back empty.
    """
    count = problem.active.shape[1]
    jitter_key, order_key = jax.random.split(jax.random.key(seed))
    strata = jnp.arange(count) + jax.random.uniform(jitter_key, (problem.length, count))
    quantiles = jax.random.permutation(order_key, strata / count, axis=1, independent=True)
    cutoffs = jnp.where(jnp.arange(count) == 0, 1.0, cutoff)[:, None]

    def choose(probabilities: Probabilities, time: Int[Array, ""]) -> Words:
        best = probabilities.max(-1, keepdims=True)
        kept = jnp.where(probabilities >= cutoffs * best, probabilities, 0)
        return _draw(kept if temperature == 1 else (kept / best) ** (1 / temperature), quantiles[time])

    return _independent(problem, choose, count // _LINES_PER_STRAGGLER)


def beam(problem: Problem, length_penalty: float) -> Int[Array, "batch lines length"]:
    """Best first, by log-probability over length to the power `length_penalty`."""
    count = problem.active.shape[1]

    def lengths(words: Int[Array, "batch lines length"]) -> Float[Array, "batch lines"]:
        return (1.0 + (words != END).sum(-1)) ** length_penalty

    def extend(lines: _Lines, probabilities: Probabilities, time: Int[Array, ""]) -> _Lines:
        best, words = jax.lax.top_k(probabilities, count)
        # A finished line continues in just one way, at no cost.
        gains = jnp.where(lines.finished[..., None], jnp.where(jnp.arange(count) == 0, 0, -jnp.inf), jnp.log(best))
        scores = lines.log_probability[..., None] + gains
        _, kept = jax.lax.top_k((scores / lengths(lines.words)[..., None]).reshape(len(scores), -1), count)
        parents = jax.tree.map(lambda array: jax.vmap(lambda rows, kept: rows[kept // count])(array, kept), lines)
        words, scores = (jnp.take_along_axis(a.reshape(len(a), -1), kept, 1) for a in (words, scores))
        return parents._replace(last=jnp.where(parents.finished, END, words), log_probability=scores)

    return _unroll(problem, extend, jnp.where(jnp.arange(count) == 0, 0.0, -jnp.inf)).words
