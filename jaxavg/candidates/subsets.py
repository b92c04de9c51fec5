"""All subsets of the terms, as candidates."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.in_trace import cached_in_trace
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.givens_tree import GivensTree, rows_of
from jaxavg.candidates.listed import Listed
from jaxavg.candidates.models import (
    LISTED_TERMS,
    bits,
    columns_of,
    model_matrix,
    respects_margins,
)
from jaxavg.leastsq.factor import triangle
from jaxavg.leastsq.leverage import base_leverage
from jaxavg.leastsq.problem import Problem

_BLOCK = 2**20  # residuals in one block of rows


class Subsets(Candidates):
    """The 2^t models in binary order. No array has a row per model unless it is asked for."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.n = problem, problem.n
        count = len(problem.spec.terms)
        self.admissible = respects_margins(
            lambda terms: bits(jnp.arange(2**count, dtype=np.int32), terms), problem.spec
        )

    @cached_in_trace
    def tree(self) -> GivensTree:
        """For one data set, a few thousand models take less time than compiling the levels."""
        if self.problem.rare_cases and len(self.problem.spec.terms) <= LISTED_TERMS:
            return self._grow(levels=0)
        return self._tree_for_rows

    @cached_in_trace
    def _tree_for_rows(self) -> GivensTree:
        return self._grow(_levels(len(self.problem.spec.terms)))

    def _grow(self, levels: int) -> GivensTree:
        first = len(self.problem.spec.terms) - levels
        return GivensTree(self.problem.factor, self.problem.spec, bits(np.arange(2**first), first))

    @cached_property
    def matrix(self) -> np.ndarray:  # type: ignore[override]
        self._require_listed("models")
        return model_matrix("all", self.problem.spec)

    def take(self, index: Array) -> Listed:
        """The models at these places."""
        spec = self.problem.spec
        matrix = columns_of(bits(index, len(spec.terms)), spec)
        return Listed(self.problem, matrix, reduced=self.problem.factor_rows)

    @cached_in_trace
    def k(self) -> Array:
        return self.tree.rank + float(self.problem.spec.intercept)

    @property
    def terms(self) -> Array:
        return jnp.bitwise_count(jnp.arange(len(self.k), dtype=np.int32)).astype(int)

    def spread(self, weights: Array, scales: Array, centre: Array) -> Array:
        return self.tree.spread(weights, scales, centre)

    @property
    def excess(self) -> Array:
        return self.tree.excess

    @property
    def residual_gap(self) -> Array:
        return jax.vmap(self.tree.residual)(self._factor_rows).T

    @cached_in_trace
    def loo(self) -> Array:
        self._require_listed("loo")
        return self._tree_for_rows.loo(*self._rows, lambda residuals: residuals).T

    @property
    def press(self) -> Array:
        return self._sum_over_rows(self._tree_for_rows.press, *self._rows)

    def project_gap(self, u: Array) -> Array:
        """(m,) `residual_gap` times u (p,), without forming it."""
        return self.tree.residual(u @ self._factor_rows)

    def project_loo(self, u: Array) -> Array:
        """(m,) u (n,) times `loo`, without forming it."""
        return self._sum_over_rows(
            lambda u, rows, slack: self._tree_for_rows.loo(rows, slack, lambda e: e @ u),
            u,
            *self._rows,
        )

    def sketch_loo(self, u: Array) -> Array:
        """`project_loo` as if a model's rows had equal leverage, at the cost of one row."""
        return self.tree.residual(u @ self._rows[0]) * self.n / jnp.maximum(self.n - self.k, 1)

    def weighted_leverage(self) -> Array:
        problem, residuals = self.problem, self.problem.residuals
        # p rows with the inner products of the n weighted ones give the same sum.
        root = triangle(residuals[:, None] * (problem.Xc @ problem.factor.inverse))[0]

        def add(total: Array, row: Array) -> tuple[Array, None]:
            return total + self.tree.leverage(row), None

        base = jnp.full(len(self.k), residuals**2 @ base_leverage(problem))
        return lax.scan(jax.checkpoint(add), base, root @ self._factor_rows)[0]

    @cached_in_trace
    def _coefs(self) -> Array:
        self._require_listed("coefs and residuals")
        p = self.problem.spec.p
        return jax.vmap(self.tree.residual)(-jnp.eye(p, p + 1)).T + 0.0

    @property
    def _bread(self) -> Array:
        self._require_listed("bread")
        return Listed(self.problem, self.matrix)._bread

    def _coef(self, weights: Array) -> Array:
        return self.tree.coef(weights)

    def _require_listed(self, name: str) -> None:
        if len(self.problem.spec.terms) > LISTED_TERMS:
            raise ValueError(
                f"Over all subsets of more than {LISTED_TERMS} terms, the candidates have k, rss, "
                f"n and sigma2, but not {name}. Use fewer terms, or a matrix of models."
            )

    @cached_in_trace
    def _factor_rows(self) -> Array:
        return jnp.column_stack([self.problem.factor.r, self.problem.factor.z])

    @cached_in_trace
    def _rows(self) -> tuple[Array, Array]:
        return rows_of(self.problem)

    def _sum_over_rows(self, f: Callable[..., Array], *arrays: Array) -> Array:
        """(m,) the sum of f over blocks of rows, in memory that does not grow with them."""
        rows, weight = len(arrays[0]), self.problem.weight
        arrays = (*arrays, jnp.ones(rows) if weight is None else weight)
        size = min(rows, max(1, _BLOCK // len(self.k)))
        count = -(-rows // size)
        padded = [jnp.append(a, jnp.zeros((count * size - rows, *a.shape[1:])), 0) for a in arrays]
        blocks = [a.reshape(count, size, *a.shape[1:]) for a in padded]

        @jax.checkpoint
        def add(total: Array, block: Any) -> tuple[Array, None]:
            if weight is None:
                return total + f(*block[:-1]), None
            counts = jnp.any(block[-1] > 0)  # padded data end in blocks that add nothing
            return when(counts, lambda: total + f(*block[:-1]), total), None

        return lax.scan(add, jnp.zeros(len(self.k)), blocks)[0]


def _levels(terms: int) -> int:
    """How many terms get a level of the tree. The first levels cost more to compile than to run."""
    return terms if terms <= 8 else 6 if terms <= LISTED_TERMS else max(9, terms // 2)
