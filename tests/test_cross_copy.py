"""The reuse model: a true distribution, the same step by step as at once, and able to learn."""

import jax
import numpy as np
import pytest
from reuse_helpers import VARIANTS, bench, encoded_cases, teacher_forced, untrained

from rerg_jax.data.vocabulary import END, PAD, START, UNKNOWN
from rerg_jax.decoding import decoder
from rerg_jax.sharding import take_rows
from rerg_jax.training.loop import train

both_variants = pytest.mark.parametrize("variant", ["matching", pytest.param("as_printed", marks=pytest.mark.full)])


@both_variants
@pytest.mark.parametrize(
    "switched_off", [None, *(pytest.param(c, marks=pytest.mark.full) for c in ("vertical", "horizontal"))]
)
def test_the_output_is_a_distribution(variant, switched_off):
    made, params = untrained(variant)
    module = made.model.module.clone(**({switched_off: False} if switched_off else {}))
    distribution, shares = jax.device_get(teacher_forced(module, params, made.batch))
    assert distribution.min() >= 0
    np.testing.assert_allclose(distribution.sum(-1), 1, atol=1e-5)
    assert shares.context.any() == (switched_off != "vertical")
    assert shares.cases.any() == (switched_off != "horizontal")


@both_variants
def test_a_words_shares_add_up_to_its_probability(variant):
    made, params = untrained(variant)
    distribution, shares = teacher_forced(made.model.module, params, made.batch)
    expected = np.take_along_axis(np.asarray(distribution), made.batch[-1][..., None], -1)[..., 0]
    np.testing.assert_allclose(shares.total, expected, rtol=1e-4)


@both_variants
def test_decoding_step_by_step_equals_teacher_forcing(variant):
    made, params = untrained(variant)
    module, (sources, _, targets) = made.model.module, made.batch
    words = np.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=START)
    # The second line writes something else, which the first must not notice.
    lines = np.stack([words, words[:, ::-1]], 1)

    @jax.jit
    def one_word_at_a_time(params, cases):
        memory, first = module.bind({"params": params}).start(sources, cases, 2)

        def step(carry, word):
            carry, mixture = module.bind({"params": params}).step(memory, carry, word[..., None])
            return carry, mixture.distribution()[:, 0]

        return jax.lax.scan(step, first, np.moveaxis(lines, -1, 0))[1].swapaxes(0, 1)

    stepwise = one_word_at_a_time(params, encoded_cases(module, params, made.batch))
    np.testing.assert_allclose(stepwise, teacher_forced(module, params, made.batch)[0], atol=1e-5)


@both_variants
def test_more_padding_changes_nothing(variant):
    made, params = untrained(variant)
    longer = bench(VARIANTS[variant] | {"reuse.context_length": 100, "reuse.reply_length": 40})
    uncut = made.batch[0].context_ids[:, -1] == PAD  # a context that fills its row gains words, and not padding
    real = (made.batch[-1] != PAD) & uncut[:, None]
    assert uncut.sum() >= 3
    short, long = (teacher_forced(b.model.module, params, b.batch)[1].total for b in (made, longer))
    np.testing.assert_allclose(long[:, : real.shape[1]][real], short[real], rtol=1e-4)


@both_variants
def test_batch_mates_change_nothing(variant):
    made, params = untrained(variant)
    rows = np.array([2, 2, 0, 2])
    together = teacher_forced(made.model.module, params, made.batch)[0]
    regrouped = teacher_forced(made.model.module, params, take_rows(made.batch, rows))[0]
    np.testing.assert_allclose(regrouped, together[rows], atol=1e-6)


@both_variants
def test_a_distribution_does_not_depend_on_the_word_it_predicts_or_later_ones(variant):
    made, params = untrained(variant)
    sources, cases, targets = made.batch
    changed = targets.copy()
    changed[:, 2:] = END + 1
    before, after = (teacher_forced(made.model.module, params, (sources, cases, t))[0] for t in (targets, changed))
    np.testing.assert_array_equal(after[:, :3], before[:, :3])
    assert not np.allclose(after[:, 3], before[:, 3])


@both_variants
def test_loss_and_gradients_stay_finite_with_shut_gates_an_empty_context_or_no_cases(variant):
    made, params = untrained(variant)
    sources, cases, targets = made.batch
    evaluate = jax.jit(jax.value_and_grad(lambda p, batch: made.task.loss(p, {}, batch, jax.random.key(0), True)[0]))

    def blank(tree):
        return jax.tree.map(np.zeros_like, tree)

    def with_gates_times(factor):
        def scale(path, array):
            return array * factor if "gate" in jax.tree_util.keystr(path) else array

        return jax.tree_util.tree_map_with_path(scale, params)

    no_context = sources._replace(context=blank(sources.context), context_ids=blank(sources.context_ids))
    trials = {
        "gates one way": (with_gates_times(1e4), made.batch),
        "gates the other way": (with_gates_times(-1e4), made.batch),
        "an empty context": (params, (no_context, cases, targets)),
        "no cases": (params, (sources._replace(case_ids=blank(sources.case_ids)), blank(cases), targets)),
        "nothing but padding": (params, blank(made.batch)),
    }
    for name, arguments in trials.items():
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(evaluate(*arguments))), name


@pytest.mark.full
@both_variants
def test_a_tiny_model_overfits_and_copies_words_outside_its_vocabulary(variant, tmp_path):
    count = {"matching": 250, "as_printed": 700}[variant]
    steps = {"reuse.train.min_steps": count, "reuse.train.max_steps": count, "reuse.train.evaluations": 1}
    size = {"reuse.embedding": 24, "reuse.width": 32, "reuse.train.batch_size": 8, "reuse.min_dialogues": 1}
    made = bench(VARIANTS[variant] | steps | size, dialogues=3)
    params, _ = train(made.task, made.config.reuse.train, tmp_path, 0, "reuse")
    module, batch = made.model.module, made.task.batch(0)
    sources, targets = batch[0], batch[-1]
    strategy = decoder.Strategy("greedy", 1, targets.shape[1])
    words = np.asarray(decoder.decode(module, strategy, params, sources, encoded_cases(module, params, batch))[0][:, 0])
    np.testing.assert_array_equal(words[targets != PAD], targets[targets != PAD])
    assert UNKNOWN not in words
    assert variant == "as_printed" or (targets >= made.model.featurizer.vocabulary.sayable).any()
