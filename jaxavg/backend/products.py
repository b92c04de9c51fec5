"""Inner products over many rows, in the form that is quickest on each backend."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxavg.backend.linalg import barrier, gradient_only


def inner_products(*parts: Array) -> tuple[Array, ...]:
    """a'a, a'b, ..., b'b, ... for vectors or matrices a, b, ... with the same rows."""
    apart = _apart(*parts)
    if jax.default_backend() != "cpu":
        return apart
    together = _together(*lax.stop_gradient(parts))
    return tuple(value + gradient_only(each) for value, each in zip(together, apart, strict=True))


def quick_rows(columns: int, least: int = 0) -> int | None:
    """The rows to take at a time on CPU: they stay in cache, and if narrow they wake no thread."""
    rows = max(2**18 // columns**2, min(8 * columns, 2000), least)
    return rows if jax.default_backend() == "cpu" else None


def rows_to_reread(rows: int, columns: int) -> int:
    """The rows to take at a time, for a second pass over them to find them in a CPU's cache."""
    if jax.default_backend() != "cpu" or rows * columns <= 2**17:
        return rows
    return min(rows, max(2**15 >> columns.bit_length(), 32))


def _pairs(items: Sequence) -> Iterator[tuple]:
    return combinations_with_replacement(items, 2)


def _apart(*parts: Array) -> tuple[Array, ...]:
    return tuple(a.T @ b for a, b in _pairs(parts))


def _gram(columns: Array) -> Array:
    """XLA has no symmetric product, so a large one goes in blocks, and half are mirrored."""
    count = min(max(len(columns) // 100, 1), 4)
    panels = [barrier(panel) for panel in jnp.array_split(columns, count)]
    upper = {(i, j): barrier(panels[i] @ panels[j].T) for i, j in _pairs(range(count))}
    blocks = {(j, i): block.T for (i, j), block in upper.items()} | upper
    return jnp.block([[blocks[i, j] for j in range(count)] for i in range(count)])


@custom_vmap
def _together(*parts: Array) -> tuple[Array, ...]:
    """As blocks of one product. XLA's best kernel needs the transpose written out."""
    products = _gram(jnp.vstack([part.T for part in parts]))
    starts = np.cumsum([0, *(np.prod(part.shape[1:], dtype=int) for part in parts)])
    spans = [slice(*ends) for ends in pairwise(starts)]
    return tuple(
        products[block].reshape(a.shape[1:] + b.shape[1:])
        for block, (a, b) in zip(_pairs(spans), _pairs(parts), strict=True)
    )


@_together.def_vmap
def _together_vmap(size: int, batched: list[bool], *parts: Array) -> tuple[tuple, tuple]:
    """Apart, so that responses with the same X share X'X."""
    varies = tuple(map(any, _pairs(batched)))
    in_axes, out_axes = (tuple(0 if f else None for f in flags) for flags in (batched, varies))
    return jax.vmap(_apart, in_axes, out_axes)(*parts), varies
