"""Every derivative of a risk, with its Monte Carlo standard error."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxavg._risk import sum_by_parity
from jaxavg.backend.guards import DerivativeError
from jaxavg.backend.jaxprs import flow
from jaxavg.backend.options import full_precision
from jaxavg.estimators.base import Estimator
from jaxavg.montecarlo.derivative import Plan, score_weights
from jaxavg.montecarlo.replication import has_method, observe


def slopes(
    dgp: Any, estimators: list[Estimator], key: Array, reps: int, plan: Plan
) -> dict[str, Any]:
    """Names, values and standard errors of the derivatives of the first estimator's risk.

    With a second estimator, they are those of the ratio of the two risks.
    """
    tuned = estimators[0] if plan.is_continuous(estimators[0]) else None
    sums, products = jax.device_get(_moments(dgp, tuned, estimators, key, reps, plan))
    mean = sums.astype(float).sum(axis=0) / reps
    cov = products.astype(float).sum(axis=0) / reps - mean[:, :, None] * mean[:, None, :]
    a, da, b, db = mean.T
    b = b if len(estimators) > 1 else np.ones_like(a)
    if np.isfinite(a * b).all() and not has_method(dgp, "truth") and np.isnan(da + db).any():
        raise DerivativeError(
            "Every fit succeeded, but a derivative is NaN. Check log_prob. If the true mean is not "
            "linear in X, give the DGP a method truth(sample) that recomputes it."
        )
    value = da / b - a * db / b**2
    delta = np.stack([-db / b**2, 1 / b, (2 * a * db / b - da) / b**2, -a / b**2], axis=1)
    variance = np.maximum(np.einsum("pi,pij,pj->p", delta, cov, delta), 0)
    se = np.sqrt(variance / (reps - 1)) if reps > 1 else np.full_like(value, np.nan)

    read = flow(lambda dgp: observe(dgp, key).sample, dgp).reads
    own = len(jax.tree.leaves(dgp))
    names, shown = [], []
    for position, (path, leaf) in enumerate(jax.tree.leaves_with_path((dgp, tuned))):
        for index in np.ndindex(np.shape(leaf)):
            names.append(jax.tree_util.keystr(path[1:])[1:] + (str(list(index)) if index else ""))
            is_real = np.asarray(leaf).dtype.kind == "f"
            shown.append(is_real and (position >= own or position in read))
    return {"parameter": np.array(names)[shown], "value": value[shown], "se": se[shown]}


@partial(jax.jit, static_argnums=(4, 5))
@full_precision()
def _moments(
    dgp: Any, tuned: Any, estimators: list[Estimator], key: Array, reps: int, plan: Plan
) -> tuple[Array, Array]:
    """For each parameter, sums and products of (a, da, b, db): two losses and their slopes."""
    plain = jax.jit(partial(plan.terms, dgp, estimators))
    sums = sum_by_parity(lambda key, _: [t.moments for t in plain(key)], key, reps, None)
    weights = [None if moments is None else score_weights(moments) for moments in sums]
    theta, unravel = ravel_pytree((dgp, tuned))

    def losses(theta: Array, key: Array, parity: Array) -> tuple[Array, Array]:
        dgp, tuned = unravel(theta)
        terms = plan.terms(dgp, [tuned or estimators[0], *estimators[1:]], key)
        values = [
            t.loss + (0 if w is None else w[parity] @ t.score)
            for t, w in zip(terms, weights, strict=True)
        ]
        return jnp.stack(values), jnp.stack([t.loss for t in terms])

    @jax.jit
    def products(key: Array, parity: Array) -> tuple[Array, Array]:
        slope, value = jax.jacrev(losses, has_aux=True)(theta, key, parity)
        slope += 0 * jnp.sum(value)  # a failure spoils every derivative
        rows = [x for pair in zip(value, slope, strict=True) for x in pair]
        row = jnp.stack(jnp.broadcast_arrays(*rows, *[0.0] * (4 - len(rows))), axis=1)
        return row, row[:, :, None] * row[:, None, :]

    return sum_by_parity(products, key, reps, None)
