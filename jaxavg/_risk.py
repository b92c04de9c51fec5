"""`risk`: a whole simulation as one pure, compiled, differentiable function."""

from collections.abc import Mapping, Sequence
from typing import Any

from jax import Array

from jaxavg.backend.guards import once
from jaxavg.backend.linalg import poison
from jaxavg.backend.programs import holds_users_code
from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.base import DGP
from jaxavg.montecarlo import derivative
from jaxavg.montecarlo.derivative_check import checked_when_differentiated
from jaxavg.montecarlo.experiment import Experiment, as_key, check_reps
from jaxavg.montecarlo.hidden_intercept import refuse_hidden_intercept
from jaxavg.montecarlo.mean_losses import mean_losses
from jaxavg.montecarlo.metrics import Loss, as_metric
from jaxavg.montecarlo.parameters import fields_of
from jaxavg.montecarlo.replication import raise_refusal, trace_replication

_SECOND_DERIVATIVE = (
    "The second derivative of this risk cannot be estimated: the first derivative of the loss "
    "jumps. Only OLS, Smoothed, Bayes and WALS can have one, under a built-in squared-error metric "
    "on HansenDGP or LinearDGP. Take finite differences of the gradient with one key instead."
)


def risk(
    dgp: DGP,
    estimator: Any,
    key: Array,
    *,
    reps: int,
    metric: str | Loss = "prediction",
    keep: Sequence[int] = (),
    groups: Sequence | None = None,
    chunk: int | None = None,
    sampling: str = "auto",
) -> Any:
    """The mean of `metric` over `reps` replications, or NaN if one fails.

    It works under jit and vmap. `jax.grad` and `jax.jacfwd` give unbiased derivatives in the
    parameters of `dgp`, and in those of `estimator` where the risk is continuous.

    Args:
        dgp: a data-generating process.
        estimator: one, or a dict of them, which share their draws and give a dict of risks.
        key: `jax.random.key(seed)` gives the draws of `simulate(seed=seed)`.
        reps: the number of replications.
        metric: a name, one entry such as "coverage[1]", or a function of (fit, sample).
        keep: indices of columns that are in every model.
        groups: a label per column. Columns that share one enter and leave together.
        chunk: replications in memory at once. It changes results only by rounding.
        sampling: as in `simulate`.

    Raises:
        DerivativeError: if a derivative cannot be right. On your own DGP, derivatives are also
            checked against finite differences, and under jit or vmap one that fails is NaN.

    The risk of OLS is proportional to sigma^2, so at sigma = 1 its derivative is twice itself:

    >>> import jax, jaxavg as ja
    >>> dgp, key = ja.LinearDGP(n=20, beta=[0.5]), jax.random.key(0)
    >>> value, gradient = jax.value_and_grad(ja.risk)(dgp, ja.OLS(), key, reps=100)
    >>> round(float(gradient.sigma / value), 6)
    2.0
    """
    check_reps(reps, chunk)
    key, labels = as_key(key), list(estimator) if isinstance(estimator, Mapping) else None
    estimators = [estimator] if labels is None else estimator.values()
    if not estimators:
        raise ValueError("estimator is an empty dict: give one, such as OLS(), or a dict of them.")
    experiment = Experiment.of(dgp, estimators, [as_metric(metric)], keep, groups, sampling)
    sound = refuse_hidden_intercept([dgp], key)

    terms = trace_replication(derivative.terms, experiment, key)
    terms = checked_when_differentiated(terms, fields_of(experiment, terms), key, reps)
    risks, status = mean_losses(terms, key, reps, chunk)
    if holds_users_code(experiment) and not is_traced(status):
        raise_refusal(status, labels)

    for place, fitted in enumerate(experiment.estimators):
        if is_traced(sound):
            risks[place] *= poison(sound)
        if not (
            derivative.draws_smoothly(dgp) and derivative.loss_smoothness(experiment, fitted) > 1
        ):
            risks[place] = once(risks[place], _SECOND_DERIVATIVE)
    return risks[0] if labels is None else dict(zip(labels, risks, strict=True))
