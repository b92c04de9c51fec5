"""Bayesian model averaging under Zellner's g-prior."""

from dataclasses import KW_ONLY, replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_choice, require_scalar
from jaxavg.backend.linalg import poison
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.mixture import Summary
from jaxavg.candidates.models import Models
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.sampling import Sampling
from jaxavg.estimators.variance import with_errors
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure


@estimator
class Bayes(Sampling):
    """Bayesian model averaging: the posterior mean, under Zellner's g-prior.

    The intercept and the kept columns have a flat prior, and alone they have rank r and leave TSS.
    A model with j free terms, which add q to the rank, has a weight proportional to

        (prior / (1 - prior))^j (1 + g)^(-q/2) (1 + g RSS/TSS)^(-(n - r)/2).

    Its slopes are g / (1 + g) times least squares. `Fit.se` is the posterior standard deviation,
    and `Fit.inclusion` the posterior probability. `Fit.criterion` is -2 ln of the best model's
    posterior odds against the one without free terms.

    Fernandez, Ley and Steel (2001), "Benchmark priors for Bayesian model averaging", Journal of
    Econometrics 100.

    Args:
        models: "nested", "all" (up to 30 terms), "sampled" (up to 200), or a matrix of zeros and
            ones, a row a model.
        g: "unit" for n, "bric" for max(n, free terms^2), or a number.
        prior: the prior probability that each free term is in the model.
        draws: for "sampled", how many sweeps over the terms all the chains make together. By
            default they run until `Fit.inclusion_se` is at most 0.005.

    >>> import jaxavg as ja
    >>> fit = ja.fit(ja.Bayes("nested"), [0, 1, 2, 3, 4], [1, 4, 4, 8, 8])
    >>> [round(float(a[0]), 3) for a in (fit.inclusion, fit.coef, fit.se)]
    [0.867, 1.301, 0.764]
    """

    models: Models = static()
    _: KW_ONLY
    g: float | str = "unit"
    prior: float = 0.5
    draws: int | None = None

    families = ("gaussian",)

    def __post_init__(self) -> None:
        self._check_models()
        if isinstance(self.g, str | None):
            require_choice("g, if not a number,", self.g, ("unit", "bric"))
        else:
            require_scalar("g", self.g, lambda g: g > 0, "above 0")
        require_scalar("prior", self.prior, lambda p: 0 < p < 1, "between 0 and 1, such as 0.5")

    def estimate(self, data: Data) -> Fit:
        base = data.candidates(np.zeros((1, data.p)))
        tss, r, g = base.rss[0], base.k[0], self._g(data)
        shrinkage, df = g / (1 + g), data.n - r

        def unexplained(models: Summary | Candidates) -> Array:
            return (1 + g * models.rss / tss) / (1 + g)

        def score(models: Summary | Candidates) -> Array:
            prior = models.terms * jnp.log(self.prior / (1 - self.prior))
            return (models.k - r) * jnp.log1p(g) + df * jnp.log(unexplained(models)) - 2 * prior

        def variance(models: Summary | Candidates) -> Array:
            return tss * unexplained(models) / jnp.maximum(df - 2, 1) / shrinkage

        # Each model moves from the base model's fit towards its own by the same share. Its
        # covariance is the mean error variance times the same compromise between their breads.
        fit, covariance, scale = data.mixture(
            self.models, score, variance, draws=self.draws, exact_wins=False
        )
        coef = base.coefs[0] + shrinkage * (fit.coef - base.coefs[0])
        sigma2 = shrinkage * scale * poison(df > 2)
        covariance = shrinkage**2 * covariance + sigma2 * base.bread[0] / (1 + g)
        fit = with_errors(replace(fit, coef=coef, intercept=None), data, covariance, sigma2)
        in_range = (g > 0) & (g < np.inf) & (self.prior > 0) & (self.prior < 1)
        return fit.or_failure(failure(~in_range, Status.BAD_PARAMETER))

    def _g(self, data: Data) -> Array:
        if not isinstance(self.g, str):
            return jnp.asarray(self.g)
        return jnp.maximum(data.n, data.terms**2 if self.g == "bric" else 0) * 1.0
