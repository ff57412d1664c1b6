"""Contexts as unit vectors, c = f_MLP([s; q]) of section 3.2.2: two slow encoders, then a quick head."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32
from ml_collections import ConfigDict

from rerg_jax import sharding
from rerg_jax.data.dialogue import Picture
from rerg_jax.models.ranking_head import Features, RankingHead
from rerg_jax.models.weights import for_inference, load_model, save_model
from rerg_jax.retrieval.image_encoder import ImageEncoder
from rerg_jax.retrieval.text_encoder import TextEncoder
from rerg_jax.training.randomness import make_key

__all__ = ["ContextEncoder", "ContextInput", "Features", "select"]

_HEAD_SETTINGS = (
    "width", "hidden", "dropout", "skip", "use_question", "max_terms", "term_buckets", "term_width", "context_layers"
)  # fmt: skip
_ROWS_PER_DEVICE = 128


class ContextInput(NamedTuple):
    text: str  # the state and the last three utterances
    question: str  # the last user message
    picture: Picture | None
    terms: UInt32[np.ndarray, " terms"]  # hashed symbolic features; those past `retrieval.max_terms` are dropped

    @property
    def visible_picture(self) -> Picture | None:
        return self.picture if self.picture is not None and self.picture.jpeg else None


def select(features: Features, rows: Int[np.ndarray, " rows"] | slice) -> Features:
    return sharding.take_rows(features, rows)


@dataclasses.dataclass(frozen=True, eq=False)
class ContextEncoder:
    text: TextEncoder
    image: ImageEncoder | None
    head: RankingHead
    head_variables: Any

    @classmethod
    def from_settings(
        cls, settings: ConfigDict, text: TextEncoder, image: ImageEncoder | None, seed: int = 0
    ) -> "ContextEncoder":
        """Puts an untrained head, shaped by the `retrieval` settings, on top of the encoders."""
        head = RankingHead(**{name: settings[name] for name in _HEAD_SETTINGS})
        no_features = cls(text, image, head, None).features([])
        return cls(text, image, head, _init_head(head, make_key(seed), no_features))

    @classmethod
    def load(cls, directory: epath.PathLike, precision: str) -> "ContextEncoder":
        directory = epath.Path(directory)
        description, variables = load_model(directory / "head")
        image = ImageEncoder.load(directory / "image", precision) if description["reads_images"] else None
        return cls(
            TextEncoder.load(directory / "text", precision), image, RankingHead(**description["head"]), variables
        )

    def save(self, directory: epath.PathLike) -> None:
        directory = epath.Path(directory)
        self.text.save(directory / "text")
        if self.image is not None:
            self.image.save(directory / "image")
        head = {name: getattr(self.head, name) for name in _HEAD_SETTINGS}
        save_model(directory / "head", {"head": head, "reads_images": self.image is not None}, self.head_variables)

    @property
    def width(self) -> int:
        return self.head.width

    def features(self, inputs: Sequence[ContextInput]) -> Features:
        """Runs BERT and the ResNet. The result holds for any head on these encoders, so it is worth keeping."""
        count = len(inputs)
        text = self.text.embed([context.text for context in inputs], self.head.context_layers)
        question = np.zeros((count, 0), np.float32)
        if self.head.use_question:
            question = self.text.embed([context.question for context in inputs])
        image = np.zeros((count, self.image.width if self.image else 0), np.float32)
        has_image = np.zeros(count, bool)
        if self.image is not None:
            shown = {row: picture for row, context in enumerate(inputs) if (picture := context.visible_picture)}
            image[list(shown)], has_image[list(shown)] = self.image.embed(list(shown.values())), True
        return Features(text, question, image, has_image, self.padded_terms(inputs))

    def warm_up(self, bulk: bool) -> None:
        self.text.warm_up(bulk, self.head.context_layers)
        if self.head.use_question:
            self.text.warm_up(bulk)
        if self.image:
            self.image.warm_up(bulk)

    def padded_terms(self, inputs: Sequence[ContextInput]) -> UInt32[np.ndarray, "contexts max_terms"]:
        padded = np.zeros((len(inputs), self.head.max_terms), np.uint32)
        for row, context in zip(padded, inputs, strict=True):
            terms = context.terms[: len(row)]
            row[: len(terms)] = np.maximum(terms, 1)
        return padded

    def project(self, features: Features) -> Float[np.ndarray, "contexts width"]:
        if not len(features.text):
            return np.zeros((0, self.width), np.float32)
        project = functools.partial(_apply_head, self.head, self._inference_variables)
        return sharding.map_rows(project, features, _ROWS_PER_DEVICE)

    @functools.cached_property
    def _inference_variables(self) -> Any:
        return for_inference(self.head_variables, jnp.float32)


@functools.partial(jax.jit, static_argnums=0)
def _init_head(head: RankingHead, rng: PRNGKeyArray, features: Features) -> Any:
    return head.init(rng, features)


@functools.partial(jax.jit, static_argnums=0)
def _apply_head(head: RankingHead, variables: Any, features: Features) -> Float[Array, "contexts width"]:
    return head.apply(variables, features)  # type: ignore[return-value]
