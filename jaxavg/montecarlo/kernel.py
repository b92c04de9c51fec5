"""The compiled program of a study: a chunk of replications, on every device."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxavg.backend.options import full_precision
from jaxavg.montecarlo.chunks import chunk_keys, each
from jaxavg.montecarlo.design import Design
from jaxavg.montecarlo.tally import power_sums

HEAD = 8  # replications whose losses every chunk reports
_CPU_OPTIONS: dict[str, Any] = {
    # Each core has its own chunk, so splitting single operations over cores only adds waiting.
    # One kernel for a small loop takes a fifth of the compile time, and gains nothing on a batch.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting",
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 2,  # 3 compiles for a third longer, and gains at most 6%
}
# Tuning gains about a tenth, but can take minutes. Triton's products do not compile without it.
_GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


@jax.jit
@full_precision()
def _replicate(design: Design, dgp: Any, key: Array) -> tuple[Array, Array]:
    return design.replicate(dgp, key)


def _on_each(mesh: Mesh, f: Callable) -> Callable:
    return jax.shard_map(f, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)


@partial(jax.jit, static_argnums=0)
def replication(mesh: Mesh, design: Design, dgp: Any, key: Array) -> tuple[Array, Array]:
    """One replication, to inspect. It is traced on the mesh, so the kernel reuses the trace."""
    return _on_each(mesh, _replicate)(design, dgp, key)


class Layout(NamedTuple):
    mesh: Mesh
    size: int  # replications in memory at once on a device
    steps: int  # how many times that, at most, in one call
    cells: int
    table: tuple  # the shape of one replication's losses in one cell
    axes: tuple
    looped: bool
    keep_draws: bool


@cache
def kernel_for(platform: str) -> Any:
    """The jitted kernel, with the compiler options that suit it."""
    options = _CPU_OPTIONS if platform == "cpu" else _GPU_OPTIONS
    flags = os.environ.get("XLA_FLAGS", "")  # the user's own choices come first
    options = {name: value for name, value in options.items() if name not in flags}
    return jax.jit(_kernel, static_argnums=0, compiler_options=options)


def _kernel(layout: Layout, *arguments: Any) -> tuple[Array, ...]:
    """A chunk of replications of every cell in a batch, shared out over the devices."""
    mesh, size, steps, cells, table, axes, looped, keep_draws = layout
    estimators = len(arguments[0].estimators)

    def on_device(design: Design, dgp: Any, key_data: Array, start: Array, stop: Array) -> tuple:
        key, first = jax.random.wrap_key_data(key_data), lax.axis_index("reps") * steps * size
        leaves, structure = jax.tree.flatten(dgp)
        varying = [leaf if axis == 0 else None for leaf, axis in zip(leaves, axes, strict=True)]

        def every_cell(key: Array) -> tuple[Array, Array]:
            def one(_: Array, own: list) -> tuple[Array, Array]:
                cell = [leaf if x is None else x for leaf, x in zip(leaves, own, strict=True)]
                return _replicate(design, jax.tree.unflatten(structure, cell), key)

            return each(one, looped)(np.arange(cells), varying)

        def step(i: Array, state: tuple) -> tuple[Array, Array]:
            keys, _, counts = chunk_keys(key, start + jnp.uint32(first + i * size), size, stop)
            losses, status = each(every_cell, looped)(keys)
            losses = jnp.where(counts[:, None, None, None], losses, np.nan)
            worst = jnp.max(status * counts[:, None, None], axis=0)
            return state[0].at[i].set(losses), jnp.maximum(state[1], worst)

        empty = (
            jnp.full((steps, size, cells, *table), np.nan),
            jnp.zeros((cells, estimators), jnp.int32),
        )
        needed = jnp.minimum((stop - start + size - 1) // size, steps).astype(jnp.int32)
        losses, worst = lax.fori_loop(0, needed if steps > 1 else 1, step, empty)
        losses = losses.reshape(-1, cells, *table)
        with full_precision():
            centre, sums = power_sums(losses, estimators)
        shown = losses[: None if keep_draws else HEAD, ..., :estimators]
        return lax.all_gather((centre, sums, worst, shown), "reps")

    return _on_each(mesh, on_device)(*arguments)
