"""`fit` under jit, vmap, grad and jacfwd, and what importing the package does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from fresh import python
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja


def estimators(t):
    return [
        ja.OLS(),
        ja.MMA("nested", penalty=2 + t),
        ja.MMA(ref.nested(6)[[1, 2, 4, 6]], penalty=2 + t, robust=True),
        ja.JMA("nested"),
        ja.Smoothed("nested", criterion="aicc"),
        ja.Select("nested", criterion="cp", sigma2=1 + t),
    ]


@pytest.mark.parametrize(
    "derivative", [jax.jacrev, pytest.param(jax.jacfwd, marks=pytest.mark.slow)]
)
def test_derivatives_match_finite_differences(derivative):
    (X, y), (dX, dy) = ref.random_data(0), ref.random_data(1)

    def summaries(t):
        weight = 1 + t * np.linspace(0, 1, 60)
        fits = [ja.fit(e, X + t * dX, y + t * dy, sample_weight=weight) for e in estimators(t)]
        values = jnp.array(
            [f.coef @ np.arange(1, 7) + f.intercept + f.criterion + f.r2 for f in fits]
        )
        return values, values

    at = jax.jit(derivative(summaries, has_aux=True))
    assert_allclose(at(0.0)[0], (at(1e-6)[1] - at(-1e-6)[1]) / 2e-6, rtol=1e-6)


@pytest.mark.slow
def test_the_hessian_of_an_average_over_all_subsets():
    X, y = ref.random_data(0, 40, 3)
    slope = jax.grad(lambda y: ja.fit(ja.JMA("all"), X, y).criterion)
    at = jax.jit(lambda t: jax.jvp(slope, (y + t * X[:, 2],), (X[:, 2],)))
    assert_allclose(at(0.0)[1], (at(1e-6)[0] - at(-1e-6)[0]) / 2e-6, atol=1e-8)


def test_one_bad_member_of_a_batch_leaves_the_others_alone():
    estimator = ja.JMA("nested")
    X, y = map(np.array, zip(*map(ref.random_data, range(3)), strict=True))
    X[1, 0, 0], X[2, :, 3] = np.nan, X[2, :, 0]
    fits = jax.vmap(lambda X, y: ja.fit(estimator, X, y))(X, y)
    assert_array_equal(fits.ok, [True, False, True])
    assert fits.status[1] == ja.Status.NOT_FINITE
    assert np.isnan(fits.coef[1]).all()
    for i in (0, 2):
        assert_allclose(fits.coef[i], ja.fit(estimator, X[i], y[i]).coef, atol=1e-12)


def test_a_failed_selection_has_no_weights():
    X, y = ref.random_data(0, 20, 2)
    assert np.isnan(jax.jit(ja.fit)(ja.Select("nested"), X, y * np.nan).weights).all()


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
print(bool({"pandas", "matplotlib", "formulaic", "jaxopt", "sklearn"} & set(sys.modules)))
jax.config.update("jax_num_cpu_devices", 2)  # raises if a backend has started
print(jax.numpy.zeros(()).dtype)
"""
    assert python(code) == ["False", "float64"]
    assert python(code, JAX_ENABLE_X64="0") == ["False", "float32"]
