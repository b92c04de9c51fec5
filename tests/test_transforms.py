"""`fit` under jit, vmap, grad and jacfwd, and what importing the package does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from fresh import python
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja

MAKERS = {
    "OLS": lambda t: ja.OLS(),
    "MMA": lambda t: ja.MMA("nested", penalty=2 + t),
    "robust MMA": lambda t: ja.MMA(ref.nested(6)[[1, 2, 4, 6]], penalty=2 + t, robust=True),
    "JMA": lambda t: ja.JMA("nested"),
    "Smoothed": lambda t: ja.Smoothed("nested", criterion="aicc"),
    "Select": lambda t: ja.Select("nested", criterion="cp", sigma2=1 + t),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_derivatives_match_finite_differences(make):
    (X, y), (dX, dy) = ref.random_data(0), ref.random_data(1)

    def summary(t):
        weight = 1 + t * np.linspace(0, 1, 60)
        fit = ja.fit(make(t), X + t * dX, y + t * dy, sample_weight=weight)
        return fit.coef @ np.arange(1, 7) + fit.intercept + fit.criterion + fit.r2

    @jax.jit
    def both_modes(t):
        return *jax.value_and_grad(summary)(t), jax.jacfwd(summary)(t)

    difference = (both_modes(1e-6)[0] - both_modes(-1e-6)[0]) / 2e-6
    assert_allclose(both_modes(0.0)[1:], difference, rtol=1e-6)


def test_the_hessian_of_an_average_over_all_subsets():
    X, y = ref.random_data(0, 40, 3)
    slope = jax.grad(lambda y: ja.fit(ja.JMA("all"), X, y).criterion)
    change = (slope(y + 1e-6 * X[:, 2]) - slope(y - 1e-6 * X[:, 2])) / 2e-6
    assert_allclose(jax.jacfwd(slope)(y) @ X[:, 2], change, atol=1e-8)


def test_simplex_qp_is_differentiable():
    A = np.random.default_rng(0).normal(size=(9, 5))

    def weights(t):
        return ja.simplex_qp(A.T @ A + t * np.eye(5), t * np.arange(5))

    difference = (weights(0.5 + 1e-6) - weights(0.5 - 1e-6)) / 2e-6
    assert_allclose(jax.jacrev(weights)(0.5), difference, atol=1e-8)


@pytest.mark.parametrize("estimator", [ja.MMA("nested"), ja.JMA("nested")], ids=["MMA", "JMA"])
def test_one_bad_member_of_a_batch_leaves_the_others_alone(estimator):
    X, y = map(np.array, zip(*map(ref.random_data, range(3)), strict=True))
    X[1, 0, 0], X[2, :, 3] = np.nan, X[2, :, 0]
    fits = jax.vmap(lambda X, y: ja.fit(estimator, X, y))(X, y)
    assert_array_equal(fits.ok, [True, False, True])
    assert fits.status[1] == ja.Status.NOT_FINITE
    assert np.isnan(fits.coef[1]).all()
    for i in (0, 2):
        assert_allclose(fits.coef[i], ja.fit(estimator, X[i], y[i]).coef, atol=1e-12)


def test_a_new_value_does_not_retrace_and_a_bad_one_fails():
    traces = []

    @jax.jit
    def status(estimator):
        traces.append(estimator)
        return ja.fit(estimator, *ref.random_data(0)).status

    assert not any(
        status(ja.MMA("nested", penalty=x)) for x in (2, 2.5, np.float64(3), jnp.array(1.0))
    )
    assert status(jax.tree.map(lambda x: -x, ja.MMA("nested"))) == ja.Status.BAD_PARAMETER
    assert len(traces) == 1


def test_import_is_light_and_turns_on_float64_unless_told_otherwise():
    code = """
import sys, jax, jaxavg
print(any(name in sys.modules for name in ("pandas", "matplotlib", "formulaic", "jaxopt")))
jax.config.update("jax_num_cpu_devices", 2)  # raises if a backend has started
print(jax.numpy.zeros(()).dtype)
"""
    assert python(code) == ["False", "float64"]
    assert python(code, JAX_ENABLE_X64="0") == ["False", "float32"]
