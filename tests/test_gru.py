"""The GRU's hand-written gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rerg_jax.models import gru
from rerg_jax.models.gru import GRU

WIDTH, TIME = 6, 5


def plain_gru(params, inputs, real, hidden, reverse):
    states = {}
    for time in reversed(range(TIME)) if reverse else range(TIME):
        x_r, x_z, x_n = jnp.split(inputs[:, time] @ params["input"]["kernel"] + params["input"]["bias"], 3, -1)
        h_r, h_z, h_n = jnp.split(hidden @ params["kernel"], 3, -1)
        update, new = jax.nn.sigmoid(x_z + h_z), jnp.tanh(x_n + jax.nn.sigmoid(x_r + h_r) * h_n)
        hidden = states[time] = jnp.where(real[:, time, None], (1 - update) * new + update * hidden, hidden)
    return jnp.stack([states[time] for time in range(TIME)], 1)


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_states_and_gradients_equal_automatic_differentiation(monkeypatch, reverse, stepwise):
    monkeypatch.setattr(gru, "_stays_in_cache", lambda *_: stepwise)
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.normal(0, 0.7, shape).astype(np.float32)

    params = {"input": {"kernel": normal(4, 3 * WIDTH), "bias": normal(3 * WIDTH)}, "kernel": normal(WIDTH, 3 * WIDTH)}
    real = np.arange(TIME) < np.array([[TIME], [2], [0]])
    arguments, upstream = (params, normal(3, TIME, 4), normal(3, WIDTH)), normal(3, TIME, WIDTH)

    def with_gradients(function):
        def run(*arguments):
            states, pull_back = jax.vjp(function, *arguments)
            return states, pull_back(upstream)

        return jax.tree.leaves(jax.jit(run)(*arguments))

    ours = with_gradients(lambda p, inputs, first: GRU(WIDTH, reverse).apply({"params": p}, inputs, real, first))
    automatic = with_gradients(lambda p, inputs, first: plain_gru(p, inputs, real, first, reverse))
    for actual, expected in zip(ours, automatic, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
