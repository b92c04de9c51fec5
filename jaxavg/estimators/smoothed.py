"""Smoothed information-criterion weights."""

from dataclasses import KW_ONLY, replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax.tree import static

from jaxavg.backend.arguments import require_choice, require_nonnegative
from jaxavg.backend.linalg import barrier
from jaxavg.candidates.models import LIKELIHOOD_TERMS, Models, freeze, too_many_to_list
from jaxavg.candidates.streamed import smoothed_in_blocks
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.variance import deviance_scale
from jaxavg.leastsq.criteria import INFORMATION, information
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure, unless_nonnegative


@estimator
class Smoothed:
    """Weights from an information criterion: w_m is proportional to exp(-IC_m / 2).

    IC_m = deviance_m + penalty * k_m, and `Fit.criterion` is the smallest.

    Buckland, Burnham and Augustin (1997), "Model selection: an integral part of inference",
    Biometrics 53.

    Args:
        models: "nested", "all" (up to 30 terms), or a matrix of zeros and ones, a row a model.
        criterion: "aic", "aicc", "bic" or "qaic", as in `Select`.
        penalty: the price of a parameter, in place of AIC's 2 or BIC's ln n.

    >>> import jaxavg as ja
    >>> ja.fit(ja.Smoothed("nested"), [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(3).tolist()
    [0.197, 0.803]
    """

    models: Models = static()
    _: KW_ONLY
    criterion: str = "aic"
    penalty: float | None = None

    smoothness = 2

    def __post_init__(self) -> None:
        vars(self).update(models=freeze(self.models))
        require_choice("criterion", self.criterion, INFORMATION)
        require_nonnegative(penalty=self.penalty)

    def estimate(self, data: Data) -> Fit:
        score = partial(
            information, self.criterion, n=data.n, family=data.family, penalty=self.penalty
        )
        scale, status = deviance_scale(data, self.criterion)
        if too_many_to_list(self.models, data.problem.spec):
            fit = smoothed_in_blocks(data.problem, score)
        else:
            candidates = data.candidates(self.models, limit=LIKELIHOOD_TERMS)
            scores = jnp.where(
                candidates.valid, score(candidates.deviance / scale, candidates.k), np.inf
            )
            best = jnp.min(scores)
            odds = barrier(jnp.exp((best - scores) / 2))
            fit = replace(candidates.average(odds / jnp.sum(odds), best), scores=scores)
            fit = fit.or_failure(fit.status, failure(best == np.inf, Status.NO_CANDIDATE))
        return fit.or_failure(unless_nonnegative(self.penalty), status)
