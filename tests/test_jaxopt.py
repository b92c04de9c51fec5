"""Under solver="jaxopt", jaxopt finds the support: the exact solve on it needs no repair.

The tests allow one exact solve and no active-set step. With jaxopt's iteration taken out, the same
fits then fail.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from fresh import python

import jaxavg as ja
from jaxavg.estimators.data import Data
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.solvers import active_set, coordinate_descent, iteration, simplex

LISTED = ref.all_subsets(6)[np.random.default_rng(0).choice(64, 12, replace=False)]
CASES = {
    "nested": (ja.JMA("nested", solver="jaxopt"), 60, 6),
    "listed": (ja.Averaged(LISTED, penalty=lambda c: 2.0 * c.k, solver="jaxopt"), 60, 6),
    "all subsets": (ja.MMA("all", solver="jaxopt"), 60, 4),
    "Lasso": (ja.Lasso(tune="bic", solver="jaxopt"), 60, 20),
    "wide Lasso": (ja.Lasso([0.4, 0.3], tune="bic", solver="jaxopt"), 40, 600),
}
SLOW = {"listed", "all subsets", "wide Lasso"}


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case in SLOW)) for case in CASES]
)
def test_ordinary_problems_need_no_repair_unless_jaxopt_is_taken_out(monkeypatch, case):
    estimator, n, p = CASES[case]
    for module in simplex, active_set:
        monkeypatch.setattr(module, "step_limit", lambda unknowns: 1)

    @jax.jit
    def fit(X, y, with_jaxopt):
        def iterate(update, start, state, stop):
            return jnp.where(with_jaxopt, iteration.iterate(update, start, state, stop), start)

        for module in simplex, coordinate_descent:
            monkeypatch.setattr(module, "iterate", iterate)
        return Data(Problem.from_rows(Spec.build(p), X, y)).fit(estimator)

    samples = [ref.random_data(seed, n, p) for seed in range(10)]
    for X, y in samples:
        assert fit(X, y, True).ok
        if case == "listed":
            _, k, e = ref.candidates(X, y, LISTED)
            assert ref.gap(e, 2 * k, fit(X, y, True).weights) < 1e-12
    assert sum(bool(fit(X, y, False).ok) for X, y in samples) <= 1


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
