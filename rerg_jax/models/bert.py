"""BERT (Devlin et al., 2019), for one segment and without its pooler."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from rerg_jax.models.layers import Dense
from rerg_jax.models.recompute import call_recomputing


@dataclasses.dataclass(frozen=True)
class BertShape:
    vocabulary: int
    positions: int
    width: int
    layers: int
    heads: int
    hidden: int
    epsilon: float = 1e-12


class _Layer(nn.Module):
    shape: BertShape
    dtype: DTypeLike
    dropout: float

    @nn.compact
    def __call__(
        self, states: Float[Array, "batch tokens width"], mask: Bool[Array, "batch tokens"]
    ) -> Float[Array, "batch tokens width"]:
        shape, dropout = self.shape, nn.Dropout(self.dropout, deterministic=False)
        fused = Dense(3 * shape.width, self.dtype, name="query_key_value")(states)
        queries, keys, values = fused.reshape(*mask.shape, 3, shape.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = jnp.einsum("bhqd,bhkd->bhqk", queries, keys) * queries.shape[-1] ** -0.5
        attention = dropout(jax.nn.softmax(jnp.where(mask[:, None, None], scores, -1e9)))
        attended = (attention @ values).transpose(0, 2, 1, 3).reshape(states.shape)
        attended = Dense(shape.width, self.dtype, name="attention_output")(attended)
        states = nn.LayerNorm(shape.epsilon, name="attention_norm")(states + dropout(attended))

        hidden = _gelu(Dense(shape.hidden, self.dtype, name="hidden")(states))
        output = Dense(shape.width, self.dtype, name="output")(hidden)
        return nn.LayerNorm(shape.epsilon, name="output_norm")(states + dropout(output))


class Bert(nn.Module):
    shape: BertShape
    dtype: DTypeLike = jnp.float32
    dropout: float = 0.0  # above 0, calls need a "dropout" key
    rematerialize: bool = False  # recompute each layer in the backward pass, to save memory

    @nn.nowrap
    def up_to(self, layers: int) -> "Bert":
        """A model that takes the same weights and stops after that many layers. 0 is all of them."""
        kept = min(layers, self.shape.layers) or self.shape.layers
        return self.clone(shape=dataclasses.replace(self.shape, layers=kept))

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch tokens"], mask: Bool[Array, "batch tokens"]
    ) -> Float[Array, "batch tokens width"]:
        shape = self.shape
        # Words start far larger than positions, so that even an untrained model compares texts by their words.
        words = self.param("words", nn.initializers.normal(0.2), (shape.vocabulary, shape.width))
        positions = self.param("positions", nn.initializers.normal(0.02), (shape.positions, shape.width))
        states = jnp.asarray(words)[tokens] + positions[: tokens.shape[1]]
        states = nn.LayerNorm(shape.epsilon, name="embedding_norm")(states)
        states = nn.Dropout(self.dropout, deterministic=False)(states)
        for index in range(shape.layers):
            layer = _Layer(shape, self.dtype, self.dropout, name=f"layer_{index}")
            states = call_recomputing(layer, states, mask) if self.rematerialize else layer(states, mask)
        return states


def _gelu(inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Exact GELU. `jax.nn.gelu` computes it from erfc, which costs more than erf."""
    return inputs * (1 + jax.lax.erf(inputs * 0.5**0.5)) / 2
