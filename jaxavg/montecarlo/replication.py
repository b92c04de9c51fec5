"""One replication: draw a sample, fit it and score the fit."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxavg.backend.arguments import require_count
from jaxavg.backend.linalg import poison
from jaxavg.backend.pytrees import is_ours
from jaxavg.dgps.gaussian import Gaussian, with_rows
from jaxavg.dgps.sample import Sample
from jaxavg.estimators.data import Data
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.inputs import as_data, as_vector
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.montecarlo.metrics import Metric

MAX_REPS = 2**31  # a replication's index is folded into its key as 32 bits


class Observed(NamedTuple):
    sample: Sample
    rotated: Sample | None  # the few rows that it was made from, if any

    def seen_by(self, metric: Metric) -> Sample:
        return self.rotated if metric.built_in and self.rotated is not None else self.sample


def check_run(dgp: Any, reps: Any, chunk: Any) -> None:
    """Check the arguments that every way to run replications takes."""
    if isinstance(dgp, type) or not hasattr(dgp, "draw") or jax.tree_util.all_leaves([dgp]):
        raise ValueError(
            "dgp must be a data-generating process, such as LinearDGP(n=50, beta=[1.0]), or an "
            "instance of your own class under the @dgp decorator."
        )
    require_count("reps", reps, 1)
    if reps > MAX_REPS:
        raise ValueError(f"reps is limited to {MAX_REPS:,}. For more, pool runs with other seeds.")
    if chunk is not None:
        require_count("chunk", chunk, 1)


def draws_compactly(dgp: Any) -> bool:
    """Whether `dgp.draw` is a built-in one, and not a user's."""
    return type(dgp).draw is Gaussian.draw


def has_method(dgp: Any, name: str) -> bool:
    """Whether it has that method. One inherited from a built-in describes only its own draw."""
    return hasattr(dgp, name) and (draws_compactly(dgp) or not is_ours(getattr(dgp, name)))


def observe(dgp: Any, key: Array) -> Observed:
    """The sample that `dgp.draw(key)` gives."""
    if not draws_compactly(dgp):
        return Observed(_checked(dgp.draw(key)), None)
    sample = dgp.compact(key)
    if sample.rotated_from is None:
        return Observed(sample, None)
    constant = sample.intercept is not None
    if specify(dgp, sample, ()).intercept != constant:
        return Observed(with_rows(sample, key), None)
    return Observed(with_rows(sample, key), sample)


def _checked(sample: Any) -> Sample:
    """A user's sample in floats, with shapes that cannot broadcast into a wrong loss."""
    if not isinstance(sample, Sample):
        raise ValueError(f"draw must return a Sample, not a {type(sample).__name__}.")
    X, y, _ = as_data(sample.X, sample.y)
    fields = {"X": X, "y": y}
    if sample.mean is not None:
        fields["mean"] = as_vector("Sample.mean", sample.mean, len(y))
    if sample.coef is not None:
        fields["coef"] = jnp.ravel(jnp.asarray(sample.coef))
        if len(fields["coef"]) != X.shape[1]:
            raise ValueError(f"Sample.coef must have {X.shape[1]} entries, one per column of X.")
    if sample.X_new is not None:
        X_new = jnp.asarray(sample.X_new)
        if X.shape[1] != 1 and X_new.shape[-1:] != X.shape[1:]:
            raise ValueError(f"Sample.X_new must have {X.shape[1]} columns, as X has.")
        fields["X_new"] = X_new.reshape(-1, X.shape[1])
        if sample.mean_new is not None:
            mean_new = jnp.atleast_1d(jnp.asarray(sample.mean_new))
            fields["mean_new"] = as_vector("Sample.mean_new", mean_new, len(fields["X_new"]))
    # A `population` would be a built-in DGP's, and the user may have changed what it describes.
    return replace(
        sample, population=None, **jax.tree.map(lambda a: jnp.asarray(a, dtype=float), fields)
    )


def specify(dgp: Any, sample: Sample, keep: tuple) -> Spec:
    intercept = getattr(dgp, "fit_intercept", sample.intercept is not None)
    return Spec.build(sample.X.shape[1], intercept, keep, None, getattr(dgp, "family", "gaussian"))


def pose(dgp: Any, observed: Observed, keep: tuple) -> Data:
    """What the estimators see. They share it, and so its factor."""
    sample, rotated = observed
    spec = specify(dgp, sample, keep)
    if rotated is None:
        return Data(Problem.from_rows(spec, sample.X, sample.y), sample=sample)
    problem = Problem.from_rotation(spec, sample.X, sample.y, rotated.X, rotated.y)
    return Data(problem, sample=sample)


def loss(metric: Metric, fit: Fit, sample: Sample) -> Array:
    """The metric, or NaN if the fit failed."""
    return metric(fit, sample) * poison(fit.ok)
