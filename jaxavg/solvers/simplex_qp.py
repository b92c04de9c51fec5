"""`simplex_qp`: the solver of model weights, for a criterion that a user has written."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.batching import looped, when
from jaxavg.backend.linalg import cholesky, diagonal, eps, poison, restrict, tiny
from jaxavg.backend.options import full_precision
from jaxavg.backend.pytrees import is_traced
from jaxavg.leastsq.inputs import as_real, check_finite
from jaxavg.leastsq.status import FitError, Status
from jaxavg.solvers.isotonic import isotonic
from jaxavg.solvers.simplex import (
    approach,
    at_optimum,
    finish,
    hessian_about,
    hessian_of_totals,
    rounding,
)

_NOT_CONVEX = (
    "Q must be convex on the simplex: positive semidefinite on changes of the allowed weights that "
    "add up to 0. Check its sign, or build it from residuals E as E'E."
)


def simplex_qp(Q: ArrayLike, c: ArrayLike, allowed: ArrayLike | None = None) -> Array:
    """The weights w >= 0 with sum(w) = 1 that minimise w'Qw / 2 + c'w.

    The result is certified optimal to rounding, is exactly 0 for a model without weight, and works
    under jit, vmap and grad. Of models that the criterion cannot tell apart, the first takes the
    weight. The criterion of Hansen (2007), "Least squares model averaging", has Q = 2 E'E for the
    models' residuals E, which for nested models is `2 * jnp.minimum.outer(rss, rss)`.

    Args:
        Q: (m, m), convex on the simplex: d'Qd >= 0 whenever sum(d) = 0. It may be singular, and
            only its symmetric part counts.
        c: (m,) the linear term.
        allowed: (m,) truth values. Other models get weight 0, and their entries of Q and c may be
            NaN or infinite. By default all are allowed.

    Raises:
        ValueError: if Q is not convex, no model is allowed, or an allowed entry is not finite.
            Under jit, vmap or grad the weights are NaN instead.

    >>> import jax.numpy as jnp
    >>> import jaxavg as ja
    >>> rss, k, sigma2 = jnp.array([20.0, 12.0, 10.0]), jnp.array([1, 2, 3]), 1.0
    >>> ja.simplex_qp(2 * jnp.minimum.outer(rss, rss), 2 * sigma2 * k).round(6).tolist()
    [0.125, 0.375, 0.5]
    """
    Q, c = as_real("Q", Q), as_real("c", c)
    if c.ndim != 1 or len(c) == 0 or Q.shape != (len(c), len(c)):
        raise ValueError(f"Q must be (m, m) and c (m,), but they are {Q.shape} and {c.shape}.")
    flags = np.ones(len(c)) if allowed is None else as_real("allowed", allowed)
    if flags.shape != c.shape or not (is_traced(flags) or np.isin(flags, (0, 1)).all()):
        raise ValueError(f"allowed must hold True or False for each of the {len(c)} models.")
    allowed = flags != 0
    w, convex = _solve(Q, c, allowed)
    if not is_traced(w) and np.isnan(w).any():
        if not np.any(allowed):
            raise ValueError("allowed rules out every model: at least one must be True.")
        check_finite(Q=np.where(np.outer(allowed, allowed), Q, 0), c=np.where(allowed, c, 0))
        raise FitError(Status.NOT_CONVERGED.message if convex else _NOT_CONVEX)
    return w


@jax.jit
@full_precision()
def _solve(Q: Array, c: Array, allowed: Array) -> tuple[Array, Array]:
    """The weights, which are NaN unless they are certified, and whether Q is convex."""
    Q = jnp.where(allowed[:, None] & allowed, (Q + Q.T) / 2, 0)
    c = jnp.where(allowed, c, 0)
    if len(c) == 1:
        return jnp.ones(1) * poison(allowed[0] & jnp.isfinite(Q[0, 0] + c[0])), jnp.bool(True)
    fixed = *lax.stop_gradient((Q, c)), allowed
    w, solved = _in_closed_form(*fixed)
    w, solved, convex = when(~solved, lambda: looped(_by_iteration)(*fixed), (w, solved, solved))
    return at_optimum(Q, c, w) * poison(solved & convex), convex


def _in_closed_form(Q: Array, c: Array, allowed: Array) -> tuple[Array, Array]:
    """The weights if Q is that of nested least-squares fits, and whether it is.

    In the total weights of each model and all larger ones, the Hessian is then diagonal, and the
    minimum is an isotonic regression. A study of such problems is spared all iteration.
    """
    free, H, size = allowed[1:], hessian_of_totals(Q), jnp.abs(diagonal(Q))
    noise = rounding(size[1:] + size[:-1])
    departure = jnp.where(jnp.eye(len(H), dtype=bool), -H, jnp.abs(H))
    separable = jnp.all((departure <= noise + noise[:, None]) | ~(free & free[:, None]))
    curvature, gain = diagonal(H), -jnp.diff(Q[0] + c) * free

    # A model that repeats the one before it and is no cheaper gets no weight.
    distinct = free & ((curvature > noise) | (gain > noise + rounding(jnp.abs(c[1:]))))
    curvature = jnp.where(distinct, jnp.maximum(curvature, eps() * jnp.abs(gain)), 0)
    w = -jnp.diff(jnp.clip(isotonic(gain, curvature), 0, 1), prepend=1, append=0)
    leading = allowed[0] & jnp.all(free <= allowed[:-1])
    return w, separable & leading & jnp.isfinite(jnp.sum(gain + noise))


def _by_iteration(Q: Array, c: Array, allowed: Array) -> tuple[Array, Array, Array]:
    """The weights, whether they are certified, and whether Q is convex."""
    first, size = jnp.argmax(allowed), jnp.abs(diagonal(Q))
    free = allowed & (np.arange(len(c)) != first)
    slack = eps() ** 0.5 * (size + jnp.abs(Q[first]) + size[first]) + tiny()
    convex = jnp.isfinite(cholesky(restrict(hessian_about(Q, first), free, slack))[-1, -1])
    # A repeat stays out of the start. It would still enter if the certificate called for it.
    start = approach(Q, c, allowed & ~_repeats(Q, c, allowed), "auto")
    w, certified = finish(Q, c, allowed, start)
    return w, certified & jnp.any(allowed), convex


def _repeats(Q: Array, c: Array, allowed: Array) -> Array:
    """(m,) the models that lie at distance 0 from an earlier one, and are no better."""
    square, value = diagonal(Q), diagonal(Q) / 2 + c
    noise = rounding(jnp.abs(square) + jnp.abs(c))
    noise = noise + noise[:, None] + rounding(jnp.abs(Q))
    same = (square + square[:, None] - 2 * Q <= noise) & (value <= value[:, None] + noise)
    return jnp.any(same & jnp.tri(len(c), k=-1, dtype=bool) & allowed, axis=1)
