import dataclasses

import jax
import numpy as np
import pytest
from encoder_helpers import assert_gradients_agree_on_one_and_four_devices, picture, steps, tiny_config

from rerg_jax.data.dialogue import Picture
from rerg_jax.models.bert import Bert, BertShape
from rerg_jax.retrieval.context_encoder import ContextEncoder, ContextInput, select
from rerg_jax.retrieval.image_encoder import ImageEncoder
from rerg_jax.retrieval.text_encoder import TextEncoder
from rerg_jax.tasks.triplet import FinetuneTask, HeadTask, TripletExamples, negatives, train_retrieval
from rerg_jax.training.randomness import make_key

LABELS = np.arange(96) % 4


def context(row):
    """Two labels show only in the picture, and the other two only in the terms."""
    label = LABELS[row]
    shown = picture(row, np.roll([200, 40, 40], label)) if label < 2 else None
    terms = np.array([max(label, 1), 4_000_000_000 + row], np.uint32)
    return ContextInput(f"topic {row // 4}", f"topic {row // 4}", shown, terms)


EXAMPLES = TripletExamples(
    inputs=[context(row) for row in range(96)],
    positives=np.stack([np.flatnonzero(label == LABELS) for label in LABELS]),
    reply_ids=np.arange(96),
    train=np.arange(72),
    dev=np.arange(72, 96),
)


@pytest.fixture(scope="module")
def encoder():
    config = tiny_config()
    text, image = TextEncoder.from_settings(config.text, "float32"), ImageEncoder.from_settings(config.moco, "float32")
    return ContextEncoder.from_settings(config.retrieval, text, image)


@pytest.fixture(scope="module")
def features(encoder):
    return encoder.features(EXAMPLES.inputs)


def top_1(encoder, features):
    vectors = encoder.project(features)
    return np.mean(LABELS[np.argmax(vectors[72:] @ vectors[:72].T, axis=1)] == LABELS[72:])


def test_the_head_learns_to_rank_by_pictures_and_terms(encoder, features, tmp_path):
    config = tiny_config(steps("retrieval", 100, batch_size=16, learning_rate=1e-2))
    trained = train_retrieval(encoder, dataclasses.replace(EXAMPLES, features=features), config, tmp_path / "run")
    assert top_1(encoder, features) < 0.9 < top_1(trained, features)
    trained.save(tmp_path)
    loaded = ContextEncoder.load(tmp_path, "float32")
    alone = loaded.project(loaded.features(EXAMPLES.inputs[4:5]))
    np.testing.assert_allclose(alone, trained.project(features)[4:5], atol=1e-4)
    assert np.linalg.norm(alone) == pytest.approx(1, abs=1e-5)
    assert loaded.project(select(features, slice(0))).shape == (0, loaded.width)


def test_the_context_gets_the_first_layers_of_bert_and_the_question_gets_all(tmp_path):
    shape = BertShape(vocabulary=64, positions=32, width=16, layers=2, heads=2, hidden=16)
    params = Bert(shape).init(make_key(0), np.zeros((1, 1), np.int32), np.ones((1, 1), bool))["params"]
    deep, shallow = (TextEncoder(Bert(dataclasses.replace(shape, layers=n)), params, None, 32) for n in (2, 1))
    ContextEncoder.from_settings(tiny_config({"retrieval.context_layers": 1}).retrieval, deep, None).save(tmp_path)
    features = ContextEncoder.load(tmp_path, "float32").features(EXAMPLES.inputs[:1])
    np.testing.assert_allclose(features.text, shallow.embed(["topic 0"]), atol=1e-6)
    np.testing.assert_allclose(features.question, deep.embed(["topic 0"]), atol=1e-6)
    assert not np.allclose(features.text, features.question, atol=1e-2)


def test_a_picture_without_pixels_is_no_picture(encoder):
    plain = EXAMPLES.inputs[2]
    np.testing.assert_allclose(*encoder.project(encoder.features([plain, plain._replace(picture=Picture("lost"))])))


def test_positives_and_equal_replies_are_never_negatives():
    # Each context's reply, then its positive's. Context 4 counts 1 as its positive, though 1 does not count 4.
    replies = np.array([[[1, 2], [2, 2]], [[3, 4], [4, 1]], [[1, 5], [5, 5]], [[0, 0], [0, 0]]])
    assert np.flatnonzero(negatives(replies)[0]).tolist() == [2, 5]


def test_positives_outside_train_are_ignored(encoder, features):
    fold = np.array([0, 1, 4, 5, 8, 10])  # 10 is alone with its label
    numbered = features._replace(text=np.arange(96)[:, None])
    examples = dataclasses.replace(EXAMPLES, features=numbered, train=fold)
    task = HeadTask(encoder, examples, tiny_config())
    anchors, positives = task.batch(0)["pairs"].contexts.text[..., 0].T
    assert set(anchors) == set(positives) == set(fold[:-1])
    assert (anchors != positives).all() and (LABELS[anchors] == LABELS[positives]).all()


@pytest.mark.parametrize("positives", [np.full((96, 2), -1), np.zeros((96, 0), int)])
def test_without_positives_nothing_trains(encoder, features, tmp_path, positives):
    examples = dataclasses.replace(EXAMPLES, features=features, positives=positives)
    trained = train_retrieval(encoder, examples, tiny_config(), tmp_path)
    np.testing.assert_array_equal(trained.project(features), encoder.project(features))


def test_gradients_agree_on_one_and_four_devices(encoder, features):
    config = tiny_config({"retrieval.train.batch_size": 6})
    task = HeadTask(encoder, dataclasses.replace(EXAMPLES, features=features), config)
    assert_gradients_agree_on_one_and_four_devices(task)


def test_the_loss_is_equation_4(encoder, features):
    config = tiny_config({"retrieval.visual_weight": 2.0, "retrieval.triplet_weight": 3.0})
    task = HeadTask(encoder, dataclasses.replace(EXAMPLES, features=features), config)
    loss, report = jax.jit(task.loss, static_argnums=4)(*task.init(None), task.batch(0), make_key(0), True)
    terms = jax.tree.map(float, report.scalars)
    assert min(terms.values()) > 0
    assert loss == pytest.approx(terms["textual"] + 2 * terms["visual"] + 3 * terms["triplet"], rel=1e-5)


@pytest.mark.full
def test_finetuning_moves_both_encoders_and_the_loss_falls(encoder, tmp_path):
    paper = {"retrieval.finetune": True, "retrieval.softness": 0.0, "retrieval.margin": 1.5}
    paper |= {"moco.batch_norm_groups": 2, "moco.rematerialize": True, "text.rematerialize": True}
    config = tiny_config(paper | steps("retrieval", 30, batch_size=8, learning_rate=3e-3))
    trained = train_retrieval(encoder, EXAMPLES, config, tmp_path)
    assert not np.allclose(trained.text.params["words"], encoder.text.params["words"])
    stems = [model.image.variables["params"]["stem"]["kernel"] for model in (encoder, trained)]
    assert not np.allclose(*stems)

    # Training and serving must compute the same vectors.
    def dev_loss(task):
        score = jax.jit(task.loss, static_argnums=4)
        params, buffers = task.init(make_key(0))
        buffers["centers"] = encoder.head_variables["centers"]
        return score(params, buffers, next(task.dev_batches()), make_key(0), False)[0].item()

    after = dev_loss(HeadTask(trained, EXAMPLES, config))
    assert after == pytest.approx(dev_loss(FinetuneTask(trained, EXAMPLES, config)), rel=1e-4)
    assert after < dev_loss(HeadTask(encoder, EXAMPLES, config))
