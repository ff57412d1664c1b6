"""The reuse model of section 3.3.1. With `matching` off it is the paper's equations as printed.

Axes are as in `data/batches.py`, with `lines`, the replies being written side by side for one conversation, and
`steps`, which is lines × time.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from rerg_jax.data.batches import CaseTexts, Sources, Text
from rerg_jax.data.features import PARTS, TRAITS
from rerg_jax.data.vocabulary import PAD, START, UNKNOWN, WITHHELD
from rerg_jax.models.copying import MATCHED_WORDS, Attended, Copy, Encoded, Source
from rerg_jax.models.gru import GRU
from rerg_jax.models.layers import Dense, masked_softmax
from rerg_jax.models.mixture import Mixture

_READING_HEADS = 4


class EncodedCases(NamedTuple):
    replies: Encoded
    summaries: Float[Array, "*lead width"]


class Memory(NamedTuple):
    """What stays fixed while a reply is written."""

    context: Source
    cases: Source
    case_logits: Float[Array, "batch cases"]
    summary: Float[Array, "batch width"]
    reading_keys: Float[Array, "batch heads head_width context"] | None
    reading_values: Float[Array, "batch heads context head_width"] | None


class Carry(NamedTuple):
    hidden: Float[Array, "batch lines width"]
    recent: Int[Array, "batch lines matched"]
    written: tuple[Bool[Array, "batch lines groups length"], ...]  # for the context and the cases, when matching


class CrossCopy(nn.Module):
    known_words: int
    sayable_words: int
    embedding: int = 100
    width: int = 300
    vertical: bool = True
    horizontal: bool = True
    matching: bool = False
    dropout: float = 0.0
    word_dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.embed = nn.Embed(self.known_words, self.embedding, embedding_init=nn.initializers.normal(0.5))
        self.embed_content = Dense(self.embedding, self.dtype, use_bias=False)
        self.embed_traits = nn.Dense(self.embedding, use_bias=False, kernel_init=nn.initializers.normal(0.25))
        self.encoder = [GRU(self.width, reverse, self.dtype) for reverse in (False, True)]
        self.summary = Dense(self.width, self.dtype, use_bias=False)
        self.decoder = GRU(self.width, dtype=self.dtype)
        self.output = Dense(self.sayable_words, self.dtype, use_bias=self.matching)
        self.vertical_copy = Copy(self.width, self.matching, self.dtype)
        self.horizontal_copy = Copy(self.width, self.matching, self.dtype)
        if self.matching:
            self.feedback = Dense(self.embedding, self.dtype, use_bias=False)
            self.reading_key, self.reading_query, self.reading_out = (Dense(self.width, self.dtype) for _ in range(3))
            self.reading_written = self.param("reading_written", nn.initializers.zeros, (_READING_HEADS, 1))
            self.case_prior, self.case_evidence = nn.Dense(1), nn.Dense(1)
            self.fuse_in, self.fuse_out = Dense(2 * self.width, self.dtype), Dense(self.width, self.dtype)
            self.reading_norm, self.fuse_norm = nn.LayerNorm(), nn.LayerNorm()

    def _drop(self, values: Float[Array, "batch time features"]) -> Float[Array, "batch time features"]:
        """Dropout when given a key for it. One mask serves a whole sequence, which costs far fewer random bits."""
        if not (self.dropout and self.has_rng("dropout")):
            return values
        kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.dropout, (len(values), 1, values.shape[-1]))
        return values * (kept / (1 - self.dropout))

    def _encode(self, text: Text) -> tuple[Float[Array, "batch length width"], Float[Array, "batch width"]]:
        """H and its attention summary h."""
        words, real = text.words, text.words[..., 0] != PAD
        if self.word_dropout and self.has_rng("dropout"):  # practice for unseen fields and words
            dropped = jax.random.bernoulli(self.make_rng("dropout"), self.word_dropout, words.shape)
            words = jnp.where(dropped & (words != PAD), UNKNOWN, words)
        table = jnp.asarray(self.embed.embedding)
        if words.shape[-1] > 1:
            table = table.at[PAD].set(0)  # most positions have fewer parts than there is room for
        parts = [table.at[words[..., part]].get(mode="promise_in_bounds") for part in range(words.shape[-1])]
        inputs = functools.reduce(jnp.add, parts[:PARTS])
        if words.shape[-1] > PARTS:
            traits = (text.traits[..., None] >> jnp.arange(len(TRAITS))) & 1
            inputs += self.embed_content(functools.reduce(jnp.add, parts[PARTS:]))
            inputs += self.embed_traits(traits.astype(jnp.float32))
        inputs = self._drop(inputs)
        states = self._drop(self.encoder[0](inputs, real) + self.encoder[1](inputs, real))
        scores = (jnp.tanh(self.summary(states)) * states).sum(-1) * self._scale
        return states, (masked_softmax(scores, real)[..., None] * states).sum(1)

    @property
    def _scale(self) -> float:
        # Raw dot products of wide vectors saturate a softmax.
        return self.width**-0.5 if self.matching else 1.0

    def encode_cases(self, cases: CaseTexts) -> EncodedCases:
        """A flat batch of cases. The result does not depend on any conversation, so it can be cached."""
        states, summaries = self._encode(cases.reply)
        if cases.context is not None:
            summaries = self._encode(cases.context)[1]
        return EncodedCases(self.horizontal_copy.encode(states), summaries)

    def start(self, sources: Sources, cases: EncodedCases, lines: int = 1) -> tuple[Memory, Carry]:
        """`cases` has the leading axes (batch, cases)."""
        states, summary = self._encode(sources.context)
        context_ids, case_ids = sources.context_ids[:, None], sources.case_ids
        same = (context_ids[..., None, None] == case_ids[:, None, None]) & (case_ids > WITHHELD)[:, None, None]
        context = Source.of(self.vertical_copy.encode(states[:, None]), context_ids, same.any((-2, -1)))
        case_logits = (summary[:, None] * cases.summaries).sum(-1) * self._scale
        reading_keys = reading_values = None
        if self.matching:
            case_logits += self.case_prior(sources.case_scores[..., None])[..., 0]
            reading_keys, reading_values = _split_heads(self.reading_key(states)).mT, _split_heads(states)
        replies = Source.of(cases.replies, case_ids, same.any((1, 2)))
        memory = Memory(context, replies, case_logits, summary, reading_keys, reading_values)
        batch = len(summary)
        carry = Carry(
            jnp.repeat(summary[:, None], lines, 1),
            jnp.full((batch, lines, MATCHED_WORDS), START, jnp.int32),
            tuple(jnp.zeros((batch, lines, *ids.shape[1:]), bool) for ids in (context_ids, case_ids) if self.matching),
        )
        return memory, carry

    def step(self, memory: Memory, carry: Carry, words: Int[Array, "batch lines time"]) -> tuple[Carry, Mixture]:
        """Reads `words` and gives the distribution after each. Decoding passes one word, teacher forcing all."""
        batch, lines, time = words.shape

        def as_steps(array: Array) -> Array:
            return array.reshape(batch, lines * time, *array.shape[3:])

        previous = self.embed(as_steps(jnp.where(words < self.sayable_words, words, UNKNOWN)))
        history = jnp.concatenate([carry.recent, words], -1)
        clues: list[Array | None] = [None, None]
        written: list[Array] = []
        if self.matching:
            recent = as_steps(jnp.stack([history[..., 1 + i : 1 + i + time] for i in range(MATCHED_WORDS)], -1))
            sources = (memory.context, memory.cases)
            hits = [source.holds(words) for source in sources]
            written = [before[:, :, None] | _so_far(hit) for before, hit in zip(carry.written, hits, strict=True)]
            clues = [source.clues(recent, as_steps(said)) for source, said in zip(sources, written, strict=True)]
            # A role has no embedding of its own: the decoder is fed the context's states that hold it.
            holders = as_steps(hits[0]) / jnp.maximum(as_steps(hits[0]).sum((-2, -1), keepdims=True), 1)
            previous += self.feedback(jnp.einsum("bqgl,bgld->bqd", holders, memory.context.encoded.states))
        previous = self._drop(previous)
        states = self.decoder(
            previous.reshape(batch * lines, time, -1),
            jnp.ones((batch * lines, time), bool),
            carry.hidden.reshape(batch * lines, -1),
        ).reshape(batch, lines, time, -1)
        carry = Carry(states[:, :, -1], history[..., -MATCHED_WORDS:], tuple(said[:, :, -1] for said in written))
        return carry, self._mix(memory, self._drop(as_steps(states)), previous, *clues)

    def _mix(
        self,
        memory: Memory,
        hidden: Float[Array, "batch steps width"],
        previous: Float[Array, "batch steps embedding"],
        context_clues: Array | None,
        case_clues: Array | None,
    ) -> Mixture:
        if context_clues is not None:
            hidden = self._read_context(memory, hidden, context_clues[:, :, MATCHED_WORDS])
        horizontal = self.horizontal_copy(memory.cases, hidden, previous, case_clues)
        case_logits = jnp.broadcast_to(memory.case_logits[:, None], horizontal.keep.shape)
        if horizontal.evidence is not None:
            case_logits += self.case_evidence(horizontal.evidence)[..., 0]
        case_weights = masked_softmax(case_logits, (memory.cases.ids != PAD).any(-1)[:, None])
        if self.matching:
            hidden = self._read_cases(memory, hidden, horizontal, case_weights * self.horizontal)
        vertical = self.vertical_copy(memory.context, hidden, previous, context_clues)
        vocab_gate = vertical.keep[..., 0] if self.vertical else jnp.ones(hidden.shape[:2])
        copied = case_weights * (1 - horizontal.keep) * self.horizontal
        middle = jnp.maximum(1 - copied.sum(-1), 0)  # Σ γβ, and 1 when there are no cases
        return Mixture(
            vocab_logits=self.output(hidden),
            vocab_weight=middle * vocab_gate,
            context_weights=(middle * (1 - vocab_gate))[..., None] * vertical.weights[:, :, 0],
            copy_weights=copied[..., None] * horizontal.weights,
            case_weights=case_weights,
            context_ids=memory.context.ids[:, 0],
            case_ids=memory.cases.ids,
        )

    def _read_context(
        self, memory: Memory, hidden: Float[Array, "batch steps width"], written: Float[Array, "batch steps 1 context"]
    ) -> Float[Array, "batch steps width"]:
        assert memory.reading_keys is not None and memory.reading_values is not None
        query = _split_heads(self.reading_query(hidden))
        scores = query @ memory.reading_keys * query.shape[-1] ** -0.5
        scores += 4 * self.reading_written[..., None] * written.swapaxes(1, 2)
        weights = masked_softmax(scores, (memory.context.ids != PAD)[:, None])
        read = (weights @ memory.reading_values).swapaxes(1, 2)
        return self.reading_norm(hidden + self._drop(self.reading_out(read.reshape(hidden.shape))))

    def _read_cases(
        self,
        memory: Memory,
        hidden: Float[Array, "batch steps width"],
        attended: Attended,
        case_weights: Float[Array, "batch steps cases"],
    ) -> Float[Array, "batch steps width"]:
        assert attended.evidence is not None
        weights = case_weights[..., None] * attended.weights
        read = jnp.einsum("bqgl,bgld->bqd", weights, memory.cases.encoded.states)
        evidence = (case_weights[..., None] * attended.evidence).sum(2)
        fused = self.fuse_out(nn.relu(self.fuse_in(jnp.concatenate([hidden, read, evidence], -1))))
        return self._drop(self.fuse_norm(hidden + self._drop(fused)))

    def force(self, sources: Sources, cases: EncodedCases, targets: Int[Array, "batch target"]) -> Mixture:
        """Teacher forcing: the distribution at each position of `targets`, given the true words before it."""
        words = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=START)
        return self.step(*self.start(sources, cases), words[:, None])[1]

    def __call__(self, sources: Sources, cases: CaseTexts, targets: Int[Array, "batch target"]) -> Mixture:
        lead = sources.case_ids.shape[:2]
        encoded = self.encode_cases(jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), cases))
        return self.force(sources, jax.tree.map(lambda array: array.reshape(*lead, *array.shape[1:]), encoded), targets)


def _split_heads(states: Float[Array, "batch length width"]) -> Float[Array, "batch heads length head_width"]:
    return states.reshape(*states.shape[:2], _READING_HEADS, -1).swapaxes(1, 2)


def _so_far(hits: Bool[Array, "batch lines time groups length"]) -> Bool[Array, "batch lines time groups length"]:
    return jax.lax.associative_scan(jnp.logical_or, hits, axis=2)
