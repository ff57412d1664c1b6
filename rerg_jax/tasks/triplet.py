"""The retriever's joint loss (Eq. 4): contexts that were answered alike are drawn together (Eq. 3)."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jaxtyping import Array, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from rerg_jax.data.pictures import pixels
from rerg_jax.losses import simcse_loss, triplet_loss
from rerg_jax.retrieval.context_encoder import ContextEncoder, ContextInput, Features, select
from rerg_jax.retrieval.image_encoder import encode_pixels
from rerg_jax.retrieval.text_encoder import encode_tokens
from rerg_jax.sharding import load_share
from rerg_jax.tasks.moco import MocoTask, resnet_variables
from rerg_jax.tasks.text import TextTask
from rerg_jax.training.loop import train
from rerg_jax.training.order import batch_indexes, dev_batch_indexes, number_distinct
from rerg_jax.training.task import Batch, Buffers, Params, Report, Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class TripletExamples:
    inputs: Sequence[ContextInput]
    features: Features | None = None  # `encoder.features(inputs)`, if the caller already has them
    positives: Int[np.ndarray, "contexts positives"]  # indexes, padded with -1; those outside `train` are ignored
    reply_ids: Int[np.ndarray, " contexts"]  # equal for identical replies
    train: Int[np.ndarray, " train"]  # indexes of anchors
    dev: Int[np.ndarray, " dev"]


class Pairs(NamedTuple):
    """Anchors, each with one of its positives: the axis of size 2 holds the two. Ids are 0 on padding."""

    contexts: Any  # what the task reads of them, as arrays of shape [batch, 2, ...]
    context_ids: Int[Array, " batch"]  # of the anchors; equal for identical contexts
    replies: Int[Array, "batch 2 replies"]  # ids of a context's own reply, then of its positives' replies


class _TripletTask(Task):
    """Draws the pairs and ranks them. Subclasses say how contexts become vectors."""

    def __init__(self, encoder: ContextEncoder, examples: TripletExamples, config: ConfigDict) -> None:
        self._encoder, self._config, self._settings = encoder, config, config.retrieval
        self._batch_size = config.retrieval.train.batch_size
        own = np.arange(len(examples.inputs))[:, None]
        usable = np.isin(examples.positives, examples.train) & (examples.positives != own)
        self._counts = usable.sum(axis=1)
        # Usable positives come first in each row, and the context itself fills the rest.
        order = np.argsort(~usable, axis=1, kind="stable")
        self._positives = np.take_along_axis(np.where(usable, examples.positives, own), order, axis=1)
        self._replies = number_distinct(examples.reply_ids.tolist())[np.concatenate([own, self._positives], axis=1)]
        self._context_ids = number_distinct(
            (context.text, context.question, context.picture and context.picture.key, context.terms.tobytes())
            for context in examples.inputs
        )
        self._train, self._dev = (
            np.intersect1d(rows, np.flatnonzero(self._counts)).astype(int) for rows in (examples.train, examples.dev)
        )

    @abc.abstractmethod
    def trained_encoder(self, params: Params, buffers: Buffers) -> ContextEncoder: ...

    @abc.abstractmethod
    def _contexts(self, rows: Int[np.ndarray, " contexts"]) -> Any: ...

    @property
    def size(self) -> int:
        return len(self._train)

    def batch(self, step: int) -> Batch:
        anchors = self._train[batch_indexes(self.size, self._batch_size, self._config.seed, step)]
        return {"pairs": self._pairs(anchors, step)}

    def dev_batches(self) -> Iterator[Batch]:
        if len(self._dev) > 1:  # a lone anchor has no negatives
            for index, rows in enumerate(dev_batch_indexes(len(self._dev), self._batch_size, self._settings.dev_size)):
                yield {"pairs": self._pairs(self._dev[rows], index)}

    def _pairs(self, anchors: Int[np.ndarray, " batch"], step: int) -> Pairs:
        choices = np.random.default_rng([self._config.seed, step, 1]).integers(self._counts[anchors])
        rows = np.stack([anchors, self._positives[anchors, choices]], axis=1)
        return load_share(self._load_pairs, rows, self._batch_size)

    def _load_pairs(self, rows: Int[np.ndarray, "batch 2"]) -> Pairs:
        contexts = jax.tree.map(
            lambda array: array.reshape(*rows.shape, *array.shape[1:]), self._contexts(rows.ravel())
        )
        return Pairs(contexts, self._context_ids[rows[:, 0]], self._replies[rows])  # type: ignore[arg-type]

    def _head(self, params: Params, buffers: Buffers, features: Features, rng: PRNGKeyArray, train: bool) -> Any:
        variables = {"params": params["head"], "centers": buffers["centers"]}
        return self._encoder.head.apply(variables, features, train, rngs={"dropout": rng})

    def _with_head(self, params: Params, buffers: Buffers, **encoders: Any) -> ContextEncoder:
        variables = {"params": params["head"], "centers": buffers["centers"]}
        return dataclasses.replace(self._encoder, head_variables=variables, **encoders)

    def _joint_loss(
        self,
        vectors: Float[Array, "contexts width"],
        pairs: Pairs,
        contrastive: dict[str, Float[Array, ""]],
        buffers: Buffers,
    ) -> tuple[Float[Array, ""], Report]:
        """Eq. 4. Dev has no contrastive terms, so that checkpoints are chosen by how they rank."""
        settings, mask = self._settings, pairs.context_ids > 0
        is_negative = negatives(pairs.replies)
        triplet = triplet_loss(
            vectors[0::2], vectors[1::2], vectors, is_negative, mask, settings.margin, settings.softness
        )
        loss = (
            contrastive.get("textual", 0.0)
            + settings.visual_weight * contrastive.get("visual", 0.0)
            + settings.triplet_weight * triplet
        )
        return loss, Report(buffers, mask.sum(), contrastive | {"triplet": triplet})


def negatives(replies: Int[Array, "batch 2 replies"]) -> Array:
    """For each anchor, the batch's contexts that are no positive of it: in either direction, or by an equal reply."""
    anchors, candidates = replies[:, 0], _unpaired(replies)
    answers_anchor = (anchors[:, None, :] == candidates[None, :, :1]).any(axis=-1)
    answered_by_anchor = (anchors[:, None, :1] == candidates[None, :, :]).any(axis=-1)
    return (candidates[:, 0] > 0) & ~answers_anchor & ~answered_by_anchor


