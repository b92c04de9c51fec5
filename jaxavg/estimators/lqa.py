"""Penalised least squares by local quadratic approximation."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxavg.backend.arguments import require_choice, require_scalar
from jaxavg.backend.linalg import divide
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.penalised import Penalised, gcv
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.leastsq.status import Status, failure, unless_nonnegative
from jaxavg.solvers.grid import default_grid
from jaxavg.solvers.lasso import lasso_path
from jaxavg.solvers.lqa import FoldedConcave, degrees_of_freedom, stationary, thresholded
from jaxavg.solvers.standardised import Standardised

_LEAST_A = {"l1": 0, "scad": 2, "mcp": 1}


@estimator
class LQA(Penalised):
    """The L1, SCAD and MCP penalties by local quadratic approximation. It seeks a minimum of

        RSS / (2n) + sum_j penalty(|b_j|),

    where b_j is coef_j times its column's standard deviation. From least squares it repeats
    b = (X'X + nD)^-1 X'y, with D = diag(penalty'(|b|) / |b|). The derivative penalty'(t) is lam for
    "l1", min(lam, (a lam - t)+ / (a - 1)) for "scad", and (lam - t / a)+ for "mcp".

    It is tuned by GCV, with df = trace((X'X + nD)^-1 X'X). `Fit.lam` is the value chosen,
    `Fit.criterion` its GCV, and `Fit.path` holds the fit at every value of the grid.

    Fan and Li (2001), "Variable selection via nonconcave penalized likelihood and its oracle
    properties", JASA 96. Zhang (2010), "Nearly unbiased variable selection under minimax concave
    penalty", Annals of Statistics 38.

    Args:
        lam: a number, a grid to tune over, or None for the Lasso's default grid.
        kind: the penalty: "l1", "scad" or "mcp".
        a: SCAD and MCP are flat beyond a * lam. It must be above 2 for SCAD, and above 1 for MCP.
        threshold: a b_j that falls below it in size becomes 0 and stays there. With None, the
            result is a certified stationary point, and "l1" is the Lasso.
        nonnegative: a penalised coefficient that would be negative is 0.
        standardize: if False, b is coef itself.

    >>> import jaxavg as ja
    >>> ja.fit(ja.LQA(0.5, kind="scad"), [-1, -1, 1, 1], [0, 2, 4, 6]).coef.round(6).tolist()
    [2.0]
    """

    _: KW_ONLY
    kind: str = "l1"
    a: float = 3.7
    threshold: float | None = None
    nonnegative: bool = False
    standardize: bool = True

    families = ("gaussian",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("kind", self.kind, _LEAST_A)
        least = _LEAST_A[self.kind]
        require_scalar("a", self.a, lambda x: x > least, f"above {least} for {self.kind!r}")
        require_scalar("threshold", self.threshold, lambda x: x > 0, "above 0, or None")

    @property
    def smoothness(self) -> int:
        return int(self.kind == "l1" and self.threshold is None and not self.tuned)

    def estimate(self, data: Data) -> Fit:
        self._refuse_groups(data)
        if not 0 < data.p <= len(data.y):
            raise ValueError(
                f"LQA starts from least squares, so it needs from 1 to {len(data.y)} columns "
                f"(the number of rows), but X has {data.p}. Use Lasso."
            )
        standardised = Standardised.of(data.problem, self.standardize)
        loss, lams = standardised.loss, self._grid(lambda: default_grid(standardised))
        scale = standardised.penalty().l1
        penalty = FoldedConcave(lams, self.a, scale, self.kind, bool(self.nonnegative))
        b, certified = self._path(standardised, penalty)

        df = degrees_of_freedom(loss, penalty, b) + data.intercept
        score = gcv(standardised.rss(b, loss.correlations(b)), df, data.n)
        valid = (self.a > _LEAST_A[self.kind]) & jnp.isfinite(self.a)
        if self.threshold is not None:
            valid &= (self.threshold > 0) & jnp.isfinite(self.threshold)
        path = Path(lams, standardised.coef(b), df, score, standardised.intercept(b))
        return self._choose(data, path).or_failure(
            failure(~valid, Status.BAD_PARAMETER),
            unless_nonnegative(lams),
            failure(~jnp.all(certified), Status.NOT_CONVERGED),
        )

    def _path(self, standardised: Standardised, penalty: FoldedConcave) -> tuple[Array, Array]:
        """b (g, p), and which of its rows are certified."""
        if self.kind == "l1" and self.threshold is None:  # the iteration's limit is the Lasso
            lasso = standardised.penalty(nonnegative=penalty.nonnegative)
            return lasso_path(standardised, lasso, penalty.lam, self.lam is not None)
        factor, unit = standardised.problem.factor, standardised.unit
        start = divide(factor.coef, unit, unit > 0)
        if self.threshold is None:
            return stationary(standardised.loss, penalty, start, factor.active)
        return thresholded(standardised.loss, penalty, start, jnp.asarray(self.threshold))
