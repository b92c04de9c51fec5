"""What `Lasso` and `LQA` share: the grid of lam, and the choice from it."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require
from jaxavg.backend.linalg import divide, minima
from jaxavg.backend.pytrees import parameters
from jaxavg.estimators.data import Data
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.leastsq.status import Status, failure
from jaxavg.solvers.grid import default_grid
from jaxavg.solvers.standardised import Standardised


@parameters
class Penalised:
    """An estimator that fits each lam of a grid, and keeps the one with the best score."""

    lam: float | ArrayLike | None = None

    families = ("gaussian",)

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
        """A warning if tuning ended on the edge of the grid, and a lam beyond it may be better."""
        if fit.path is None or not self.tuned:
            return []
        lam, lams = float(fit.lam), np.asarray(fit.path.lam)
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

    def _refuse_groups(self, data: Data) -> None:
        if data.problem.spec.grouped:
            raise ValueError(
                f"{type(self).__name__} penalises columns singly: leave groups out, or use "
                "Select or Stepwise, in which groups enter and leave together."
            )

    def _grid(self, standardised: Standardised, l1_ratio: float = 1.0) -> Array:
        """(g,) falling values of lam."""
        if self.lam is None:
            return default_grid(standardised, l1_ratio)
        return -jnp.sort(-jnp.atleast_1d(self.lam))

    def _choose(self, path: Path, certified: Array, size: ArrayLike | None = None) -> Fit:
        """The fit with the best score, at the largest lam if they tie.

        Rounding moves a score by a share of `size`, which by default is the best score.
        """
        in_range = jnp.isfinite(path.lam) & (path.lam >= 0)
        least, in_range, certified = minima(lax.stop_gradient(path.score), in_range, certified)
        best = jnp.argmax(path.score <= least + tie_tolerance() * (least if size is None else size))
        lam, coef, _, score = (part[best] for part in path)
        if self.lam is not None and self.tuned:  # back to the user's order
            place = jnp.argsort(jnp.argsort(-jnp.asarray(self.lam)))
            path = Path(*(part[place] for part in path))
        return Fit(coef, criterion=score, lam=lam, path=path).or_failure(
            failure(~in_range, Status.BAD_PARAMETER),
            failure(~certified, Status.NOT_CONVERGED),
            failure(self.tuned & ~(least < np.inf), Status.NO_CANDIDATE),
        )


def gcv(rss: Array, df: Array, n: Array | int) -> Array:
    """Generalised cross-validation, which is infinite for a fit with no degree of freedom left."""
    return jnp.where(df < n, divide(rss, (1 - df / n) ** 2, df < n), np.inf)
