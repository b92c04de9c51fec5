"""Jackknife model averaging."""

from dataclasses import KW_ONLY, field

import jax.numpy as jnp
from jax import Array
from jax.tree import static
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require_choice, require_count
from jaxavg.backend.host import rounded_up
from jaxavg.backend.pytrees import per_row
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.held_out import residuals_by_fold, residuals_with_gap
from jaxavg.candidates.models import Models, freeze
from jaxavg.candidates.weights import JACKKNIFE_TERMS, optimal_average
from jaxavg.estimators.base import continuous, estimator
from jaxavg.estimators.data import Data
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.folds import fold_labels, folds_of
from jaxavg.leastsq.status import Status, failure
from jaxavg.solvers.iteration import SOLVERS


@estimator
class JMA:
    """Jackknife model averaging: the weights w on the simplex that minimise

        CV(w) = |sum_m w_m e_m|^2 / n,

    where e_m holds model m's leave-one-out residuals. It needs no error variance, and allows for
    heteroskedasticity. `Fit.criterion` is CV(w). For dependent rows, `folds` or `gap` leaves out
    a block at a time.

    Hansen and Racine (2012), "Jackknife model averaging", Journal of Econometrics 167; for `gap`,
    Hansen (2010), "Multi-step forecast model selection".

    Args:
        models: "nested", "all" (up to 16 terms, or 12 with `folds` or `gap`), or a matrix of zeros
            and ones, a row a model.
        folds: how many folds to deal the rows to, as `Lasso` does; or a label for each row, such
            as its cluster.
        gap: leave out so many rows on each side of each row too. For forecasts, use horizon - 1.
        solver: "jaxopt" runs the iterative solver to convergence. The result is the same.

    >>> import jaxavg as ja
    >>> ja.fit(ja.JMA("nested"), [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(3).tolist()
    [0.136, 0.864]
    """

    models: Models = static()
    _: KW_ONLY
    folds: int | ArrayLike | None = per_row(default=None)
    gap: int = 0
    solver: str = "auto"
    _most_folds: int = field(default=0, init=False, repr=False, metadata={"static": True})

    families = ("gaussian",)

    def __post_init__(self) -> None:
        vars(self).update(models=freeze(self.models))
        require_count("gap", self.gap, 0)
        require_choice("solver", self.solver, SOLVERS)
        if self.folds is not None and self.gap:
            raise ValueError("folds and gap are two ways to leave rows out: pass only one.")
        # Rounded up, so that nearby numbers of clusters share a program.
        count = 0 if self.folds is None else rounded_up(len(fold_labels(self.folds)), 2)
        vars(self).update(_most_folds=count)

    @continuous
    def estimate(self, data: Data) -> Fit:
        if self.folds is None and not self.gap:
            candidates = data.candidates(self.models, limit=JACKKNIFE_TERMS)
            return optimal_average(candidates, lambda models: 0.0, loo=True, solver=self.solver)
        candidates = data.candidates(self.models)
        held_out, leaves_rows = self._held_out(data, candidates)
        fit = optimal_average(
            candidates, lambda models: 0.0, loo=True, held_out=held_out, solver=self.solver
        )
        return fit.or_failure(failure(~leaves_rows, Status.NOTHING_LEFT))

    def _held_out(self, data: Data, candidates: Candidates) -> tuple[Array, Array]:
        """(rows, m) residuals, and whether every block leaves some rows to fit."""
        rows, block = len(data.y), 2 * self.gap + 1
        if rows <= block:
            raise ValueError(
                f"JMA would leave out {block} rows at a time, and X has {rows}: lower gap."
            )
        if self.gap:
            return residuals_with_gap(candidates, self.gap), jnp.asarray(data.n > block)
        labels, counted = folds_of(self.folds, rows, data.problem.weight), data.weight > 0
        several = jnp.any(counted & (labels != labels[jnp.argmax(counted)]))
        return residuals_by_fold(candidates, labels, self._most_folds), several
