"""Newton's method on a binomial or Poisson likelihood, differentiated at its solution."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.leastsq.status import Status

_STEPS = 200  # far more than a maximum that exists needs


class Proposal(NamedTuple):
    """What is known at a point."""

    gradient: Array
    step: Array  # to the minimum of the quadratic model
    reach: Array  # the most that the step moves any row's linear predictor
    settled: Array  # whether that step is the last
    status: Array  # why there is no minimum to go on to, if that is so


@partial(jax.custom_jvp, nondiff_argnums=(0, 4))
def newton(
    propose: Callable[[Array, Any], Proposal],
    start: Array,
    step: Array,
    data: Any,
    steps: int = _STEPS,
) -> tuple[Array, Array]:
    """The minimum that `propose(x, data)` leads to, by way of a first `step`, and a status."""

    def advance(state: tuple) -> tuple:
        x, last, count = state
        trial = propose(x + last.step, data)
        # Both tests prove descent without the objective, whose logarithms are slow: it is convex,
        # and its curvature changes by at most the factor exp(reach).
        better = (trial.gradient @ last.step <= 0) | (last.reach <= 1)
        halved = last._replace(step=last.step / 2, reach=last.reach / 2)
        x, last = jax.tree.map(partial(jnp.where, better), (x + last.step, trial), (x, halved))
        return x, last, count + 1

    def unfinished(state: tuple) -> Array:
        _, last, count = state
        return ~last.settled & (last.status == 0) & (count < steps) & jnp.isfinite(last.step.sum())

    first = Proposal(0 * start, step, jnp.full((), np.inf, float), jnp.array(False), jnp.int32(0))
    x, last, _ = lax.while_loop(unfinished, advance, (start, first, 0))
    status = jnp.where(
        last.settled | (last.status != 0), last.status, jnp.int32(Status.NOT_CONVERGED)
    )
    return jnp.where(status == 0, x + last.step, start), status


@newton.defjvp
def _newton_jvp(
    propose: Callable, steps: int, primals: tuple, tangents: tuple
) -> tuple[tuple, tuple]:
    # At the minimum, a Newton step moves with the data exactly as the minimum does.
    x, status = newton(propose, *primals, steps)
    change = jax.jvp(lambda data: propose(x, data).step, primals[2:], tangents[2:])[1]
    return (x, status), (change, np.zeros((), jax.dtypes.float0))
