"""Mallows model averaging."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_choice, require_nonnegative
from jaxavg.backend.linalg import barrier, divide
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.models import Models, freeze
from jaxavg.candidates.nested import Nested
from jaxavg.candidates.weights import MALLOWS_TERMS, optimal_average
from jaxavg.estimators.base import continuous, estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.variance import error_variance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import unless_nonnegative
from jaxavg.solvers.isotonic import isotonic
from jaxavg.solvers.iteration import SOLVERS


@estimator
class MMA:
    """Mallows model averaging: the weights w on the simplex that minimise

        C(w) = |sum_m w_m e_m|^2 + penalty * sigma2 * sum_m w_m k_m,

    where model m has residuals e_m and rank k_m. `Fit.criterion` is C(w) / n.

    Hansen (2007), "Least squares model averaging", Econometrica 75.

    Args:
        models: "nested", "all" (up to 22 terms), or a matrix of zeros and ones, a row a model.
        penalty: the price of a parameter, in units of sigma2.
        sigma2: the error variance. By default it comes from the model with every column.
        robust: allow for heteroskedasticity (Liu and Okui 2013). sigma2 * k_m becomes
            n / (n - K) * sum_i e_i^2 h_im, with the full model's residuals e and rank K, and model
            m's leverages h.
        solver: "auto" solves nested models in closed form. "jaxopt" always iterates, and to
            convergence. The result is the same.

    >>> import jaxavg as ja
    >>> ja.fit(ja.MMA("nested"), [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(3).tolist()
    [0.214, 0.786]
    """

    models: Models = static()
    _: KW_ONLY
    penalty: float = 2.0
    sigma2: float | None = None
    robust: bool = False
    solver: str = "auto"

    families = ("gaussian",)

    def __post_init__(self) -> None:
        vars(self).update(models=freeze(self.models))
        require_nonnegative(penalty=self.penalty, sigma2=self.sigma2)
        require_choice("solver", self.solver, SOLVERS)
        if self.robust and self.sigma2 is not None:
            raise ValueError("robust=True estimates a variance for each row: leave sigma2 out.")

    @continuous
    def estimate(self, data: Data) -> Fit:
        candidates = data.candidates(self.models, limit=MALLOWS_TERMS)
        sigma2, status = error_variance(data, self.sigma2)
        price = self.penalty * sigma2  # of a parameter: 2 sigma2 in Hansen's C(w)
        if self.robust:
            fit = optimal_average(candidates, self._robust_cost, solver=self.solver)
        elif isinstance(candidates, Nested) and len(candidates.k) > 1 and self.solver == "auto":
            fit = _in_closed_form(candidates, price)
        else:
            fit = optimal_average(candidates, lambda models: price * models.k, solver=self.solver)
        return fit.or_failure(unless_nonnegative(self.penalty), status)

    def _robust_cost(self, candidates: Candidates) -> Array:
        n, rank = candidates.n, candidates.problem.rank
        return self.penalty * divide(n, n - rank, rank < n) * candidates.weighted_leverage()


def _in_closed_form(candidates: Nested, price: Array) -> Fit:
    """Nested models make C(w) a sum over the steps of the sequence.

    Let step j take s_j off RSS and add d_j to the rank, and let g_j be the weight on the models
    that include it. Then C = RSS_full + price k_0 + sum_j s_j (1 - g_j)^2 + price d_j g_j. Each
    term is least at g_j = 1 - price d_j / (2 s_j). Since g must fall along the sequence, the gain
    per parameter s_j / d_j gives way to its decreasing isotonic regression f_j, with weights d_j.
    So g_j = max(0, 1 - price / (2 f_j)), and model j has the weight g_j - g_(j+1).
    """
    gains, k = candidates.gains, candidates.k  # s_j, and the ranks, whose differences are d_j
    # Models that may have no weight come last. With no gain, their steps get g = 0.
    gain_per_parameter = isotonic(gains * candidates.valid[1:], jnp.diff(k))
    surplus = gain_per_parameter - price / 2
    g = barrier(divide(surplus, gain_per_parameter, surplus > 0))
    weights = jnp.diff(-g, prepend=-1, append=0)  # g is 1 before the first step, 0 after the last
    criterion = candidates.base_rss + gains @ (1 - g) ** 2 + price * (weights @ k)
    return candidates.average(weights, criterion / candidates.n)
