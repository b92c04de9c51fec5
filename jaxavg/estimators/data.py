"""`Data`: what an estimator sees."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import barrier, poison, spoilt
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.choose import candidates_of
from jaxavg.candidates.likelihood import dispersion, refuse_least_squares
from jaxavg.candidates.mixture import Mixture, Rule, Weighting, listed_mixture
from jaxavg.candidates.models import (
    LIKELIHOOD_TERMS,
    LISTED_TERMS,
    Models,
    check_limit,
    terms_of,
    too_many_to_list,
)
from jaxavg.candidates.sampled import sampled_mixture
from jaxavg.candidates.streamed import streamed_mixture
from jaxavg.estimators.custom import as_estimator, as_fit
from jaxavg.leastsq.completion import complete, without_stale_intercept
from jaxavg.leastsq.factor import Factor
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.inputs import as_vector
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, first_failure

_ESTIMATES = ("coef", "intercept", "criterion", "inclusion", "se", "intercept_se", "lower", "upper")


@dataclass(frozen=True, eq=False)
class Data:
    """One data set with the options of the call, as `estimate` gets it.

    Only what is read is computed. In a simulation on Gaussian data, all but the rows (`X`, `y`, and
    the candidates' `residuals` and `loo`) come from a factor that is drawn at a cost free of n.
    Columns are in the order given, and W is the diagonal matrix of `weight`.

    Attributes:
        n, p: the rows of positive weight, and the columns.
        family, intercept: as the call gave them.
        keep: (p,) booleans: the columns that must be in every model, and unpenalised.
        groups: (p,) each column's label, or None. Under `regress` it is the place of its term.
        terms, max_terms: how many terms are free; the most that a model may have, or None.
        dispersion: the full model's Pearson chi-square over n - k; for least squares, sigma2.
        sigma2: RSS / (n - k) of the model with every column, and NaN where its rank k is n.
        tss, gram, cross: y'Wy, X'WX (p, p) and X'Wy (p,), centred if there is an intercept.
        x_mean: (p,) what centring takes from each column.
        factor: least squares on every column, as a QR factorisation that takes the kept columns
            first: `r` (p, p) with r'r = gram, its `inverse`, `z` (p,) with r'z = cross, and `rss`.
            `active` (p,) is False for an aliased column, whose row of each is 0.
        X, y: (rows, p) and (rows,), not centred and not scaled.
        weight: (rows,) with a mean of 1 over the n rows that count; all 1 if none were given.
        offset, trials: (rows,) of a binomial or Poisson fit; all 0 and all 1 if none were given.
            A least-squares offset has already been taken off y.
        key: a random key. Each replication has its own, and `fit` makes one from its `seed`.
        sample: in a simulation, the `Sample`, with the truth. Otherwise None.

    >>> import jaxavg as ja
    >>> @ja.estimator
    ... class Marginal:
    ...     def estimate(self, data):
    ...         return data.cross / data.gram.diagonal()
    >>> ja.fit(Marginal(), [0, 1, 2, 3], [1, 3, 5, 7]).coef.round(6).tolist()
    [2.0]
    """

    problem: Problem = field(repr=False)
    key: Any = None
    sample: Any = None

    @property
    def n(self) -> Any:
        return self.problem.n

    @property
    def p(self) -> int:
        return self.problem.spec.p

    @property
    def family(self) -> str:
        return self.problem.spec.family

    @property
    def intercept(self) -> bool:
        return self.problem.spec.intercept

    @property
    def keep(self) -> np.ndarray:
        return np.isin(np.arange(self.p), self.problem.spec.kept)

    @property
    def groups(self) -> np.ndarray | None:
        labels = self.problem.spec.labels
        return None if labels is None else np.array(labels)

    @property
    def terms(self) -> Any:
        return self.problem.real_terms.sum()

    @property
    def max_terms(self) -> int | None:
        return self.problem.spec.max_terms

    @property
    def sigma2(self) -> Array:
        if self.family != "gaussian":
            refuse_least_squares("sigma2", self.family)
        return self.problem.sigma2 * poison(self.problem.rank < self.n)

    @property
    def dispersion(self) -> Array:
        return self.sigma2 if self.family == "gaussian" else dispersion(self.problem)

    @property
    def tss(self) -> Array:
        return self.problem.tss

    @property
    def gram(self) -> Array:
        return self.problem.spec.restore_square(self.problem.gram)

    @property
    def x_mean(self) -> Array:
        return self.problem.spec.restore(self.problem.x_mean)

    @property
    def factor(self) -> Factor:
        spec, (r, inverse, active, z, rss) = self.problem.spec, self.problem.factor
        square, vector = spec.restore_square, spec.restore
        return Factor(square(r), square(inverse), vector(active), vector(z), rss)

    @property
    def cross(self) -> Array:
        return self.problem.spec.restore(self.problem.cross)

    @property
    def X(self) -> Array:
        return self.problem.spec.restore(self.problem.X)

    @property
    def y(self) -> Array:
        return self.problem.y if self.problem.trials is None else self.problem.y * self.trials

    @property
    def offset(self) -> Array:
        return jnp.zeros(len(self.y)) if self.problem.offset is None else self.problem.offset

    @property
    def trials(self) -> Array:
        return jnp.ones(len(self.problem.y)) if self.problem.trials is None else self.problem.trials

    @property
    def weight(self) -> Array:
        return jnp.ones(len(self.y)) if self.problem.weight is None else self.problem.weight

    def candidates(self, models: Models, *, limit: int = LISTED_TERMS) -> Candidates:
        """Fit a set of candidate models, each with the intercept and the kept columns.

        Args:
            models: "nested", "all", or an (m, p) matrix of zeros and ones. The matrix may be
                computed from the data: a group then enters if any of its columns is flagged.
            limit: the most free terms for "all". Past 12, least-squares candidates have only
                k, rss, n and sigma2. Under `max_terms`, the limit is on the number of models.
        """
        if isinstance(models, str):
            check_limit(models, self.problem.spec, limit, "this estimator", "'nested' or Lasso")
        return candidates_of(self.problem, models)

    def mixture(
        self,
        models: Models,
        score: Rule,
        variance: Rule | None = None,
        *,
        draws: int | None = None,
        exact_wins: bool = True,
    ) -> Mixture:
        """The average with weights w_m proportional to exp(-score_m / 2), however many models.

        It returns the `fit`; the (p, p) `covariance`, sum_m w_m (variance_m bread_m + d_m d_m')
        with d_m = coefs_m - fit.coef; and the mean `variance`.

        Args:
            models: as in `candidates`, but "all" may have 30 terms, and "sampled" 200.
            score: a function of the models' `deviance`, `rss`, `k` and `terms`, entry by entry.
            variance: another, for least squares. Without it, only the fit is computed.
            draws: for "sampled", as in `Bayes`.
            exact_wins: whether the smallest model that fits exactly takes all the weight.

        >>> import jax.numpy as jnp, jaxavg as ja
        >>> @ja.estimator
        ... class RiskInflation:
        ...     def estimate(self, data):
        ...         price = 2 * jnp.log(data.terms)
        ...         return data.mixture("nested", lambda m: m.deviance + price * m.k).fit
        >>> ja.fit(RiskInflation(), [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(1).tolist()
        [0.1, 0.9]
        """
        if variance is not None and self.family != "gaussian":
            refuse_least_squares("variance", self.family)
        rule = Weighting(score, variance, exact_wins)
        if isinstance(models, str) and models == "sampled":
            return sampled_mixture(self.problem, rule, self.key, draws)
        if isinstance(models, str) and too_many_to_list(models, self.problem.spec):
            return streamed_mixture(self.problem, rule)
        return listed_mixture(self.candidates(models, limit=LIKELIHOOD_TERMS), rule)

    def fit(self, estimator: Any, weight: Any = None) -> Fit:
        """Any estimator's fit on these data, with the same options and key.

        Args:
            weight: (rows,) multiplies the rows' weights, as the counts of a bootstrap do.
        """
        if weight is not None:
            weight = jnp.asarray(as_vector("weight", weight, len(self.y)))
            return replace(self, problem=self.problem.reweighted(weight)).fit(estimator)
        estimator = as_estimator(estimator)
        if self.family not in getattr(estimator, "families", FAMILIES):
            raise ValueError(
                f"{type(estimator).__name__} does not fit family={self.family!r}. "
                "Use OLS, Select, Smoothed, Stepwise, KLMA or Lasso."
            )
        fit = without_stale_intercept(self.problem, as_fit(estimator.estimate(self), self))
        return complete(self.problem, _spoilt_if_failed(replace(fit, status=self._status(fit))))

    def _status(self, fit: Fit) -> Array:
        """Compiled code cannot raise, so a failure is a code, for `jaxavg.fit` to raise."""
        level = 0.0 if fit.intercept is None else fit.intercept
        return first_failure(
            failure(~self.problem.finite, Status.NOT_FINITE),
            fit.status,
            failure(~jnp.isfinite(jnp.sum(fit.coef) + level), Status.BAD_RESULT),
            failure((level != 0) & (not self.intercept), Status.BREAKS_INTERCEPT),
            failure(self._exceeds_max_terms(fit), Status.BREAKS_MAX_TERMS),
        )

    def _exceeds_max_terms(self, fit: Fit) -> Any:
        if self.max_terms is None:
            return False
        models = (fit.coef != 0)[None] if fit.models is None else fit.models
        over = terms_of(models, self.problem.spec).sum(axis=1) > self.max_terms
        return jnp.any(over & (True if fit.weights is None else fit.weights != 0))


def _spoilt_if_failed(fit: Fit) -> Fit:
    """`fit`, with NaN for its estimates and their derivatives unless its status is OK."""
    estimates = {name: getattr(fit, name) for name in _ESTIMATES}
    estimates["weights"] = jnp.ones(1) if fit.weights is None else jnp.asarray(fit.weights)
    estimates = jax.tree.map(lambda value: spoilt(value, fit.ok), estimates)
    models = (fit.coef != 0)[None] if fit.models is None else fit.models
    if path := fit.path:
        path = path._replace(
            coef=spoilt(path.coef, fit.ok), intercept=spoilt(path.intercept, fit.ok)
        )
    return replace(
        fit, **estimates | {"coef": barrier(estimates["coef"])}, models=models, path=path
    )
