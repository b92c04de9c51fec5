"""Any list of candidates. Each is factored from the full model's factor, whatever n is."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.in_trace import cached_in_trace
from jaxavg.backend.linalg import eps
from jaxavg.candidates.base import Candidates
from jaxavg.leastsq.factor import Factor, factorise
from jaxavg.leastsq.leverage import leverage, loo_residuals
from jaxavg.leastsq.problem import Problem, Reduced

_BLOCK = 2**20  # numbers in the working arrays of one block of models
_MAX_RESIDUALS = 2**29  # four gigabytes
_SLIGHT = 2**26  # operations that take less time than compiling a way round them


class ModelFactor(NamedTuple):
    """The factor of one model, whose columns are packed into w places."""

    factor: Factor
    places: Array  # (w,) the column in each place, or p where there is none
    coef: Array  # (p,)

    @property
    def inverse(self) -> Array:
        """(p, w) Xc times this is the model's orthonormal basis."""
        return _unpack(self.factor.inverse, self.places, len(self.coef))


def factorise_model(reduced: Reduced, width: int, model: Array) -> ModelFactor:
    """For a `model` (p,) of at most `width` columns."""
    p = len(model)
    if width < p:
        places = jnp.nonzero(model, size=width, fill_value=p)[0]
        factor = factorise(take(reduced.X, places), reduced.y, reduced.if_collinear)
    else:
        places = jnp.where(model, np.arange(p), p)
        factor = factorise(reduced.X * model, reduced.y, reduced.if_collinear)
    return ModelFactor(factor, places, _unpack(factor.coef, places, p))


def take(a: Array, places: Array) -> Array:
    """Entries of the last axis, and 0 past its end."""
    return jnp.take(a, places, axis=-1, mode="fill", fill_value=0)


def _unpack(a: Array, places: Array, p: int) -> Array:
    return a if len(a) == p else jnp.zeros((p, *a.shape[1:])).at[places].set(a, mode="drop")


