"""GRUs with a hand-written gradient, so that each product is done where the device does it fastest."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from rerg_jax.models.products import as_operand, kernel_gradient, product, transposed

Hidden = Float[Array, "batch width"]
_ROWS_WORTH_A_PRODUCT = {"bfloat16": 32, "float32": 64}
_UNROLLED_STEPS = 4  # on accelerators, where each turn of a loop costs more than its arithmetic


class _Weights(NamedTuple):
    input_kernel: Float[Array, "features 3*width"]
    bias: Float[Array, " 3*width"]
    kernel: Float[Array, "width 3*width"]


def _sigmoid(logits: Hidden) -> Hidden:
    return 0.5 + 0.5 * jnp.tanh(0.5 * logits)  # cheaper than an exponential and a division


def _cell(hidden: Hidden, reset: Hidden, update: Hidden, input_new: Hidden, hidden_new: Hidden, real: Array) -> Hidden:
    new = jnp.tanh(input_new + _sigmoid(reset) * hidden_new)
    return hidden + real * (1 - _sigmoid(update)) * (new - hidden)


def _scan(step: Callable[[Any, Any], tuple[Any, Any]], first: Any, steps: Any, reverse: bool) -> tuple[Any, Any]:
    length = len(jax.tree.leaves(steps)[0])
    if jax.default_backend() != "cpu" or length == 1:
        return jax.lax.scan(step, first, steps, reverse=reverse, unroll=_UNROLLED_STEPS)

    # XLA's CPU backend does not vectorise arithmetic that slices its own inputs, so each step slices the next one's.
    def at(time: Any) -> Any:
        return jax.tree.map(lambda array: jax.lax.dynamic_index_in_dim(array, time, keepdims=False), steps)

    def step_and_fetch(carried: tuple[Any, Any], time: Array) -> tuple[tuple[Any, Any], Any]:
        state, output = step(*carried)
        return (state, at(time + (-1 if reverse else 1))), output

    start = first, at(length - 1 if reverse else 0)
    (last, _), outputs = jax.lax.scan(step_and_fetch, start, jnp.arange(length), reverse=reverse)
    return last, outputs


def _stays_in_cache(rows: int, dtype: DTypeLike) -> bool:
    """Whether to do all of a step's products in that step. Otherwise those that can wait are done for all at once."""
    return jax.default_backend() == "cpu" and rows >= _ROWS_WORTH_A_PRODUCT[jnp.dtype(dtype).name]


def _forward(
    dtype: DTypeLike, reverse: bool, weights: _Weights, first: Hidden, inputs: Array, real: Array
) -> tuple[Array, tuple]:
    stepwise, rows = _stays_in_cache(len(first), dtype), inputs[..., 0].size
    input_kernel, kernel = as_operand(weights.input_kernel, dtype, rows), as_operand(weights.kernel, dtype, len(first))

    def project(inputs: Array) -> Array:
        return _like(inputs, product(_rows(inputs), input_kernel, dtype) + weights.bias)

    def step(hidden: Hidden, now: tuple[Array, Array]) -> tuple[Hidden, tuple]:
        input_reset, input_update, input_new = jnp.split(project(now[0]) if stepwise else now[0], 3, -1)
        hidden_reset, hidden_update, hidden_new = jnp.split(product(hidden, kernel, dtype), 3, -1)
        terms = hidden, input_reset + hidden_reset, input_update + hidden_update, input_new, hidden_new
        hidden = _cell(*terms, now[1])
        return hidden, (hidden, terms)

    _, (states, terms) = _scan(step, first, (inputs if stepwise else project(inputs), real), reverse)
    return states, (weights, inputs, real, terms)


def _backward(dtype: DTypeLike, reverse: bool, saved: tuple, gradients: Array) -> tuple[_Weights, Hidden, Array, None]:
    weights, inputs, real, terms = saved
    stepwise = _stays_in_cache(inputs.shape[1], dtype)
    input_kernel, kernel = (transposed(kernel, dtype) for kernel in (weights.input_kernel, weights.kernel))

    def pass_on(inputs: Array, hidden: Array, to_input: Array, to_hidden: Array) -> tuple[_Weights, Array]:
        """The gradients of the weights, with a row of the bias's for each in the batch, and of the inputs."""
        to_weights = _Weights(
            kernel_gradient(_rows(inputs), _rows(to_input), dtype),
            to_input,
            kernel_gradient(_rows(hidden), _rows(to_hidden), dtype),
        )
        return to_weights, _like(inputs, product(_rows(to_input), input_kernel, dtype))

    def step(carried: tuple[Hidden, Any], now: tuple) -> tuple[tuple[Hidden, Any], Any]:
        (later, to_weights), (gradient, is_real, own_inputs, own_terms) = carried, now
        _, pull_back = jax.vjp(functools.partial(_cell, real=is_real), *own_terms)
        direct, to_reset, to_update, *to_new = pull_back(later + gradient)
        to_input, to_hidden = (jnp.concatenate([to_reset, to_update, new], -1) for new in to_new)
        output: Any = to_input, to_hidden
        if stepwise:
            own_share, output = pass_on(own_inputs, own_terms[0], to_input, to_hidden)
            to_weights = jax.tree.map(jnp.add, to_weights, own_share)
        return (direct + product(to_hidden, kernel, dtype), to_weights), output

    nothing = jax.tree.map(jnp.zeros_like, weights._replace(bias=jnp.tile(weights.bias, (inputs.shape[1], 1))))
    last = jnp.zeros_like(gradients[0]), nothing if stepwise else None
    (to_first, to_weights), outputs = _scan(step, last, (gradients, real, inputs, terms), not reverse)
    to_weights, to_inputs = (to_weights, outputs) if stepwise else pass_on(inputs, terms[0], *outputs)
    return to_weights._replace(bias=_rows(to_weights.bias).sum(0)), to_first, to_inputs, None


def _rows(array: Float[Array, "*lead features"]) -> Float[Array, "rows features"]:
    """Batch before time: in the other order, the rows cannot stay split over devices."""
    return array.swapaxes(0, -2).reshape(-1, array.shape[-1])


def _like(array: Float[Array, "*lead features"], rows: Float[Array, "rows outputs"]) -> Float[Array, "*lead outputs"]:
    """Undoes `_rows(array)`."""
    return rows.reshape(*array.swapaxes(0, -2).shape[:-1], -1).swapaxes(0, -2)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(
    dtype: DTypeLike,
    reverse: bool,
    weights: _Weights,
    first: Hidden,
    inputs: Float[Array, "time batch features"],
    real: Float[Array, "time batch 1"],
) -> Float[Array, "time batch width"]:
    return _forward(dtype, reverse, weights, first, inputs, real)[0]


_recur.defvjp(_forward, _backward)


class _InputWeights(nn.Module):
    @nn.compact
    def __call__(self, features: int, outputs: int) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (features, outputs))
        return kernel, self.param("bias", nn.initializers.zeros, (outputs,))


class GRU(nn.Module):
    """One direction. Padding leaves the state as it is."""

    width: int
    reverse: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch time features"], real: Bool[Array, "batch time"], first: Hidden | None = None
    ) -> Float[Array, "batch time width"]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.width, 3 * self.width))
        weights = _Weights(*_InputWeights(name="input")(inputs.shape[-1], 3 * self.width), kernel)
        first = jnp.zeros((len(inputs), self.width)) if first is None else first
        steps = inputs.swapaxes(0, 1), real.T[..., None].astype(jnp.float32)
        return _recur(self.dtype, self.reverse, weights, first, *steps).swapaxes(0, 1)
