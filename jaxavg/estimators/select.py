"""Selection of one candidate model."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree import static

from jaxavg.backend.arguments import require_choice, require_count, require_nonnegative
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.branch_and_bound import shortlist
from jaxavg.candidates.models import (
    LIKELIHOOD_TERMS,
    Models,
    freeze,
    preference,
    sizes,
    too_many_to_list,
)
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.variance import deviance_scale, error_variance
from jaxavg.leastsq.criteria import INFORMATION, deviance, floored_press, information, tie_tolerance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure, first_failure, unless_nonnegative


@estimator
class Select:
    """The candidate with the smallest criterion. Ties go to fewer, then to earlier, columns.

        "aic"   deviance + 2 k                        (Akaike 1974)
        "aicc"  AIC + 2 K (K + 1) / (n - K - 1)       (Hurvich and Tsai 1989)
        "bic"   deviance + k ln n                     (Schwarz 1978)
        "qaic"  deviance / c + 2 (k + 1)              (Lebreton et al. 1992)
        "cp"    RSS + 2 sigma2 k                      (Mallows 1973)
        "cv"    the sum of squared leave-one-out residuals

    k is the model's rank. For least squares the deviance is n ln(RSS / n) and K is k + 1.
    Otherwise the deviance is -2 log-likelihood and K is k. QAIC is for overdispersed counts and
    proportions: c is the full model's Pearson chi-square over n - k, and at least 1.

    Args:
        models: "nested", "all" (best subset, up to 50 terms), or a matrix of zeros and ones.
        criterion: one of those above.
        penalty: the price of a parameter, in place of the 2 or the ln n.
        sigma2: the error variance for "cp". By default it comes from the model with every column.
        size: choose by RSS among the models of this many columns, kept ones included.

    >>> import jaxavg as ja
    >>> ja.fit(ja.Select("nested"), [0, 1, 2, 3], [1, 3, 2, 6]).coef.round(6).tolist()
    [1.4]
    """

    models: Models = static()
    _: KW_ONLY
    criterion: str = "aic"
    penalty: float | None = None
    sigma2: float | None = None
    size: int | None = None

    def __post_init__(self) -> None:
        vars(self).update(models=freeze(self.models))
        require_choice("criterion", self.criterion, (*INFORMATION, "cp", "cv"))
        require_nonnegative(penalty=self.penalty, sigma2=self.sigma2)
        if self.size is not None:
            require_count("size", self.size, 0)
        if self.penalty is not None and self._rule in ("cv", "size"):
            raise ValueError("Neither criterion='cv' nor size has a penalty: leave it out.")

    @property
    def _rule(self) -> str:
        return self.criterion if self.size is None else "size"

    def estimate(self, data: Data) -> Fit:
        self._check(data)
        scale, status = (
            error_variance(data, self.sigma2)
            if self._rule == "cp"
            else deviance_scale(data, self._rule)
        )
        if too_many_to_list(self.models, data.problem.spec):
            candidates, search = lax.stop_gradient(self)._shortlist(data, lax.stop_gradient(scale))
            status = first_failure(status, search)
        else:
            candidates = data.candidates(self.models, limit=LIKELIHOOD_TERMS)
        scores = jnp.where(self._eligible(candidates), self._scores(candidates, scale), np.inf)
        best = jnp.min(scores)
        tied = scores <= best + self._tie(data.n, best)
        place = preference(candidates.models) * 1.0
        fit = candidates.average(place == jnp.min(jnp.where(tied, place, np.inf)), best)
        fit = replace(fit, scores=scores)
        none = failure(best == np.inf, Status.NO_CANDIDATE)
        return fit.or_failure(unless_nonnegative(self.penalty), status, fit.status, none)

    def _check(self, data: Data) -> None:
        if data.family != "gaussian" and self._rule in ("cp", "cv"):
            raise ValueError(
                f"criterion={self.criterion!r} does not apply to family={data.family!r}: "
                "use 'aic', 'aicc' or 'bic'."
            )
        if self.size is not None and self.size not in (
            choices := sizes(self.models, data.problem.spec)
        ):
            raise ValueError(f"No candidate has size={self.size}. Choose from {choices}.")

    def _eligible(self, candidates: Candidates) -> Array:
        if self.size is None:
            return candidates.valid
        return candidates.fittable & (candidates.models.sum(axis=1) == self.size)

    def _scores(self, candidates: Candidates, scale: Any) -> Array:
        """`scale` is the error variance for "cp", and what divides the deviance otherwise."""
        family = candidates.problem.spec.family
        if self._rule in INFORMATION:
            return self._information(
                candidates.n, family, candidates.deviance / scale, candidates.k
            )
        if self._rule == "cv":
            return floored_press(candidates.press, candidates.rss, candidates.rss_floor)
        if family != "gaussian":
            return candidates.deviance
        return self._of_rss(candidates.n, scale, candidates.rss, candidates.k)

    def _information(self, n: Any, family: str, deviance: Array, k: Array) -> Array:
        return information(self.criterion, deviance, k, n, family, self.penalty)

    def _of_rss(self, n: Any, sigma2: Any, rss: Array, k: Array) -> Array:
        """Any criterion but "cv", for least squares."""
        if self._rule in INFORMATION:
            return self._information(n, "gaussian", deviance(rss, n), k)
        price = 2 if self.penalty is None else self.penalty
        return rss + price * sigma2 * k if self._rule == "cp" else rss

    def _tie(self, n: Any, best: Array) -> Array:
        # An information criterion moves by n times the relative change in RSS.
        return tie_tolerance(n) * (n if self._rule in INFORMATION else jnp.abs(best))

    def _shortlist(self, data: Data, sigma2: Any) -> tuple[Candidates, Array]:
        """A few of the models in "all", the best among them, and a status."""
        n, rule = data.n, self._rule
        score = None if rule == "cv" else partial(self._of_rss, n, sigma2)
        criterion = partial(self._information, n, "gaussian") if rule in INFORMATION else None
        return shortlist(data.problem, score, partial(self._tie, n), self.size, criterion)
