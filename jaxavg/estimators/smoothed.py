"""Smoothed information-criterion weights."""

from dataclasses import KW_ONLY

from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_choice, require_nonnegative
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.mixture import Mixture, Rule, Summary
from jaxavg.candidates.models import Models
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.sampling import Sampling
from jaxavg.estimators.variance import deviance_scale
from jaxavg.leastsq.criteria import INFORMATION, information
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import unless_nonnegative


@estimator
class Smoothed(Sampling):
    """Weights from an information criterion: w_m is proportional to exp(-IC_m / 2).

    IC_m = deviance_m + penalty * k_m, and `Fit.criterion` is the smallest.

    Buckland, Burnham and Augustin (1997), "Model selection: an integral part of inference",
    Biometrics 53.

    Args:
        models: "nested", "all" (up to 30 terms), "sampled" (up to 200), or a matrix of zeros and
            ones, a row a model.
        criterion: "aic", "aicc", "bic" or "qaic", as in `Select`.
        penalty: the price of a parameter, in place of AIC's 2 or BIC's ln n.
        draws: for "sampled", as in `Bayes`.

    >>> import jaxavg as ja
    >>> ja.fit(ja.Smoothed("nested"), [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(3).tolist()
    [0.197, 0.803]
    """

    models: Models = static()
    _: KW_ONLY
    criterion: str = "aic"
    penalty: float | None = None
    draws: int | None = None

    def __post_init__(self) -> None:
        self._check_models()
        require_choice("criterion", self.criterion, INFORMATION)
        require_nonnegative(penalty=self.penalty)

    def estimate(self, data: Data) -> Fit:
        return self.mixture(data).fit

    def mixture(self, data: Data, variance: Rule | None = None) -> Mixture:
        """`Data.mixture` with these weights, which gives a covariance too."""
        scale, status = deviance_scale(data, self.criterion)

        def score(models: Summary | Candidates) -> Array:
            deviance = models.deviance / scale
            return information(
                self.criterion, deviance, models.k, data.n, data.family, self.penalty
            )

        mixture = data.mixture(self.models, score, variance, draws=self.draws)
        return mixture._replace(
            fit=mixture.fit.or_failure(unless_nonnegative(self.penalty), status)
        )
