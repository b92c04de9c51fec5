"""A sample with its draws held fixed, and its truth still a function of the parameters."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.guards import forbid
from jaxavg.backend.jaxprs import flow, has_random_draw
from jaxavg.backend.linalg import eps, gradient_only, poison
from jaxavg.dgps.base import DGP, draw_compactly, family_of, optional_method
from jaxavg.dgps.sample import Sample
from jaxavg.leastsq.families import FAMILIES

_NO_TRUTH = (
    "X or `latent` moves with the parameters, so the true mean must be recomputed with them held "
    "fixed. Give the DGP a method truth(sample) that does so. Or return `coef` in the Sample, if "
    "the mean is linear in X, and keep `latent` standardised. Or use sensitivity(steps=)."
)


def fixed_sample(dgp: DGP, sample: Sample, key: Array) -> Sample:
    """`sample`, which `key` drew, as the score route needs it."""
    fixed = lax.stop_gradient(sample)
    if truth := optional_method(dgp, "truth"):
        return truth(fixed)
    mean = _mean_at_fixed_rows(dgp, sample, sample.X, sample.mean)
    result = replace(sample, X=fixed.X, y=fixed.y, latent=fixed.latent, mean=mean)
    if sample.X_new is None or _new_rows_are_apart(dgp, sample, key):
        return result
    mean_new = _mean_at_fixed_rows(dgp, sample, sample.X_new, sample.mean_new)
    return replace(result, X_new=fixed.X_new, mean_new=mean_new)


def refused(tree: object, reason: str) -> Array:
    """Zero. Differentiating it raises, if `tree` moves with the parameters."""
    parts = [jnp.sum(leaf) for leaf in jax.tree.leaves(forbid(tree, reason))]
    return gradient_only(sum(parts, jnp.zeros(())))


def _mean_at_fixed_rows(dgp: DGP, sample: Sample, X: Array, mean: Array | None) -> Array | None:
    """`mean`, less the part of its derivative that comes from the movement of X."""
    if mean is None:
        return None
    mean += refused((sample.latent, X if sample.coef is None else None), _NO_TRUTH)
    if sample.coef is None:
        return mean
    coef, intercept = lax.stop_gradient((sample.coef, sample.intercept))
    linear = FAMILIES[family_of(dgp)].mean(X @ coef + (0 if intercept is None else intercept))
    is_linear = jnp.max(jnp.abs(linear - mean)) <= eps() ** 0.5 * jnp.max(jnp.abs(mean))
    return mean - gradient_only(linear * poison(is_linear))


def _new_rows_are_apart(dgp: DGP, sample: Sample, key: Array) -> bool:
    """Whether neither the density nor any fit depends on them. The loss is then smooth in them."""
    leaves, structure = jax.tree.flatten(sample)
    position = jax.tree.unflatten(structure, range(len(leaves)))
    origin = flow(lambda dgp: draw_compactly(dgp, key), dgp).sources
    in_density = position.X_new in flow(dgp.log_prob, sample).reads
    return not in_density and not has_random_draw(origin.X_new & (origin.X | origin.y))
