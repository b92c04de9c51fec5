"""A sample with its draws held fixed, and its truth still a function of the parameters."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.guards import forbid
from jaxavg.backend.jaxprs import flow
from jaxavg.backend.linalg import eps, gradient_only, poison
from jaxavg.dgps.sample import Sample
from jaxavg.leastsq.families import FAMILIES
from jaxavg.montecarlo.metrics import Metric
from jaxavg.montecarlo.replication import has_method, observe

_NO_TRUTH = (
    "X or `latent` moves with the parameters, so the true mean must be recomputed with them held "
    "fixed. Give the DGP a method truth(sample) that does so. Or return `coef` in the Sample, if "
    "the mean is linear in X, and keep `latent` standardised."
)


def hold(dgp: Any, key: Array, sample: Sample, fit: Any, metric: Metric) -> Sample:
    """`sample`, which `key` drew, as the score term needs it for `metric` on `fit`."""
    if has_method(dgp, "truth"):
        return dgp.truth(lax.stop_gradient(sample))
    return _infer(dgp, key, sample, fit, metric)


def _infer(dgp: Any, key: Array, sample: Sample, fit: Any, metric: Metric) -> Sample:
    """`truth` for a user's DGP that has none: take the regressors' movement out of the means."""
    leaves, structure = jax.tree.flatten(sample)
    position: Any = jax.tree.unflatten(structure, range(len(leaves)))
    modelled = flow(dgp.log_prob, sample).reads
    read = modelled | flow(lambda s: metric(fit, s), sample).reads
    origin = flow(lambda dgp: observe(dgp, key).sample, dgp).sources

    def restate(name: str, X: Any) -> Any:
        mean = getattr(sample, name)
        if getattr(position, name) not in read or X is None:
            return mean
        unexplained = jax.tree.leaves((sample.latent, X if sample.coef is None else None))
        mean += gradient_only(sum(map(jnp.sum, forbid(unexplained, _NO_TRUTH)), jnp.zeros(())))
        if sample.coef is None:
            return mean
        coef, intercept = lax.stop_gradient((sample.coef, sample.intercept))
        family = FAMILIES[getattr(dgp, "family", "gaussian")]
        linear = family.mean(X @ coef + (0 if intercept is None else intercept))
        explained = jnp.max(jnp.abs(linear - mean)) <= eps() ** 0.5 * jnp.max(jnp.abs(mean))
        return mean - gradient_only(linear * poison(explained))

    fixed = lax.stop_gradient(sample)
    held = replace(
        sample, X=fixed.X, y=fixed.y, latent=fixed.latent, mean=restate("mean", sample.X)
    )
    if sample.X_new is None:
        return held
    shares_draws = any(source < -1 for source in origin.X_new & (origin.X | origin.y))
    if position.X_new not in modelled and not shares_draws:
        return held  # no fit sees these rows, so the loss is continuous in them
    return replace(held, X_new=fixed.X_new, mean_new=restate("mean_new", sample.X_new))
