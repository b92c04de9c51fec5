"""An interaction is a candidate only beside its margins, on every route through the subsets."""

from functools import cache

import jax
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from test_subsets import check, fit_by

import jaxavg as ja
from jaxavg.leastsq.spec import Margin, Spec

NAMES = ["a:b", "a", "b", "c", "b:c"]
MARGINS = [Margin(0, 1, True), Margin(0, 2, False), Margin(4, 2, False), Margin(4, 3, False)]
SPEC = Spec.of_formula(range(5), NAMES, MARGINS, [], True, "gaussian")
EVERY = ref.all_subsets(5)
ALLOWED = np.all([~EVERY[:, term] | EVERY[:, needs] for term, needs, _ in MARGINS], axis=0)
ESTIMATORS = {
    "aic": ja.Select("all"),
    "cv": ja.Select("all", criterion="cv"),
    "size": ja.Select("all", size=3),
    "smoothed": ja.Smoothed("all", criterion="aicc"),
    "mma": ja.MMA("all"),
}


def data(seed, aliased=False):
    """The interactions matter, and their margins do not."""
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.normal(size=(4, 20))
    c = 0 * c + 1 if aliased else c
    X = np.column_stack([a * b, a, b, c, b * c + aliased * a**2])
    return X, X[:, [0, 4]] @ rng.normal(size=2) + noise


@cache
def compiled(route):
    names = ["smoothed"] if route == "listed" else ESTIMATORS
    return jax.jit(lambda *data: {n: fit_by(route, ESTIMATORS[n], SPEC, *data) for n in names})


@pytest.mark.parametrize("route", ["listed", pytest.param("blocked", marks=pytest.mark.slow)])
@given(seed=st.integers(0, 10**6), aliased=st.booleans())
def test_all_subsets_match_brute_force_on_those_allowed(route, seed, aliased):
    X, y = data(seed, aliased)
    fits = compiled(route)(X, y)
    if "mma" in fits:  # its unused places hold any model
        used = np.asarray(fits["mma"].weights) > 0
        vars(fits["mma"]).update(models=fits["mma"].models[used], weights=fits["mma"].weights[used])
    check(fits, X, y, EVERY[ALLOWED])
    if route == "listed":
        assert_array_equal(fits["smoothed"].models, EVERY)
        assert_array_equal(fits["smoothed"].weights > 0, ALLOWED)


def test_stepwise_ends_where_no_allowed_move_helps():
    walk = jax.jit(lambda *data: fit_by("listed", ja.Stepwise(start="empty"), SPEC, *data))
    for seed in range(20):
        X, y = data(seed)
        model = np.asarray(walk(X, y).models[0])
        near = EVERY[ALLOWED & (np.sum(model != EVERY, axis=1) <= 1)]
        _, k, e = ref.candidates(X, y, near)
        assert_array_equal(near[ref.information("aic", np.sum(e**2, 0), k, 20).argmin()], model)


def test_keeping_an_interaction_keeps_its_margins():
    assert Spec.of_formula(range(5), NAMES, MARGINS, [4], True, "gaussian").kept == (2, 3, 4)


@pytest.mark.slow
def test_a_listed_model_may_break_a_margin_unless_a_factor_is_coded_by_it():
    X, y = data(0)
    free = [0, 0, 0, 0, 1]
    assert_allclose(fit_by("listed", ja.Select([free]), SPEC, X, y).coef, ref.lm(X, y, free)[0][1:])
    for models, where in [("nested", "nested order"), ([free, [1, 0, 1, 0, 0]], "Model 1")]:
        with pytest.raises(ValueError, match=f"{where} takes 'a:b' without 'a'.*reference level"):
            fit_by("listed", ja.Select(models), SPEC, X, y)
