"""What `Lasso` and `LQA` share: the grid of lam, and the choice from it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require
from jaxavg.backend.linalg import divide, minima
from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.models import terms_of
from jaxavg.estimators.data import Data
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.leastsq.status import Status, failure


@parameters
class Penalised:
    """An estimator that fits each lam of a grid, and keeps the one with the best score."""

    lam: float | ArrayLike | None = None

    def __post_init__(self) -> None:
        shape = () if self.lam is None else np.shape(self.lam)
        if len(shape) > 1 or 0 in shape:
            raise ValueError(f"lam has shape {shape}: pass a number, a list of numbers, or None.")
        require("lam", self.lam, lambda x: x >= 0, "0 or more")

    @property
    def tuned(self) -> bool:
        """Whether there is more than one lam to choose from."""
        return self.lam is None or np.size(self.lam) > 1

    def remarks(self, fit: Fit) -> list[str]:
        """A warning if the path ended early, or if a lam beyond the grid's edge may be better."""
        if fit.path is None or not self.tuned:
            return []
        lam, lams = float(fit.lam), np.asarray(fit.path.lam)
        if self._ended_early(lams):
            return [
                f"The path ends early, at lam = {lams.min():.4g}: below that no fit exists or can "
                "be certified, as when the columns separate y. Its later rows repeat that fit."
            ]
        # Nothing lies below 0, or above a lam that zeroes everything it can.
        emptied = self.lam is None or not np.any(fit.coef)
        if lam == lams.min() < lams.max() and lam > 0:
            edge, way = "smallest", "smaller"
        elif lam == lams.max() > lams.min() and not emptied:
            edge, way = "largest", "larger"
        else:
            return []
        return [
            f"Tuning chose lam = {lam:.4g}, the {edge} value, on the edge of the grid. "
            f"A {way} one may be better: pass a wider grid as lam."
        ]

    def _ended_early(self, lams: np.ndarray) -> bool:
        if self.lam is None:
            return bool(lams[-1] == lams[-2])
        return bool(lams.min() > np.asarray(self.lam, lams.dtype).min())

    def _refuse_groups(self, data: Data) -> None:
        if data.problem.spec.grouped:
            raise ValueError(
                f"{type(self).__name__} penalises columns singly: leave groups out, or use "
                "Select or Stepwise, in which groups enter and leave together."
            )

    def _grid(self, default: Callable[[], Array]) -> Array:
        """(g,) falling values of lam."""
        if self.lam is None:
            return default()
        return -jnp.sort(-jnp.atleast_1d(self.lam))

    def _choose(
        self, data: Data, path: Path, size: ArrayLike | None = None, one_se: bool = False
    ) -> Fit:
        """The fit with the best score, at the largest lam if they tie.

        Args:
            size: rounding moves a score by a share of this, which by default is the best score.
            one_se: whether scores within one standard error of the best tie with it.
        """
        too_large = self._exceeds_max_terms(data, path.coef)
        path = path._replace(score=jnp.where(too_large, np.inf, path.score))
        (least,) = minima(lax.stop_gradient(path.score))
        bound = least + tie_tolerance() * (least if size is None else size)
        if one_se and path.se is not None:
            bound += path.se[jnp.argmax(path.score <= bound)]
        best = rows_of(path, jnp.argmax(path.score <= bound))
        if self.lam is not None and self.tuned:  # back to the user's order
            path = rows_of(path, jnp.argsort(jnp.argsort(-jnp.asarray(self.lam))))
        fit = Fit(best.coef, best.intercept, criterion=best.score, lam=best.lam, path=path)
        return fit.or_failure(
            failure(jnp.all(too_large), Status.BREAKS_MAX_TERMS),
            failure(self.tuned & ~(least < np.inf), Status.NO_CANDIDATE),
        )

    def _exceeds_max_terms(self, data: Data, coef: Array) -> Array | bool:
        """(g,) the fits that do not compete."""
        if data.max_terms is None:
            return False
        return terms_of(coef != 0, data.problem.spec).sum(axis=1) > data.max_terms


def rows_of(path: Path, at: Array) -> Path:
    return jax.tree.map(lambda part: part[at], path)


def gcv(rss: Array, df: Array, n: Array | int) -> Array:
    """Generalised cross-validation, which is infinite for a fit with no degree of freedom left."""
    return jnp.where(df < n, divide(rss, (1 - df / n) ** 2, df < n), np.inf)
