"""What `Lasso` and `LQA` share: scaled columns, the grid of lam, and the choice from it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require
from jaxavg.backend.batching import when
from jaxavg.backend.linalg import divide, eps, tiny
from jaxavg.backend.pytrees import parameters
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.factor import factorise
from jaxavg.leastsq.fit import Fit, Path
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure, first_failure, unless_nonnegative
from jaxavg.solvers.optimality import Penalty
from jaxavg.solvers.path import Loss, Tall, differentiable, largest_lam, lasso_path
from jaxavg.solvers.wide import Wide, working_width

_GRID = 100


def _root(square: Array) -> Array:
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), square * 0)


class Scaled(NamedTuple):
    """A problem with columns of unit mean square, whose coefficients are b = coef / shrink."""

    problem: Problem
    loss: Loss
    shrink: Array  # (p,) and 0 for a column that is zero or left out
    scale: Array  # (p,) the penalty is on scale * b, and scale is 0 for a kept column

    @classmethod
    def build(cls, problem: Problem, standardize: bool, allowed: Any = True) -> Scaled:
        total, spec = problem.n, problem.spec
        tall = spec.p <= 2 * working_width(len(problem.y))  # one Gram matrix beats several
        gram = problem.gram if tall else None
        squares = problem.squares
        # The units of b are a free choice, and so need no derivative.
        shrink = lax.stop_gradient(divide(1, _root(squares / total), allowed & (squares > 0)))
        c, size = problem.cross * shrink / total, _root(problem.tss / total)
        loss: Loss
        if gram is None:
            loss = Wide(problem.centred, shrink / total**0.5, c, size)
        else:
            loss = Tall(gram * (shrink[:, None] * shrink / total), c, size)
        if standardize and not spec.intercept:
            squares = problem.with_intercept().squares
        scale = shrink * (_root(squares / total) if standardize else 1)
        penalised = np.arange(spec.p) >= len(spec.kept)
        return cls(problem, loss, shrink, jnp.where(shrink > 0, scale * penalised, 1))

    def rss(self, path: Array, slopes: Array) -> Array:
        """(g,) no smaller than its rounding error, from `path` (g, p) and c - Gb on its support."""
        loss = self.loss
        mean = loss.size**2 - jnp.sum(path * (loss.c + slopes), axis=1)
        floor = 16 * eps() * (loss.size**2 + jnp.sum(path**2, axis=1)) + tiny()
        return self.problem.n * jnp.maximum(mean, floor)

    def lasso(self, penalty: Penalty, lams: Array, given: bool) -> tuple[Array, Array]:
        """b (g, p) at falling `lams`, and which are certified.

        A grid that the user has `given` may start anywhere, and may hold 0.
        """
        problem, (rows, p) = self.problem, self.problem.X.shape
        if p == 0:
            return jnp.zeros((len(lams), 0)), jnp.ones(len(lams), bool)
        n = problem.n if isinstance(problem.n, int) else rows
        lead_in = given and p > max(32, n // 2)
        path, certified = lasso_path(self.loss, penalty, lams, lead_in)
        if given and p <= rows:
            # Least squares comes from the factor: G has half the digits that the rank rule needs.
            X, y = lax.stop_gradient(
                problem.reduced[:2] if problem.drawn else (problem.Xc, problem.yc)
            )
            plain = (lams == 0) & ~jnp.any(penalty.positive)
            b = when(jnp.any(plain), lambda: factorise(X * self.shrink, y).coef, jnp.zeros(p))
            path, certified = jnp.where(plain[:, None], b, path), certified | plain
        return differentiable(path, self.loss, penalty, lams), certified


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
        return self.lam is None or np.size(self.lam) > 1

    def remarks(self, fit: Fit) -> list[str]:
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

    def _scaled(self, problem: Problem, standardize: bool, allowed: Any = True) -> Scaled:
        if problem.spec.grouped:
            raise ValueError(
                f"{type(self).__name__} penalises columns singly: leave groups out, or use "
                "Select or Stepwise, in which groups enter and leave together."
            )
        return Scaled.build(problem, standardize, allowed)

    def _grid(self, scaled: Scaled, l1: Array, some_free: bool) -> Array:
        """(g,) falling values of lam. `some_free` says whether `l1` may hold zeros."""
        if self.lam is not None:
            return -jnp.sort(-jnp.atleast_1d(self.lam))
        problem = scaled.problem
        depth = jnp.where(problem.spec.p >= problem.n, 1e-2, 1e-4)
        return largest_lam(scaled.loss, l1, some_free) * depth ** np.linspace(0, 1, _GRID)

    def _choose(
        self, problem: Problem, path: Path, slack: Any, certified: Array, valid: Any
    ) -> Fit:
        """The fit at the largest lam whose score is within `slack` of the best."""
        best = jnp.argmax(path.score <= jnp.min(path.score) + tie_tolerance() * slack)
        status = first_failure(
            failure(~valid, Status.BAD_PARAMETER),
            unless_nonnegative(path.lam),
            failure(~jnp.all(certified), Status.NOT_CONVERGED),
            failure(self.tuned & ~(jnp.min(path.score) < np.inf), Status.NO_CANDIDATE),
        )
        path = path._replace(coef=problem.spec.restore(path.coef))
        lam, coef, _, score = (part[best] for part in path)
        if self.lam is not None and self.tuned:  # back to the user's order
            place = jnp.argsort(jnp.argsort(-jnp.asarray(self.lam)))
            path = Path(*(part[place] for part in path))
        return Fit(coef, criterion=score, lam=lam, path=path, status=status)


def gcv(rss: Array, df: Array, n: Any) -> Array:
    """Generalised cross-validation, which is infinite for a fit with no degree of freedom left."""
    return jnp.where(df < n, divide(rss, (1 - df / n) ** 2, df < n), np.inf)
