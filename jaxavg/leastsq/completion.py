"""From an estimate's coefficients to everything else that a `Fit` holds."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxavg.backend.linalg import divide
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem


def complete(problem: Problem, fit: Fit) -> Fit:
    """`fit` with its fitted values, and whatever else it lacks. It is in the user's order."""
    spec = problem.spec
    coef = spec.arrange(fit.coef)
    intercept = fit.intercept
    if intercept is None:
        intercept = problem.y_mean - problem.x_mean @ coef
    problem.completed.append((fit.coef, intercept))
    index = problem.X @ coef + intercept
    fitted = FAMILIES[spec.family].mean(index if problem.offset is None else index + problem.offset)
    r2, explained = _shares_of_variance(problem, fitted)
    models = (fit.coef != 0)[None] if fit.models is None else fit.models
    weights = jnp.ones(1) if fit.weights is None else fit.weights
    inclusion = weights @ (models * 1.0) if fit.inclusion is None else fit.inclusion
    return replace(
        fit,
        intercept=intercept,
        fitted=fitted,
        residuals=problem.y - fitted,
        r2=r2,
        explained=explained,
        models=models,
        weights=weights,
        inclusion=inclusion,
        family=spec.family,
    )


def without_stale_intercept(problem: Problem, fit: Fit) -> Fit:
    """`replace(fit, coef=...)` carries along an intercept that belongs to other coefficients."""
    coefs = [coef for coef, intercept in problem.completed if intercept is fit.intercept]
    stale = fit.fitted is not None and coefs and not any(coef is fit.coef for coef in coefs)
    return replace(fit, intercept=None) if stale and problem.spec.family == "gaussian" else fit


def dropped_as_aliased(problem: Problem, coef: Array, inclusion: Array) -> Array:
    """(p,) the columns whose coefficient is 0 because earlier ones span them."""
    dropped, held = coef == 0, inclusion > 0
    if problem.is_wide:
        return dropped & held
    aliased = problem.spec.restore(~problem.factor.active)
    return dropped & aliased & (held | (problem.rank < problem.n))


def _shares_of_variance(problem: Problem, fitted: Array) -> tuple[Array, Array]:
    """`r2` and `explained`. For a constant y they are 1 if it is fitted exactly, and 0 if not."""
    mean = problem.y_mean if problem.spec.intercept else _mean_of_y(problem)
    tss, rss, ess = (
        jnp.sum(problem.weigh(a) ** 2)
        for a in (problem.y - mean, problem.y - fitted, fitted - mean)
    )
    noise = problem.rss_floor_at(None)
    varies = tss > noise
    exact = ~varies & (rss <= noise)
    return divide(tss - rss, tss, varies) + exact, divide(ess, tss, varies) + exact


def _mean_of_y(problem: Problem) -> Array:
    first = problem.y[0]  # so that the mean of a constant is exact
    return first + jnp.average(problem.y - first, weights=problem.weight)
