"""jaxopt's stage of the elastic net: coordinate descent at one lam."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import largest
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.solvers.elastic_net import Loss, Penalty
from jaxavg.solvers.gram import Gram, Places
from jaxavg.solvers.iteration import iterate, load_jaxopt, stopping

# By default jaxopt gets the columns that most violate their conditions, and stops early. On all of
# 100 columns a path takes 3 times as long, and a batch that waits for every support 1.3 times.
_WORKING, _CYCLES = 16, 8


def coordinate_descent(
    loss: Loss,
    penalty: Penalty,
    lam: Array,
    b: Array,
    correlations: Array,
    barred: Array,
    solver: str,
) -> Array:
    """Coefficients near the minimum, from b and its `correlations`. No `barred` column enters.

    With the signs of the coefficients fixed, the problem is a quadratic program on a box.
    """
    at: Places = slice(None)
    if len(b) > _WORKING and not (solver == "jaxopt" and isinstance(loss.gram, Gram)):
        violation = penalty.violation(lam, b, correlations)
        at = largest(jnp.where(barred, -np.inf, violation), _WORKING)
    G, start = loss.gram.block(at), b[at]
    Q, c = G + jnp.diag(lam * penalty.l2[at]), correlations[at] + G @ start
    box_qp = load_jaxopt().BoxCDQP(jit=False)

    def cycle(x: Array, state: Any) -> tuple[Array, Any]:
        # A coefficient keeps its sign for a cycle, and one at 0 takes that of its correlation.
        signs = jnp.where(x == 0, jnp.sign(c - G @ x) * ~barred[at], jnp.sign(x))
        lower = jnp.where((signs < 0) & ~penalty.positive[at], -np.inf, 0)
        upper = jnp.where(signs > 0, np.inf, 0)
        return box_qp.update(x, state, (Q, lam * penalty.l1[at] * signs - c), (lower, upper))

    x = iterate(cycle, start, box_qp.init_state(start), stopping(solver, loss.rms, _CYCLES))
    rounding = tie_tolerance() * loss.rms / (1 + lam * penalty.l2[at])
    return b.at[at].set(jnp.where(jnp.abs(x) > rounding, x, 0))
