"""One estimator on many sets of rows in turn, by as few compiled programs as may be."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.host import rounded_up
from jaxavg.backend.programs import Program, call, holds_users_code, trace
from jaxavg.estimators.base import Estimator
from jaxavg.estimators.compiled import fit_traced, told_of_rows
from jaxavg.estimators.data import Data
from jaxavg.estimators.padding import Padding, suits
from jaxavg.leastsq.factor import Factor
from jaxavg.leastsq.inputs import Inputs
from jaxavg.leastsq.problem import Drawn, Problem
from jaxavg.leastsq.spec import Spec


class Line(NamedTuple):
    """All that a forecast needs of a fit."""

    coef: Any
    intercept: Any
    status: Any


class Refitting:
    """Rows are padded to one shape, unless users' code could tell. It is traced once a shape."""

    def __init__(self, most_rows: int, seed: int) -> None:
        self.most_rows, self.seed = most_rows, seed
        self._programs: dict[tuple, Program] = {}
        self._may_pad: dict[Spec, bool] = {}

    def fit(self, estimator: Estimator, spec: Spec, inputs: Inputs) -> Line:
        n, estimator = len(inputs.y), told_of_rows(estimator, inputs)
        if spec not in self._may_pad:
            self._may_pad[spec] = not holds_users_code(estimator) or _ignores_rows(estimator, spec)
        if self._may_pad[spec] and suits(estimator, n, spec.p):
            padding = Padding(n, spec.p, self._rows(n, spec.p), spec.p)
            estimator, inputs = padding.estimator(estimator), padding.inputs(inputs)
        arguments = estimator, spec, inputs, self.seed
        leaves, structure = jax.tree.flatten(arguments)
        # Users' code can read the labels of the groups, which do not tell two specs apart.
        if (key := (structure, spec.labels, *map(np.shape, leaves))) not in self._programs:
            self._programs[key] = trace(_line, *arguments)
        return jax.device_get(call(Program.__call__, self._programs[key], leaves))

    def _rows(self, n: int, p: int) -> int:
        """Data with no rows to spare stay so, because estimators take other routes for those."""
        return min(p - 1 if n < p else p + 2 if n <= p + 2 else rounded_up(n), self.most_rows)


def _line(estimator: Estimator, spec: Spec, inputs: Inputs, seed: Array) -> Line:
    fit = fit_traced(estimator, spec, inputs, seed)
    return Line(fit.coef, fit.intercept, fit.status)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Rows:
    count: int


def _ignores_rows(estimator: Estimator, spec: Spec) -> bool:
    """Whether, given the factor and n, it is the same program for two numbers of rows."""
    square, vector = np.eye(spec.p), np.ones(spec.p)
    drawn = Drawn(Factor(square, square, vector > 0, vector, 1.0), vector, 1.0)  # type: ignore[arg-type]
    try:
        one, other = (
            trace(_from_factor, estimator, spec, drawn, 1, _Rows(spec.p + spare)).hash
            for spare in (3, 4)
        )
    except TypeError, ValueError, IndexError:  # as when it needs n to be a plain number
        return False
    return one == other


def _from_factor(estimator: Estimator, spec: Spec, drawn: Drawn, n: Array, rows: _Rows) -> Line:
    X, y = jnp.zeros((rows.count, spec.p)), jnp.zeros(rows.count)
    problem = replace(Problem.from_rows(spec, X, y), n=n, drawn=drawn)
    fit = Data(problem, jax.random.key(0)).fit(estimator)
    return Line(fit.coef, fit.intercept, fit.status)
