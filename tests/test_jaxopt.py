"""Under solver="jaxopt", jaxopt finds the support: the exact solve on it needs no repair.

The tests allow one exact solve and no active-set step. With jaxopt's iteration taken out, the same
fits then fail.
"""

import jax
import numpy as np
import pytest
import reference as ref
from fresh import python

import jaxavg as ja
from jaxavg.estimators.data import Data
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.solvers import active_set, coordinate_descent, simplex

LISTED = ref.all_subsets(6)[np.random.default_rng(0).choice(64, 12, replace=False)]
CASES = {
    "nested": (ja.JMA("nested", solver="jaxopt"), 60, 6),
    "listed": (ja.Averaged(LISTED, penalty=lambda c: 2.0 * c.k, solver="jaxopt"), 60, 6),
    "all subsets": (ja.MMA("all", solver="jaxopt"), 60, 4),
    "Lasso": (ja.Lasso(tune="bic", solver="jaxopt"), 60, 20),
    "wide Lasso": (ja.Lasso([0.4, 0.3], tune="bic", solver="jaxopt"), 40, 600),
}
SLOW = {"all subsets", "wide Lasso"}


def fits_without_repair(monkeypatch, case):
    """Ten ordinary data sets, and their fits from a program that no other test has compiled."""
    estimator, n, p = CASES[case]
    for module in simplex, active_set:
        monkeypatch.setattr(module, "step_limit", lambda unknowns: 1)
    fit = jax.jit(lambda X, y: Data(Problem.from_rows(Spec.build(p), X, y)).fit(estimator))
    return [(*data, fit(*data)) for data in (ref.random_data(seed, n, p) for seed in range(10))]


@pytest.mark.parametrize("case", CASES)
def test_ordinary_problems_need_no_repair(monkeypatch, case):
    for X, y, fit in fits_without_repair(monkeypatch, case):
        assert fit.ok
        if case == "listed":
            _, k, e = ref.candidates(X, y, LISTED)
            assert ref.gap(e, 2 * k, fit.weights) < 1e-12


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case in SLOW)) for case in CASES]
)
def test_without_jaxopt_they_do(monkeypatch, case):
    for module in simplex, coordinate_descent:
        monkeypatch.setattr(module, "iterate", lambda update, start, state, stop: start)
    assert sum(bool(fit.ok) for *_, fit in fits_without_repair(monkeypatch, case)) <= 1


def test_jaxopt_loads_without_its_warning_and_stays_whole():
    code = """
import sys, warnings
from jaxavg.solvers.iteration import load_jaxopt
with warnings.catch_warnings(action="error"):
    load_jaxopt().BoxCDQP
print("scipy.optimize" in sys.modules, sys.get_lazy_imports(), sys.get_lazy_imports_filter())
from jaxopt import ScipyMinimize
print(ScipyMinimize.__name__)
"""
    assert python(code) == ["False", "normal", "None", "ScipyMinimize"]
