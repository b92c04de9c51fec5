"""Awkward arrays, for the estimators over nested and listed models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja

MMA, JMA = ja.MMA("nested"), ja.JMA("nested")
ESTIMATORS = {
    "MMA": MMA,
    "JMA": JMA,
    "JMA on a matrix": ja.JMA(ref.nested(6)),
    "Smoothed": ja.Smoothed("nested", criterion="bic"),
    "Cp": ja.Select("nested", criterion="cp"),
    "CV": ja.Select("nested", criterion="cv"),
}
every = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


@every
def test_units_and_offsets_change_only_the_units(estimator):
    X, y = ref.random_data(0)
    plain = ja.fit(estimator, X, y)
    units = np.array([1, 1e8, 1, 1e-8, 1, 1])
    for scale, offset in [(1e-6, 0), (1e6, 0), (1, 1e6)]:
        fit = ja.fit(estimator, X * units + offset * units, y * scale + offset)
        assert_allclose(fit.weights, plain.weights, atol=1e-7)
        assert_allclose(fit.coef * units / scale, plain.coef, atol=1e-7)


def aliased_data():
    X, y = ref.random_data(1)
    level = np.arange(60) % 3
    columns = [X[:, 0], level == 0, level == 1, level == 2, X[:, 0] * 3, np.full(60, 0.1)]
    return np.column_stack(columns), y + level


def test_aliased_columns_count_neither_in_the_fit_nor_in_the_penalty():
    X, y = aliased_data()
    _, k, e = ref.candidates(X, y, ref.nested(6))
    assert_array_equal(k, [1, 2, 3, 4, 4, 4, 4])
    mallows = ref.quadprog_weights(e[:, :4], 2 * np.sum(e[:, -1] ** 2) / 56 * k[:4])
    jackknife = ref.quadprog_weights(ref.loo_loop(X, y, ref.nested(6)[:4]))
    for name, (w, value) in zip(ESTIMATORS, [mallows, jackknife, jackknife], strict=False):
        fit = ja.fit(ESTIMATORS[name], X, y)
        assert_allclose(fit.weights, np.r_[w, 0, 0, 0], atol=1e-9)
        assert_allclose(fit.criterion, value / 60)
        assert_array_equal(fit.coef[3:], 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ja.MMA, ja.Smoothed])
def test_a_repeated_candidate_changes_nothing(kind):
    X, y = ref.random_data(2)
    fit = ja.fit(kind(ref.nested(6)[[0, 1, 2, 3, 4, 5, 6, 2, 3]]), X, y)
    plain = ja.fit(kind("nested"), X, y)
    assert_allclose(fit.weights, np.r_[plain.weights, 0, 0], atol=1e-10)
    assert_allclose(fit.criterion, plain.criterion)


@pytest.mark.parametrize("n", [60, pytest.param(5000, marks=pytest.mark.slow)])
def test_ill_conditioned_columns_are_as_accurate_as_qr(n):
    X, y = ref.random_data(3, n)
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    powers = np.linspace(0, 50, n)[:, None] ** np.arange(1, 7)
    for design in (X, powers):
        assert_allclose(ja.fit(ja.OLS(), design, y).coef, ref.lm(design, y)[0][1:], rtol=1e-7)


def test_leverage_one_gives_what_a_leave_one_out_loop_gives():
    X, y = ref.random_data(4)
    X[:, 1] = np.arange(60) == 7
    X[:, 4] = 2 * X[:, 0] - X[:, 2] + (np.arange(60) == 9)
    loo = ref.loo_loop(X, y, ref.nested(6))
    w, value = ref.quadprog_weights(loo)
    for name in ("JMA", "JMA on a matrix"):
        fit = ja.fit(ESTIMATORS[name], X, y)
        assert_allclose(np.r_[fit.weights, fit.criterion], np.r_[w, value / 60], atol=1e-9)
    assert_allclose(ja.fit(ESTIMATORS["CV"], X, y).criterion, np.sum(loo**2, axis=0).min())


@every
def test_the_smallest_exact_model_wins(estimator):
    X, y = ref.random_data(5)
    repeated = np.arange(60) % 4
    cases = [
        (X, 3 + X[:, :2] @ [1, -2], 2),
        (X, 0 * y + 0.1, 0),
        (X, 0 * y, 0),
        (X[repeated], y[repeated], 3),
    ]
    for design, response, smallest in cases:
        fit = ja.fit(estimator, design, response)
        assert_allclose(fit.weights, np.eye(7)[smallest], atol=1e-12)
        assert_allclose([fit.r2, fit.explained], 1)
        assert np.isfinite(fit.criterion)


@pytest.mark.parametrize("seed", range(3))
def test_an_exact_fit_on_near_twins_leaves_only_the_rounding_of_y(seed):
    X, _ = ref.random_data(seed)
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    y = X[:, :4] @ [1, 1, 2, -1]
    assert ja.fit(MMA, X, y).criterion < 1e-26 * np.var(y)


@pytest.mark.slow
def test_oversized_models_get_no_weight():
    X, y = ref.random_data(6, n=8, p=7)
    weights = ja.fit(ja.Smoothed("nested", criterion="aicc"), X, y).weights
    assert_array_equal(weights > 0, np.arange(1, 9) < 6)
    assert (
        ja.fit(JMA, X, y).weights[-1] == 0 == ja.fit(ja.MMA("nested", sigma2=1), X, y).weights[-1]
    )
    for estimator in (MMA, ESTIMATORS["Cp"]):
        with pytest.raises(ja.FitError, match=r"sigma2.*JMA"):
            ja.fit(estimator, X, y)


def test_kept_columns_are_in_every_model_and_unshrunk():
    X, _ = ref.random_data(7)
    y = np.random.default_rng(0).normal(size=60)
    fit = ja.fit(ja.MMA("nested", penalty=100), X, y, keep=[1, 5])
    assert_allclose(fit.coef, ref.lm(X, y, [0, 1, 0, 0, 0, 1])[0][1:])
    assert fit.models[:, [1, 5]].all()


def test_a_group_enters_whole_and_costs_its_rank():
    X, y = aliased_data()
    fit = ja.fit(ja.Select("nested"), X, y, groups=[0, 1, 1, 1, 2, 2])
    assert_array_equal(fit.inclusion, [1, 1, 1, 1, 0, 0])
    assert_allclose(fit.criterion, ref.information("aic", np.sum(fit.residuals**2), 4, 60))


def test_other_types_and_shapes_give_the_float64_result():
    X, y = (np.round(a * 4) for a in ref.random_data(8))
    expected = ja.fit(MMA, X, y).coef
    for design, response in [
        (X.astype(int), y[:, None]),
        (X.tolist(), jnp.float32(y)),
        (np.float32(X), list(y)),
    ]:
        assert_array_equal(ja.fit(MMA, design, response).coef, expected)
    assert_array_equal(ja.fit(MMA, X[:, 0] > 0, y).coef, ja.fit(MMA, 1.0 * (X[:, :1] > 0), y).coef)


@pytest.mark.parametrize("estimator", [MMA, JMA], ids=["MMA", "JMA"])
def test_no_columns_leaves_the_mean(estimator):
    assert_allclose(ja.fit(estimator, np.zeros((3, 0)), [1, 2, 6]).intercept, 3)


X, y = ref.random_data(9)
hole = np.where((np.arange(60)[:, None] == 4) & (np.arange(6) == 2), np.nan, 1)
BAD = {
    "X holds nan in row 4, column 2": lambda: ja.fit(MMA, X * hole, y),
    "y holds inf in row 0": lambda: ja.fit(JMA, X, np.r_[np.inf, y[1:]]),
    "y holds nan in row 1": lambda: ja.fit(MMA, X, np.ma.array(y, mask=np.arange(60) == 1)),
    r"y has shape \(59,\), but X has 60 rows": lambda: ja.fit(MMA, X, y[1:]),
    "X has no rows": lambda: ja.fit(MMA, X[:0], y[:0]),
    "X must be a dense array of real": lambda: ja.fit(MMA, X + 1j, y),
    "y must be a dense array of real": lambda: ja.fit(MMA, X, ["a"] * 60),
    "models has 2 columns, but X has 6": lambda: ja.fit(ja.MMA([[1, 0]]), X, y),
    "models holds 2 in row 1, column 0": lambda: ja.MMA([[1, 0], [2, 0]]),
    "splits the group": lambda: ja.fit(ja.MMA(ref.nested(6)), X, y, groups=[0, 0, 1, 2, 3, 4]),
    "models must be": lambda: ja.MMA("nest"),
    "criterion must be one of": lambda: ja.Smoothed("nested", criterion="cp"),
    "penalty must be 0 or more": lambda: ja.MMA("nested", penalty=-1),
    "keep takes column indices": lambda: ja.fit(MMA, X, y, keep=[6]),
    "groups has 2 labels": lambda: ja.fit(MMA, X, y, groups=[0, 1]),
    "sample_weight is negative in row 0": lambda: ja.fit(
        MMA, X, y, sample_weight=np.arange(60) - 1
    ),
    "call it": lambda: ja.fit(ja.OLS, X, y),
    "one per column": lambda: ja.fit(lambda X, y: y, X, y),
    "the fit has 6 columns": lambda: ja.fit(MMA, X, y).predict(X[:, 1:]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()


@pytest.mark.slow
def test_gradients_are_finite_with_aliased_columns():
    def total(X, y):
        return ja.fit(MMA, X, y).fitted[0] + ja.fit(JMA, X, y).fitted[0]

    gradient = jax.jit(jax.grad(total, (0, 1)))(*aliased_data())
    assert all(np.isfinite(part).all() and np.any(part) for part in gradient)
