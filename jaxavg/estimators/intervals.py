"""Any estimator, with confidence intervals."""

from dataclasses import KW_ONLY, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_choice, require_level
from jaxavg.backend.linalg import divide, spoilt
from jaxavg.candidates.covariance import naive, of_full_model, of_mixture, unconditional
from jaxavg.candidates.models import too_many_to_list
from jaxavg.estimators.base import estimator, smoothness
from jaxavg.estimators.custom import as_estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.smoothed import Smoothed
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import Status
from jaxavg.leastsq.uncertainty import Uncertainty

KINDS = ("full", "naive", "unconditional", "own")


@estimator
class Intervals:
    """An estimator's fit, with `se`, `lower` and `upper`: centre -+ critical value * se.

        kind             centre              se                              critical value
        "full"           the full model      HC3                             t, n - k
        "naive"          the heaviest model  its classical one               t, its n - k
        "unconditional"  the average b       sqrt(sum_m w_m (se_m^2          normal
                                                  + (b_m - b)^2))
        "own"            the estimate        the estimator's own `Fit.se`    normal

    Only "full" holds its level whatever the coefficients are (Hjort and Claeskens 2003), and only
    it reads rows. "unconditional" is Burnham and Anderson's (2004). A model has se 0 for a column
    that it leaves out. An estimator without weights has one model: its non-zero columns, refitted.
    Where the data cannot give an interval, it is NaN.

    Args:
        estimator: any estimator, your own included.
        kind: one of those above.
        level: the probability that an interval is meant to cover its coefficient.

    >>> import jaxavg as ja
    >>> fit = ja.fit(ja.Intervals(ja.OLS(), kind="naive"), [0, 1, 2, 3, 4], [1, 4, 4, 8, 8])
    >>> print(f"{fit.lower[0]:.2f} to {fit.upper[0]:.2f}")
    0.70 to 2.90
    """

    estimator: Any
    _: KW_ONLY
    kind: str = "full"
    level: float = static(default=0.95)

    def __post_init__(self) -> None:
        as_estimator(self.estimator)
        require_choice("kind", self.kind, KINDS)
        require_level(self.level)
        vars(self).update(level=float(self.level))

    @property
    def smoothness(self) -> int:
        """The heaviest model, and the set of non-zero columns, can jump where the fit does not."""
        return smoothness(as_estimator(self.estimator)) * (self.kind in ("full", "own"))

    @property
    def models(self) -> Any:
        return self.estimator.models

    def estimate(self, data: Data) -> Fit:
        fit = data.fit(self.estimator)
        if self.kind == "own":
            uncertainty, status = own_uncertainty(fit), jnp.int32(Status.OK)
        elif self.kind == "unconditional" and (smoothed := unlisted(self, data.problem.spec)):
            uncertainty, status = over_every_model(smoothed, data)
        else:
            uncertainty, status = uncertainty_of(self.kind, data.problem, fit.models, fit.weights)
        limits = uncertainty.limits_of_coef(self.level)
        se, lower, upper = (spoilt(part, status == 0) for part in limits)
        fit = replace(fit, se=se, lower=lower, upper=upper)
        return fit.or_failure(fit.status, status * (status == Status.PARTIAL_WEIGHTS))

    def remarks(self, fit: Fit) -> list[str]:
        remarks = self.estimator.remarks(fit) if hasattr(self.estimator, "remarks") else []
        if (absent := np.flatnonzero(np.isnan(np.asarray(fit.se)))).size:
            remarks.append(
                f"No interval for columns {absent[:10].tolist()}: they are collinear, a single row "
                "determines them, or the model is separated or has no rows to spare."
            )
        return remarks


def uncertainty_of(
    kind: str, problem: Problem, models: Any, weights: Array
) -> tuple[Uncertainty, Array]:
    """By any rule but "own", with a status that says why there is none."""
    if kind == "full":
        full, status = of_full_model(problem)
        return full.uncertainty, status
    if kind == "naive":
        return naive(problem, models, weights), jnp.int32(Status.OK)
    return unconditional(problem, models, weights)


def unlisted(estimator: Any, spec: Spec) -> Smoothed | None:
    """The `Smoothed` that gives this estimator's fit, if that lists only some of its models."""
    while isinstance(estimator, Intervals):
        estimator = estimator.estimator
    if type(estimator) is not Smoothed:
        return None
    only_some = estimator.models == "sampled" or too_many_to_list(estimator.models, spec)
    return estimator if only_some else None


def over_every_model(estimator: Smoothed, data: Data) -> tuple[Uncertainty, Array]:
    """The "unconditional" rule, by another pass over the models."""
    mixture = estimator.mixture(data, lambda m: divide(m.rss, data.n - m.k, m.k < data.n))
    return of_mixture(data.problem, mixture), mixture.fit.status


def own_uncertainty(fit: Fit) -> Uncertainty:
    """Of single coefficients only, since the estimator gives no covariances."""
    if fit.se is None:
        raise ValueError(
            "kind='own' needs an estimator that fills Fit.se, such as Bayes or WALS. "
            "Use kind='full', 'naive' or 'unconditional'."
        )
    xp = fit.coef.__array_namespace__()
    theta = xp.append(fit.intercept, fit.coef)
    se = xp.append(0 if fit.intercept_se is None else fit.intercept_se, fit.se)
    return Uncertainty(theta, xp.diag(se**2), xp.zeros(len(fit.coef)), xp.asarray(np.inf))
