"""Risks with unbiased derivatives, from the program that traces `derivative.terms`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxavg.backend.linalg import gradient_only, poison
from jaxavg.backend.programs import Program, call
from jaxavg.montecarlo.chunks import chunk_size, sum_by_stream
from jaxavg.montecarlo.derivative import score_weights

_HALVES = 2  # the even and the odd replications, which have no Sobol stream in common


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Sizes:
    reps: int
    chunk: int


def mean_losses(
    terms: Program, key: Array, reps: int, chunk: int | None = None
) -> tuple[list[Array], Array]:
    """Each estimator's risk, and the largest status that it had. No derivative is checked."""
    return call(_mean_losses, terms, key, _Sizes(reps, chunk_size(terms, reps, chunk)))


def weights_by_stream(terms: Program, key: Array, reps: int) -> list[Array | None]:
    """The `score_weights` that `mean_losses` uses for each estimator."""
    if all(each.score is None for each in terms.shapes):
        return [None] * len(terms.shapes)
    return call(_weights, terms, key, _Sizes(reps, chunk_size(terms, reps, None)))


def _mean_losses(terms: Program, key: Array, sizes: _Sizes) -> tuple[list[Array], Array]:
    totals = sum_by_stream(terms, key, sizes.reps, _HALVES, sizes.chunk)
    # A failure spoils every derivative, also in parameters that the loss does not read.
    real = [x for x in terms.constants if jnp.issubdtype(x.dtype, jnp.floating)]
    link = 0 * gradient_only(sum(map(jnp.sum, real), jnp.zeros(())))
    sums = [jnp.sum(total.corrected(score_weights(total))) + link for total in totals]
    risks = [total * (poison(jnp.isfinite(total)) / sizes.reps) for total in sums]
    return risks, jnp.stack([total.status.max() for total in totals])


def _weights(terms: Program, key: Array, sizes: _Sizes) -> list[Array | None]:
    return list(map(score_weights, sum_by_stream(terms, key, sizes.reps, _HALVES, sizes.chunk)))