class HeadTask(_TripletTask):
    """Trains only the head, on cached features. The contrastive terms compare two passes through its dropout."""

    def __init__(self, encoder: ContextEncoder, examples: TripletExamples, config: ConfigDict) -> None:
        super().__init__(encoder, examples, config)
        self._features = encoder.features(examples.inputs) if examples.features is None else examples.features

    def init(self, rng: PRNGKeyArray) -> tuple[Params, Buffers]:
        variables, features = self._encoder.head_variables, self._features
        centers = dict(variables["centers"])
        for name in centers:
            rows = self._train[features.has_image[self._train]] if name == "image" else self._train
            if len(rows) > 1:
                centers[name] = getattr(features, name)[rows].mean(axis=0)
        return {"head": variables["params"]}, {"centers": centers}

    def loss(
        self, params: Params, buffers: Buffers, batch: Batch, rng: PRNGKeyArray, train: bool
    ) -> tuple[Float[Array, ""], Report]:
        pairs, (first_rng, second_rng) = batch["pairs"], jax.random.split(rng)
        vectors = self._head(params, buffers, _unpaired(pairs.contexts), first_rng, train)
        contrastive = {}
        if train:
            anchors = jax.tree.map(lambda array: array[:, 0], pairs.contexts)
            views = vectors[0::2], self._head(params, buffers, anchors, second_rng, train)
            ids, real = pairs.context_ids, pairs.context_ids > 0
            contrastive["textual"] = simcse_loss(*views, ids, real & ~anchors.has_image, self._config.text.temperature)
            if self._encoder.image is not None:
                contrastive["visual"] = simcse_loss(*views, ids, anchors.has_image, self._config.moco.temperature)
        return self._joint_loss(vectors, pairs, contrastive, buffers)

    def trained_encoder(self, params: Params, buffers: Buffers) -> ContextEncoder:
        return self._with_head(params, buffers)

    def _contexts(self, rows: Int[np.ndarray, " contexts"]) -> Features:
        return select(self._features, rows)


