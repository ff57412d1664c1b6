"""The MLP of section 3.2.2, which turns what the encoders saw of a context into one vector."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from rerg_jax.losses import unit


class Features(NamedTuple):
    """One row a context. A part that the head does not read has width 0."""

    text: Float[np.ndarray | Array, "contexts text_width"]
    question: Float[np.ndarray | Array, "contexts question_width"]
    image: Float[np.ndarray | Array, "contexts image_width"]
    has_image: Bool[np.ndarray | Array, " contexts"]
    terms: UInt32[np.ndarray | Array, "contexts max_terms"]  # 0 is padding


class RankingHead(nn.Module):
    """f_MLP. With no question, terms, dropout or skip path it is the paper's MLP over [text; image]."""

    width: int
    hidden: int
    dropout: float
    skip: bool
    use_question: bool
    max_terms: int
    term_buckets: int
    term_width: int
    context_layers: int = 0  # of BERT, behind `Features.text`; 0 is all

    @nn.compact
    def __call__(self, features: Features, train: bool = False) -> Float[Array, "contexts width"]:
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        parts = [self._standardized("text", features.text)]
        if self.use_question:
            parts.append(self._standardized("question", features.question))
        if image_width := features.image.shape[-1]:
            no_image = self.param("no_image", nn.initializers.normal(0.1), (image_width,))
            parts.append(jnp.where(features.has_image[:, None], self._standardized("image", features.image), no_image))
        if self.max_terms:
            parts.append(self._bag(features.terms))
        inputs = dropout(jnp.concatenate(parts, axis=-1))
        hidden = dropout(nn.relu(nn.Dense(self.hidden, name="hidden")(inputs)))
        output = nn.Dense(self.width, name="output")(hidden)
        return unit(output + nn.Dense(self.width, use_bias=False, name="skip")(inputs) if self.skip else output)

    def _standardized(
        self, name: str, vectors: Float[np.ndarray | Array, "contexts features"]
    ) -> Float[Array, "contexts features"]:
        """Unit vectors, less the direction that all of them share, with entries of about size 1."""
        width = vectors.shape[-1]
        return (vectors - self.variable("centers", name, jnp.zeros, width).value) * width**0.5

    def _bag(self, terms: UInt32[np.ndarray | Array, "contexts max_terms"]) -> Float[Array, "contexts term_width"]:
        # The table starts small, so that a term never seen in training adds little noise.
        table = self.param("terms", nn.initializers.normal(0.01), (self.term_buckets, self.term_width))
        present = (terms != 0).astype(jnp.float32)
        total = jnp.einsum("ct,ctw->cw", present, jnp.asarray(table)[terms % self.term_buckets])
        return total * jnp.sqrt(self.term_width / jnp.maximum(present.sum(axis=-1, keepdims=True), 1))
