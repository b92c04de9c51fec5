"""`risk`: a whole simulation as one pure, compiled, differentiable function."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.guards import once
from jaxavg.backend.jaxprs import largest_array, may_deadlock
from jaxavg.backend.linalg import gradient_only, poison
from jaxavg.backend.options import full_precision
from jaxavg.estimators.base import Estimator
from jaxavg.estimators.custom import as_estimator
from jaxavg.montecarlo.chunks import chunk_keys, chunk_size, each
from jaxavg.montecarlo.derivative import SECOND_DERIVATIVE, Plan, Terms, score_weights
from jaxavg.montecarlo.replication import check_run


def risk(
    dgp: Any,
    estimator: Any,
    key: Array,
    *,
    reps: int,
    metric: Any = "prediction",
    keep: Any = (),
    chunk: int | None = None,
) -> Any:
    """The mean of `metric` over `reps` replications, or NaN if one fails.

    `jax.grad` and `jax.jacfwd` give unbiased derivatives in the parameters of `dgp`, and in those
    of `estimator` where the risk is continuous. One that cannot be right raises `DerivativeError`.

    Args:
        estimator: one, or a dict of them, which share their draws and give a dict of risks.
        key: `jax.random.key(seed)` gives the draws of `simulate(seed=seed)`.
        keep: indices of columns that are in every model.
        chunk: replications in memory at once. It changes results only by rounding.
    """
    check_run(dgp, reps, chunk)
    if not isinstance(key, jax.Array | np.ndarray) or key.size > 2 or key.dtype in (int, float):
        raise ValueError("key must be one JAX random key, such as jax.random.key(0).")
    several = isinstance(estimator, Mapping)
    estimators = list(map(as_estimator, estimator.values() if several else [estimator]))
    plan = Plan.of(dgp, estimators, metric, keep)
    risks = _risks(dgp, estimators, key, reps, plan, chunk)
    return dict(zip(estimator, risks, strict=True)) if several else risks[0]


@partial(jax.jit, static_argnums=(3, 4, 5))
@full_precision()
def _risks(
    dgp: Any, estimators: list[Estimator], key: Array, reps: int, plan: Plan, chunk: int | None
) -> list[Array]:
    terms = jax.jit(partial(plan.terms, dgp, estimators))
    sums = sum_by_parity(lambda key, _: terms(key), key, reps, chunk)

    def finish(estimator: Estimator, total: Terms) -> Array:
        value = jnp.sum(total.loss)
        if total.score is not None:
            value += gradient_only(jnp.sum(score_weights(total.moments) * total.score))
        # A failure spoils every derivative, also in parameters that the loss does not read.
        value += 0 * gradient_only(
            sum(map(jnp.sum, jax.tree.leaves((dgp, estimator))), jnp.zeros(()))
        )
        value *= poison(jnp.isfinite(value)) / reps
        return value if plan.is_smooth(dgp, estimator) else once(value, SECOND_DERIVATIVE)

    return list(map(finish, estimators, sums, strict=False))


def sum_by_parity(f: Callable, key: Array, reps: int, chunk: int | None) -> Any:
    """Sums of the pytree `f(key, parity)` over the even and the odd replications, on a new axis.

    Memory depends on the chunk alone, in reverse mode too, which recomputes each chunk.
    """
    program, shapes = jax.make_jaxpr(f, return_shape=True)(key, 0)
    chunk, batched = (
        chunk or chunk_size(largest_array(program), reps),
        each(f, may_deadlock(program)),
    )
    count = -(-reps // chunk)
    size = -(-reps // count)

    @partial(jax.checkpoint, prevent_cse=False)
    def chunk_sums(start: Array) -> Any:
        keys, index, counts = chunk_keys(key, start, size, reps)
        parity = (index % 2).astype(int)
        halves = ((parity == np.arange(2)[:, None]) & counts) * 1.0
        return jax.tree.map(lambda x: jnp.tensordot(halves, x, 1), batched(keys, parity))

    def add(total: Any, start: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, chunk_sums(start)), None

    zeros = jax.tree.map(lambda x: jnp.zeros((2, *x.shape)), shapes)
    return lax.scan(add, zeros, jnp.arange(count, dtype=jnp.uint32) * size)[0]