class FinetuneTask(_TripletTask):
    """Trains BERT, the ResNet and the head together, while SimCSE and MoCo carry on with batches of their own."""

    def __init__(self, encoder: ContextEncoder, examples: TripletExamples, config: ConfigDict) -> None:
        super().__init__(encoder, examples, config)
        self._inputs = examples.inputs
        contexts = [examples.inputs[row] for row in examples.train]
        pictures = [picture for context in contexts if (picture := context.visible_picture)]
        self._text = TextTask(encoder.text, [context.text for context in contexts], [], config, self._batch_size)
        self._moco = encoder.image and MocoTask(encoder.image, pictures, [], config, self._batch_size)

    def init(self, rng: PRNGKeyArray) -> tuple[Params, Buffers]:
        variables = self._encoder.head_variables
        params, buffers = {"head": variables["params"]}, {"centers": variables["centers"]}
        params["text"], _ = self._text.init(rng)
        if self._moco:
            params["moco"], buffers["moco"] = self._moco.init(rng)
        return params, buffers

    def batch(self, step: int) -> Batch:
        batch = super().batch(step) | {"text": self._text.batch(step)}
        return batch | {"moco": self._moco.batch(step)} if self._moco and self._moco.size else batch

    def loss(
        self, params: Params, buffers: Buffers, batch: Batch, rng: PRNGKeyArray, train: bool
    ) -> tuple[Float[Array, ""], Report]:
        encoder_rng, head_rng, text_rng, moco_rng = jax.random.split(rng, 4)
        features = self._encode(params, buffers, _unpaired(batch["pairs"].contexts), encoder_rng if train else None)
        vectors = self._head(params, buffers, features, head_rng, train)
        contrastive = {}
        if "text" in batch:
            contrastive["textual"], _ = self._text.loss(params["text"], {}, batch["text"], text_rng, train)
        if self._moco and "moco" in batch:
            contrastive["visual"], moco = self._moco.loss(
                params["moco"], buffers["moco"], batch["moco"], moco_rng, train
            )
            buffers = buffers | {"moco": moco.buffers}
        return self._joint_loss(vectors, batch["pairs"], contrastive, buffers)

    def after_update(self, params: Params, buffers: Buffers) -> Buffers:
        return buffers | {"moco": self._moco.after_update(params["moco"], buffers["moco"])} if self._moco else buffers

    def trained_encoder(self, params: Params, buffers: Buffers) -> ContextEncoder:
        image = self._moco and self._moco.trained_encoder(params["moco"], buffers["moco"])
        return self._with_head(params, buffers, text=self._text.trained_encoder(params["text"]), image=image)

    def _contexts(self, rows: Int[np.ndarray, " contexts"]) -> dict[str, Any]:
        encoder, inputs = self._encoder, [self._inputs[row] for row in rows]
        contexts: dict[str, Any] = {
            "text": encoder.text.tokenize([context.text for context in inputs]),
            "has_image": np.array([context.visible_picture is not None for context in inputs]),
            "terms": encoder.padded_terms(inputs),
        }
        if encoder.head.use_question:
            contexts["question"] = encoder.text.tokenize([context.question for context in inputs])
        if encoder.image is not None:
            size = encoder.image.image_size
            contexts["images"] = np.zeros((len(inputs), size, size, 3), np.uint8)
            for image, context in zip(contexts["images"], inputs, strict=True):
                if picture := context.visible_picture:
                    image[:] = pixels(picture.jpeg, size)
        return contexts

    def _encode(self, params: Params, buffers: Buffers, contexts: dict[str, Any], rng: PRNGKeyArray | None) -> Features:
        """What `ContextEncoder.features` gives, but with gradients."""
        reader = self._text.model.up_to(self._encoder.head.context_layers)
        text = encode_tokens(reader, params["text"], contexts["text"], rng)
        question = image = jnp.zeros((len(text), 0))
        if "question" in contexts:
            question = encode_tokens(self._text.model, params["text"], contexts["question"], rng)
        if self._moco and self._encoder.image:
            # Running statistics: many of these rows are blank, and batch mates must not show in a vector.
            variables = resnet_variables(params["moco"], buffers["moco"]["batch_stats"])
            image = encode_pixels(self._moco.model, self._encoder.image.pooled_stages, variables, contexts["images"])
        return Features(text, question, image, contexts["has_image"], contexts["terms"])


def train_retrieval(
    encoder: ContextEncoder, examples: TripletExamples, config: ConfigDict, directory: epath.PathLike
) -> ContextEncoder:
    """Leaves `encoder` as it was, so that one untrained encoder can start several runs."""
    task = (FinetuneTask if config.retrieval.finetune else HeadTask)(encoder, examples, config)
    return task.trained_encoder(*train(task, config.retrieval.train, directory, config.seed, "retrieval"))


def _unpaired(tree: Any) -> Any:
    """From [batch, 2, ...] to [2 * batch, ...], with the anchors on the even rows."""
    return jax.tree.map(lambda array: array.reshape(2 * len(array), *array.shape[2:]), tree)
