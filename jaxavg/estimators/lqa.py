"""Penalised least squares by local quadratic approximation."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.arguments import require_choice, require_scalar
from jaxavg.backend.linalg import divide
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.penalised import Penalised, Scaled, gcv
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.solvers.lqa import Folded, effective_df, stationary, thresholded
from jaxavg.solvers.optimality import Penalty
from jaxavg.solvers.path import Tall

_LEAST_A = {"l1": 0, "scad": 2, "mcp": 1}


@estimator
class LQA(Penalised):
    """Minimise RSS / (2n) + sum(penalty(|coef|)) from least squares, and tune lam by GCV.

    Fan and Li (2001), "Variable selection via nonconcave penalized likelihood and its oracle
    properties".

    Args:
        lam: a number, a grid to tune over, or None for the Lasso's default grid.
        kind: the penalty: "l1", "scad" or "mcp".
        a: SCAD and MCP are flat beyond a * lam.
        threshold: a coefficient that falls below it in size becomes 0 and stays there. With
            None, the result is a certified stationary point, and "l1" is the Lasso.
        nonnegative: a penalised coefficient that would be negative is 0.
        standardize: the penalty and the threshold apply to columns scaled by their standard
            deviation.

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
        problem = data.problem
        spec = problem.spec
        if spec.p > len(problem.y) or spec.p == 0:
            raise ValueError(
                f"LQA starts from least squares, so it needs from 1 to {len(problem.y)} columns "
                f"(the number of rows), but X has {spec.p}. Use Lasso."
            )
        scaled = self._scaled(problem, self.standardize)
        assert isinstance(scaled.loss, Tall)
        some_free = bool(spec.kept) or (self.standardize and not spec.intercept)
        lams = self._grid(scaled, scaled.scale, some_free)
        penalty = Folded(lams, self.a, scaled.scale[:, None], self.kind, bool(self.nonnegative))
        b, certified = self._solve(scaled, penalty)

        df = effective_df(scaled.loss.G, penalty.ridge(b), b != 0) + spec.intercept
        score = gcv(scaled.rss(b.T, scaled.loss.slope(b.T)), df, problem.n)
        valid = (self.a > _LEAST_A[self.kind]) & (self.a < np.inf)
        if self.threshold is not None:
            valid &= (self.threshold > 0) & (self.threshold < np.inf)
        path = Path(lams, b.T * scaled.shrink, df, score)
        return self._choose(problem, path, jnp.min(score), certified, valid)

    def _solve(self, scaled: Scaled, penalty: Folded) -> tuple[Array, Array]:
        """b (p, g), and which of its columns are certified."""
        if self.kind == "l1" and self.threshold is None:  # the iteration's limit
            l1 = scaled.scale
            lasso = Penalty(l1, jnp.zeros_like(l1), (l1 > 0) & self.nonnegative)
            path, certified = scaled.lasso(lasso, penalty.lams, self.lam is not None)
            return path.T, certified
        factor = scaled.problem.factor
        start = divide(factor.coef, scaled.shrink, scaled.shrink > 0)
        if self.threshold is None:
            return stationary(scaled.loss, penalty, start, factor.active)
        return thresholded(scaled.loss, penalty, start, jnp.asarray(self.threshold))
