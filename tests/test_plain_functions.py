"""A plain function of (X, y) is never stale, and never breaks the options of the call."""

import sys
from functools import partial
from types import ModuleType, SimpleNamespace
lazy import statistics

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from compiles import count_compiles
from numpy.testing import assert_allclose

import jaxavg as ja

X, y = ref.random_data(0, 40, 3)
WEIGHT = np.exp(X[:, 0])


def ridge(X, y, lam=0.0):
    return jnp.linalg.solve(X.T @ X + lam * jnp.eye(X.shape[1]), X.T @ y)


def huber(X, y):
    coef = ridge(X, y)
    for _ in range(3):
        root = jnp.minimum(1, 1 / jnp.abs(y - X @ coef)) ** 0.5
        coef = ridge(X * root[:, None], y * root)
    return coef


def marginal(X, y):
    return y @ X / len(y)


@pytest.mark.parametrize(
    ("read", "before", "after"),
    [
        (lambda s: s.value["a"][1], {"a": [1.0, 2.0]}, {"a": [1.0, 3.0]}),
        (lambda s: jnp.arange(9.0)[s.value].sum(), slice(2, 4), slice(2, 5)),
        (lambda s: sum(s.value), range(3), range(4)),
        (lambda s: s.value(2.0), jnp.exp, jnp.log),
        (lambda s: s.value(), partial(float, 1), partial(float, 2)),
        (lambda s: statistics.mean(s.value), {1, 2}, {1, 5}),
        (lambda s: s.value.sum(), np.ones(2000), np.r_[np.ones(1000), 2, np.ones(999)]),
        (
            lambda s: jnp.asarray(s.value).sum(),
            np.ones(2000),
            np.r_[np.ones(1000), 2, np.ones(999)],
        ),
        (lambda s: jax.pure_callback(s.value, np.zeros(())), np.ones(()).copy, np.zeros(()).copy),
    ],
)
def test_a_changed_value_is_seen(read, before, after, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", ModuleType("settings"))

    def scaled(X, y):
        import settings

        return read(settings) * marginal(X, y)

    for value in (before, after):
        sys.modules["settings"].value = value
        expected = read(SimpleNamespace(value=value)) * marginal(X, y)
        assert_allclose(ja.fit(scaled, X, y, intercept=False).coef, expected)


def test_the_same_code_with_other_arrays_compiles_nothing():
    def scaled_by(scales):
        return ja.fit(lambda X, y: scales * marginal(X, y), X, y).coef

    first = np.asarray(scaled_by(np.ones(3)))
    with count_compiles() as compiles:
        second = np.asarray(scaled_by(np.arange(3.0)))
    assert not compiles
    assert_allclose(second, first * np.arange(3))


def test_a_function_may_close_over_what_is_being_differentiated():
    def first(scale):
        return ja.fit(lambda X, y: scale**2 * marginal(X, y), X, y, intercept=False).coef[0]

    assert_allclose([jax.grad(first)(t) for t in (1.0, 2.0)], np.array([2, 4]) * marginal(X, y)[0])


def test_unseeded_draws_are_refused_and_seeded_ones_are_not():
    running = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"jax\.random"):
        ja.fit(lambda X, y: marginal(X, y) + running.normal(), X, y)
    fit = ja.fit(lambda X, y: np.random.default_rng(0).normal(size=3), X, y)
    assert_allclose(fit.coef, np.random.default_rng(0).normal(size=3))


def soft(X, y):
    coef = ridge(X, y)
    return jnp.sign(coef) * jnp.maximum(jnp.abs(coef) - 0.01, 0)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (partial(ridge, lam=1.0), {"keep": [1]}, "shrinks a kept column"),
        (soft, {"keep": [0]}, "shrinks a kept column"),
        (lambda X, y: ridge(X, y).at[2].set(0), {"keep": [2]}, "drops or shrinks"),
        (lambda X, y: ridge(X, y).at[2].set(0), {"groups": [0, 1, 1]}, "part of a group"),
        (lambda X, y: ridge(X - X.mean(0), y), {"sample_weight": WEIGHT}, "undoes the weights"),
        (lambda X, y: ja.Fit(ridge(X, y), y.mean()), {"sample_weight": WEIGHT}, "undoes"),
        (lambda X, y: ja.fit(ja.OLS(), X, y), {"intercept": False}, "returned an intercept"),
    ],
)
def test_a_result_that_breaks_an_option_is_refused(function, options, message):
    with pytest.raises(ValueError, match=f"{message}.*@jaxavg.estimator"):
        ja.fit(function, X, y, **options)


def test_a_function_that_honours_the_options_is_accepted():
    options = {"keep": [1], "groups": [0, 1, 0], "sample_weight": WEIGHT}
    assert_allclose(ja.fit(ridge, X, y, **options).fitted, ja.fit(ja.OLS(), X, y, **options).fitted)
    assert_allclose(ja.fit(huber, X, y, keep=[0]).coef, huber(X - X.mean(0), y - y.mean()))


def test_rows_of_weight_zero_do_not_count():
    fit = ja.fit(marginal, X, y, sample_weight=np.arange(40) >= 10)
    assert_allclose(fit.fitted[10:], ja.fit(marginal, X[10:], y[10:]).fitted)
