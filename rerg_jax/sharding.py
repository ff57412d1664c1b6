"""The device meshes, and moving arrays between them and the host.

Training spans the devices of all hosts. Inference runs on each host's own, so that hosts need not keep in step.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, Shaped

from rerg_jax import hosts


def make_mesh(devices: Sequence[Any]) -> Mesh:
    # Not jax.make_mesh: its explicit axes refuse the product of two sharded batches.
    return Mesh(np.array(devices), ("data",))


@functools.cache
def data_mesh() -> Mesh:
    """This host's devices, and the default here."""
    return make_mesh(jax.local_devices())


def training_mesh() -> Mesh:
    return data_mesh() if hosts.count() == 1 else _mesh_of_all_hosts()


@functools.cache
def _mesh_of_all_hosts() -> Mesh:
    """By host, so that each host's rows of a batch lie together."""
    return make_mesh(sorted(jax.devices(), key=lambda device: device.process_index))


def replicated(mesh: Mesh | None = None) -> NamedSharding:
    return NamedSharding(mesh or data_mesh(), PartitionSpec())


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Puts arrays that all hosts have alike on every device."""
    return _place(tree, replicated(mesh))


def replicas_on(tree: Any, mesh: Mesh) -> Any:
    """Replicated arrays seen from this host's mesh or from all hosts'. The same buffers serve for both."""

    def move(array: Any) -> Any:
        replicas = [shard.data for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, replicated(mesh), replicas)

    return jax.device_put(tree, replicated(mesh)) if hosts.count() == 1 else jax.tree.map(move, tree)


def _place(tree: Any, placement: NamedSharding) -> Any:
    if placement.is_fully_addressable:
        return jax.device_put(tree, placement)
    # Unlike device_put, this reads only the host's own part, and compares nothing between hosts.
    return jax.tree.map(lambda a: jax.make_array_from_callback(np.shape(a), placement, np.asarray(a).__getitem__), tree)


def pad_rows(batch: Any, rows: int) -> Any:
    """Appends rows of zeros to an array, or to each in a pytree, until it has `rows`."""

    def pad(array: Shaped[np.ndarray, "rows ..."]) -> Shaped[np.ndarray, "padded ..."]:
        if len(array) == rows:
            return array
        return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])

    return jax.tree.map(pad, batch)


def shard_batch(batch: Any, mesh: Mesh | None = None) -> Any:
    """Splits a whole batch over the devices, after padding it with zero rows so that they divide it."""
    mesh = mesh or data_mesh()
    padded = jax.tree.map(lambda array: pad_rows(np.asarray(array), len(array) + -len(array) % mesh.size), batch)
    return _place(padded, NamedSharding(mesh, PartitionSpec("data")))


def load_share(load: Callable[[Any], Any], rows: Int[np.ndarray, "rows ..."] | Sequence[int], size: int) -> Any:
    """A training batch of `size`: `load(rows)`, then padding. Other hosts' rows are left as zeros."""
    if hosts.count() == 1:
        return pad_rows(load(rows), size)
    mesh = training_mesh()
    per_host = -(-size // mesh.size) * jax.local_device_count()
    start = min(jax.process_index() * per_host, len(rows) - 1)  # a host with only padding loads one row, for its shape

    def spread(own: Shaped[np.ndarray, "own ..."]) -> Shaped[np.ndarray, "size ..."]:
        whole = np.zeros((size, *own.shape[1:]), own.dtype)
        whole[start : start + len(own)] = own
        return whole

    return jax.tree.map(spread, load(rows[start : start + per_host]))


def host_copy(tree: Any) -> Any:
    """NumPy arrays with memory of their own: on a CPU, `jax.device_get` only gives views of donatable buffers."""
    return jax.tree.map(np.array, tree)


def take_rows(batch: Any, rows: Any) -> Any:
    """Indexes the first axis of every array in a pytree."""
    return jax.tree.map(lambda array: array[rows], batch)


def in_fixed_batches(items: Sequence[Any], many: int, few: int = 1) -> Iterator[tuple[Sequence[Any], int]]:
    """Parts of `items`, each with the rows to pad it to: `many` or `few` a device, so only two shapes compile."""
    devices, start = data_mesh().size, 0
    while start < len(items):
        # A few rows go faster in small batches than padded to a full one.
        rows = devices * (many if len(items) - start > devices * max(few, many // 4) else few)
        yield items[start : start + rows], rows
        start += rows


def map_rows(
    function: Callable[[Any], Shaped[Array, "batch ..."]],
    batch: Any,
    rows_per_device: int,
    trim: Callable[[Any], Any] = lambda part: part,
) -> Shaped[np.ndarray, "rows ..."]:
    """Applies a jitted function to one or more rows in full batches, or one row a device. `trim` sees each first."""
    total = len(jax.tree.leaves(batch)[0])
    parts = in_fixed_batches(range(total), rows_per_device)
    padded = (pad_rows(trim(take_rows(batch, slice(part[0], part[-1] + 1))), rows) for part, rows in parts)
    results = [function(shard_batch(part)) for part in padded]
    return np.concatenate(jax.device_get(results))[:total]
