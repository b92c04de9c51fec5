"""Nearby sizes share a program, and the padding that allows it never shows."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import reference as ref
from compiles import count_compiles
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxavg as ja

CASES = {
    "OLS": ("gaussian", ja.OLS()),
    "MMA": ("gaussian", ja.MMA("nested", robust=True)),
    "JMA": ("gaussian", ja.JMA("nested", folds=4)),
    "Averaged": ("gaussian", ja.Averaged([[1, 1, 0, 0, 0], [0, 0, 1, 1, 1]], residuals="loo")),
    "Smoothed": ("gaussian", ja.Smoothed("nested", criterion="aicc")),
    "Stepwise": ("gaussian", ja.Stepwise()),
    "Lasso": ("gaussian", ja.Lasso(l1_ratio=0.5, penalty_weights=[1, 2, 0, 1, 3])),
    "LQA": ("gaussian", ja.LQA(kind="scad")),
    "Bayes": ("gaussian", ja.Bayes("nested", g="bric", prior=0.7)),
    "WALS": ("gaussian", ja.WALS("weibull", root="eigen")),
    "KLMA": ("binomial", ja.KLMA("nested")),
    "Select": ("poisson", ja.Select("all", criterion="bic")),
}
unpadded = jax.jit(ja.fit, static_argnames=("keep", "groups", "family"))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "Smoothed" else pytest.mark.slow) for n in CASES]
)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), aliased=st.booleans())
def test_a_padded_fit_equals_an_unpadded_one(name, seed, aliased):
    family, estimator = CASES[name]
    rng = np.random.default_rng(seed)
    X, y = ref.random_data(seed, 70, 5)
    X[:, 4] = X[:, 0] + X[:, 2] if aliased and family == "gaussian" else X[:, 4]
    y = {"gaussian": y, "binomial": y > np.median(y), "poisson": np.abs(y).round()}[family]
    groups = None if hasattr(estimator, "lam") else (0, 0, 1, 2, 3)
    weight = rng.exponential(size=70) * (rng.random(70) < 0.9)
    options = {"keep": (3,), "groups": groups, "family": family, "sample_weight": weight}
    expected = unpadded(estimator, X, y, **options)
    with warnings.catch_warnings(action="ignore"):
        fit = ja.fit(estimator, X, y, **options)
    pairs = zip(jax.tree.leaves_with_path(fit), jax.tree.leaves(expected), strict=True)
    for (path, value), other in pairs:
        assert isinstance(value, jax.Array) and value.shape == other.shape, path
        assert_allclose(value, other, rtol=1e-7, atol=1e-9, err_msg=str(path))


def test_a_second_size_within_a_shape_compiles_nothing():
    def session(n, p):
        X, y = ref.random_data(n, n, p)
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
        for estimator in (ja.MMA("nested"), ja.Stepwise()):
            ja.fit(estimator, jax.device_put(X), y[:, None], sample_weight=y**2).predict(X[1:])
            ja.Regressor(estimator).fit(X, y).predict(X[2:])
            result = ja.regress(estimator, "y ~ .", frame)
            result.predict(frame[3:]), result.summary()

    session(40, 3)
    with count_compiles() as compiles:
        session(1024, 16)
    assert compiles == []


def test_users_code_sees_the_real_size():
    X, y = ref.random_data(0, 40, 3)
    assert list(ja.fit(lambda X, y: np.array([*X.shape, len(y)]), X, y).coef) == [40, 3, 40]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ja.Select("nested", size=4), r"Choose from \[0, 1, 2, 3\]"),
        (ja.Stepwise(size=4), "from 0 to 3"),
        (ja.Lasso(penalty_weights=[1, 1]), "X has 3 columns"),
        (ja.Lasso(folds=[0, 1, 0]), "X has 40 rows"),
    ],
)
def test_messages_give_the_real_size(estimator, message):
    with pytest.raises(ValueError, match=message):
        ja.fit(estimator, *ref.random_data(0, 40, 3))