class Listed(Candidates):
    """The rows of a matrix, which may be traced."""

    def __init__(
        self,
        problem: Problem,
        matrix: Any,
        admissible: Any = np.True_,
        reduced: Reduced | None = None,
    ) -> None:
        """`reduced` holds the rows to fit on, and so the basis of `residual_gap`."""
        super().__init__(problem, matrix, admissible)
        self._on_rows, self.reduced = problem.is_wide and not reduced, reduced or problem.reduced

    @cached_in_trace
    def _factors(self) -> list[tuple[np.ndarray, ModelFactor]]:
        """For each class of models of about one width: their rows, and their factors."""
        matrix = self.matrix
        if are_leading_runs(matrix) and not self._on_rows:
            factors = jax.vmap(self.problem.factor.leading)(matrix)
            places = jnp.where(matrix, np.arange(matrix.shape[1]), matrix.shape[1])
            coefs = factors.z @ self.problem.factor.inverse.T
            return [(np.arange(len(matrix)), ModelFactor(factors, places, coefs))]

        def fit(rows: np.ndarray, width: int) -> ModelFactor:
            one = partial(factorise_model, self.reduced, width)
            return self._in_blocks(
                one, matrix if len(rows) == len(matrix) else matrix[rows], len(self.reduced.y)
            )

        return [(rows, fit(rows, width)) for rows, width in _classes_by_width(matrix)]

    def each[T](self, f: Callable[..., T], rows: int = 1, *arrays: Array) -> T:
        """f of each model's factor and its row of any `arrays`. f may hold `rows` x p numbers."""
        order = np.argsort(np.concatenate([members for members, _ in self._factors]))
        results = [
            self._in_blocks(lambda each: f(*each), (factors, *(a[members] for a in arrays)), rows)
            for members, factors in self._factors
        ]
        if len(results) == 1:
            return results[0]
        return jax.tree.map(lambda *parts: jnp.concatenate(parts)[order], *results)

    def _in_blocks(self, f: Callable, over: Any, rows: int) -> Any:
        count, most = len(jax.tree.leaves(over)[0]), _BLOCK // max(1, rows * self.problem.spec.p)
        if count <= most:
            return jax.vmap(f)(over)
        # Blocks of one size, filled up with repeats: a remainder would be compiled on its own.
        blocks = -(-count // max(1, most))
        index = np.arange(blocks * -(-count // blocks)).reshape(blocks, -1) % count
        results = lax.map(
            lambda i: jax.vmap(f)(jax.tree.map(lambda a: jnp.asarray(a)[i], over)), index
        )
        return jax.tree.map(lambda a: a.reshape(index.size, *a.shape[2:])[:count], results)

    @cached_in_trace
    def k(self) -> Array:
        return (
            self.each(lambda model: jnp.sum(model.factor.active * 1.0))
            + self.problem.spec.intercept
        )

    @property
    def base_rss(self) -> Array:
        return self.reduced.rss

    @cached_in_trace
    def rss_floor(self) -> Array:
        if self._on_rows:
            largest = jnp.max(jnp.abs(self._coefs) * self.fittable[:, None], axis=0)
            return self.problem.rss_floor_at(largest)
        return self.problem.rss_floor

    @cached_in_trace
    def residual_gap(self) -> Array:
        return self.reduced.y - self._coefs @ self.reduced.X.T

    @cached_in_trace
    def loo(self) -> Array:
        if (size := len(self.problem.y) * len(self.matrix)) > _MAX_RESIDUALS:
            raise ValueError(
                f"The leave-one-out residuals of these {len(self.matrix):,} models are {size:,} "
                f"numbers, past the limit of {_MAX_RESIDUALS:,}. Use fewer models, or MMA."
            )
        return self.each(self._loo_of, len(self.problem.y)).T

    @property
    def press(self) -> Array:
        return self.each(lambda model: jnp.sum(self._loo_of(model) ** 2), len(self.problem.y))

    def _loo_of(self, model: ModelFactor) -> Array:
        factor = model.factor
        return loo_residuals(self.problem, model.inverse, factor.active[None], factor.z)[0]

    def weighted_leverage(self) -> Array:
        squares = self.problem.residuals**2

        def total(model: ModelFactor) -> Array:
            return leverage(self.problem, model.inverse, model.factor.active[None])[0] @ squares

        return self.each(total, len(self.problem.y))

    def _sum_of_breads(self, scales: Array) -> Array:
        total = jnp.zeros((self.problem.spec.p,) * 2)
        for members, (factor, places, _) in self._factors:
            breads = scales[members, None, None] * (factor.inverse @ factor.inverse.mT)
            if places.shape[1] == len(total):
                total += jnp.sum(breads, axis=0)
            else:
                total = total.at[places[:, :, None], places[:, None]].add(breads, mode="drop")
        return total

    @property
    def same_span(self) -> Array:
        """(m, m) whether two models span the same space: a generic vector projects alike."""
        probe = np.random.default_rng(0).standard_normal(len(self.reduced.y))

        def project(model: ModelFactor) -> Array:
            basis = lax.stop_gradient(self.reduced.X @ model.inverse)
            return basis @ (probe @ basis)

        image = self.each(project, len(probe))
        close = jnp.sum((image[:, None] - image) ** 2, axis=-1) <= 100 * eps()
        return close & (self.k[:, None] == self.k)

    @cached_in_trace
    def _coefs(self) -> Array:
        return self.each(lambda model: model.coef)

    @property
    def _bread(self) -> Array:
        return self.each(lambda model: model.inverse @ model.inverse.T)


def are_leading_runs(matrix: Any) -> bool:
    return isinstance(matrix, np.ndarray) and bool(np.all(matrix[:, 1:] <= matrix[:, :-1]))


def _classes_by_width(matrix: Any) -> list[tuple[np.ndarray, int]]:
    """Rows of `matrix`, and a width that holds them. A model costs the cube of that width."""
    m, p = matrix.shape
    if not isinstance(matrix, np.ndarray) or m * p**3 < _SLIGHT:
        return [(np.arange(m), p)]
    widths = np.maximum(matrix.sum(axis=1), 1)
    if m * int(widths.max()) ** 3 < _SLIGHT:
        return [(np.arange(m), int(widths.max()))]
    level = np.ceil(np.log2(np.maximum(widths, 16)) / 2)  # up to 16, to 64, to 256, ...
    classes = [np.flatnonzero(level == each) for each in np.unique(level)]
    return [(rows, int(widths[rows].max())) for rows in classes]
