"""Texts as unit vectors: f_s of section 3.2.1."""

import dataclasses
import functools
import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from etils import epath
from jaxtyping import Array, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from rerg_jax import sharding
from rerg_jax.errors import InputError
from rerg_jax.losses import unit
from rerg_jax.models import pretrained
from rerg_jax.models.bert import Bert, BertShape
from rerg_jax.models.weights import for_inference, load_model, save_model
from rerg_jax.runtime import matmul_dtype
from rerg_jax.training.progress import progress_bar
from rerg_jax.training.randomness import make_key

_LENGTH_BUCKETS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)
_ROWS_PER_DEVICE = 32
_TEXTS_AT_A_TIME = 1024
_WORD = re.compile(r"\w+|[^\w\s]")


class Tokens(NamedTuple):
    ids: Int[np.ndarray, "texts tokens"]
    lengths: Int[np.ndarray, " texts"]  # 0 only on padding rows


def encode_tokens(
    model: Bert, params: Any, tokens: Tokens, dropout_rng: PRNGKeyArray | None = None
) -> Float[Array, "texts width"]:
    """The mean of BERT's outputs, at length 1. Dropout is on only when there is a key for it."""
    mask = jnp.arange(tokens.ids.shape[1]) < tokens.lengths[:, None]
    if dropout_rng is None:
        states: Any = model.clone(dropout=0.0).apply({"params": params}, tokens.ids, mask)
    else:
        states = model.apply({"params": params}, tokens.ids, mask, rngs={"dropout": dropout_rng})
    return unit(jnp.sum(states * mask[..., None], axis=1))


_encode_jitted = jax.jit(encode_tokens, static_argnums=0)


@dataclasses.dataclass(frozen=True, eq=False)
class TextEncoder:
    model: Bert
    params: Any
    tokenizer: tokenizers.Tokenizer | None  # None hashes words to ids
    max_tokens: int

    def __post_init__(self) -> None:
        if not 3 <= self.max_tokens <= self.model.shape.positions:
            raise InputError(
                f"text.max_tokens is {self.max_tokens}: this model takes 3 to {self.model.shape.positions}"
            )
        if self.tokenizer is not None:
            self.tokenizer.no_padding()
            self.tokenizer.enable_truncation(self.max_tokens, direction="left")

    @classmethod
    def from_settings(cls, settings: ConfigDict, precision: str, texts: Sequence[str] = ()) -> "TextEncoder":
        """The published `settings.model`, or without one a small random BERT whose hash table is sized for `texts`."""
        dtype = matmul_dtype(precision)
        if settings.model:
            shape, params = pretrained.load_bert(settings.model)
            return cls(Bert(shape, dtype), params, pretrained.load_tokenizer(settings.model), settings.max_tokens)
        words = len({word for text in texts for word in _words(text)})
        vocabulary = 2 ** min(max(4 * words, 4095).bit_length(), 16)
        model = Bert(BertShape(vocabulary, settings.max_tokens, width=64, layers=1, heads=2, hidden=128), dtype)
        return cls(model, _random_params(model, make_key(0)), None, settings.max_tokens)

    @classmethod
    def load(cls, directory: epath.PathLike, precision: str) -> "TextEncoder":
        description, params = load_model(directory)
        saved = epath.Path(directory) / "tokenizer.json"
        tokenizer = None if description["hashes_words"] else tokenizers.Tokenizer.from_buffer(saved.read_bytes())
        model = Bert(BertShape(**description["shape"]), matmul_dtype(precision))
        return cls(model, params, tokenizer, description["max_tokens"])

    def save(self, directory: epath.PathLike) -> None:
        description = {
            "shape": dataclasses.asdict(self.model.shape),
            "max_tokens": self.max_tokens,
            "hashes_words": self.tokenizer is None,
        }
        save_model(directory, description, self.params)
        if self.tokenizer is not None:
            (epath.Path(directory) / "tokenizer.json").write_bytes(self.tokenizer.to_str().encode())

    @property
    def width(self) -> int:
        return self.model.shape.width

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        """Padded to `max_tokens`. A longer text loses its start, which is the oldest part of a conversation."""
        ids, lengths = np.zeros((len(texts), self.max_tokens), np.int32), np.zeros(len(texts), np.int32)
        for start in range(0, len(texts), _TEXTS_AT_A_TIME):
            for row, text_ids in enumerate(self._ids(texts[start : start + _TEXTS_AT_A_TIME]), start):
                ids[row, : len(text_ids)], lengths[row] = text_ids, len(text_ids)
        return Tokens(ids, lengths)

    def embed(self, texts: Sequence[str], layers: int = 0) -> Float[np.ndarray, "texts width"]:
        """With `layers`, the outputs of that layer instead of the last."""
        row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        tokens = self.tokenize(list(row_of))
        longest_first = np.argsort(-tokens.lengths, kind="stable")
        vectors = np.empty((len(row_of), self.width), np.float32)
        with progress_bar("embedding texts", len(row_of), "text", hidden=len(row_of) < _TEXTS_AT_A_TIME) as bar:
            for start in range(0, len(row_of), _TEXTS_AT_A_TIME):
                rows = longest_first[start : start + _TEXTS_AT_A_TIME]
                vectors[rows] = self._encode(sharding.take_rows(tokens, rows), layers)
                bar.update(len(rows))
        return vectors[[row_of[text] for text in texts]]

    def warm_up(self, bulk: bool, layers: int = 0) -> None:
        rows = 1 + bulk * _ROWS_PER_DEVICE * jax.local_device_count()
        for length in self._padded_lengths:
            self._encode(Tokens(np.zeros((rows, length), np.int32), np.full(rows, length, np.int32)), layers)

    def _encode(self, tokens: Tokens, layers: int) -> Float[np.ndarray, "texts width"]:
        encode = functools.partial(_encode_jitted, self.model.up_to(layers), self._inference_params)
        return sharding.map_rows(encode, tokens, _ROWS_PER_DEVICE, self._cut_padding)

    def _cut_padding(self, tokens: Tokens) -> Tokens:
        length = self._padded_lengths[np.searchsorted(self._padded_lengths, tokens.lengths.max())]
        return tokens._replace(ids=tokens.ids[:, :length])

    @functools.cached_property
    def _padded_lengths(self) -> Int[np.ndarray, " lengths"]:
        return np.array([length for length in _LENGTH_BUCKETS if length < self.max_tokens] + [self.max_tokens])

    @functools.cached_property
    def _inference_params(self) -> Any:
        return for_inference(self.params, self.model.dtype)

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        # JSON can carry half of a surrogate pair, which is not valid UTF-8.
        texts = [text.encode(errors="replace").decode() for text in texts]
        if self.tokenizer is not None:
            return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        vocabulary = self.model.shape.vocabulary
        return [
            [zlib.crc32(word.encode()) % vocabulary for word in _words(text)[-self.max_tokens :] or [""]]
            for text in texts
        ]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


@functools.partial(jax.jit, static_argnums=0)
def _random_params(model: Bert, rng: PRNGKeyArray) -> Any:
    return model.init(rng, jnp.zeros((1, 1), jnp.int32), jnp.ones((1, 1), bool))["params"]
