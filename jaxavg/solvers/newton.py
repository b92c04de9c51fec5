"""Newton's method with step halving, differentiated at its solution."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.core.linalg import eps
from jaxavg.core.status import Status

_STEPS = 200


class Proposal(NamedTuple):
    """What is known at a point."""

    value: Array  # of the objective
    size: Array  # the sum of the sizes of its terms, which sets its rounding error
    step: Array  # to the minimum of the quadratic model
    settled: Array  # whether that step is the last
    status: Array  # why there is no minimum to go on to, if that is so


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def newton(
    propose: Callable[[Array, Any], Proposal], start: Array, data: Any
) -> tuple[Array, Array]:
    """The minimum that `propose(x, data)` leads to, and a status."""

    def advance(state: tuple) -> tuple:
        x, last, count = state
        trial = propose(x + last.step, data)
        better = trial.value <= last.value + 64 * eps() * trial.size
        better &= jnp.isfinite(trial.value)
        halved = last._replace(step=last.step / 2)
        x, last = jax.tree.map(partial(jnp.where, better), (x + last.step, trial), (x, halved))
        return x, last, count + 1

    def unfinished(state: tuple) -> Array:
        _, last, count = state
        return ~last.settled & (last.status == 0) & (count < _STEPS) & jnp.isfinite(last.step.sum())

    first = Proposal(
        jnp.array(np.inf, float), jnp.zeros(()), 0 * start, jnp.array(False), jnp.int32(0)
    )
    x, last, _ = lax.while_loop(unfinished, advance, (start, first, 0))
    status = jnp.where(
        last.settled | (last.status != 0), last.status, jnp.int32(Status.NOT_CONVERGED)
    )
    return jnp.where(status == 0, x + last.step, start), status


@newton.defjvp
def _newton_jvp(propose: Callable, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # At the minimum, a Newton step moves with the data exactly as the minimum does.
    x, status = newton(propose, *primals)
    change = jax.jvp(lambda data: propose(x, data).step, primals[1:], tangents[1:])[1]
    return (x, status), (change, np.zeros((), jax.dtypes.float0))
