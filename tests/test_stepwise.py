"""Stepwise against R's `step`, plain refitting, and awkward data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from selection_cases import answers, cases, tangled

import jaxavg as ja
from jaxavg.estimators.stepwise import _walk

# Few columns are tabulated and many are refactored at each step. Both reuse the shapes of `cases`.
SHAPES = pytest.mark.parametrize("shape", [(30, 6), (526, 29)], ids=["few", "many"])


def chosen(fit):
    return np.flatnonzero(fit.models[0]).tolist()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if "aliased" in name or "wide" in name else ())
        for name in answers()
    ],
)
def test_makes_the_moves_of_r(name):
    case = cases()[name]
    options = {key: case[key] for key in ("groups", "keep") if key in case}
    for walk in case["walks"]:
        estimator = ja.Stepwise(
            **dict(zip(("criterion", "direction", "start"), walk.split(), strict=True))
        )
        fit = ja.fit(estimator, case["X"], case["y"], sample_weight=case.get("weight"), **options)
        assert chosen(fit) == answers()[name][walk]["columns"], walk
        rescaling = len(case["y"]) * np.log(np.mean(case.get("weight", 1)))  # to a mean of 1
        assert_allclose(fit.criterion + rescaling, answers()[name][walk]["criterion"], rtol=1e-10)
        if "weight" not in case:
            coef = ref.lm(case["X"], case["y"], fit.models[0])[0]
            assert_allclose(np.r_[fit.intercept, fit.coef], coef, atol=1e-9)


@given(seed=st.integers(0, 10**6))
def test_ends_where_no_neighbour_is_better_whatever_the_column_order(seed):
    X, y = tangled(seed, 30, 6)
    fit = ja.fit(ja.Stepwise(), X, y)
    _, k, e = ref.candidates(X, y, np.asarray(fit.models) ^ np.eye(7, 6, -1, dtype=bool))
    scores = ref.information("aic", np.sum(e**2, axis=0), k, 30)
    assert_allclose([fit.criterion, scores[0]], scores.min())
    order = np.random.default_rng(seed).permutation(6)
    assert_allclose(ja.fit(ja.Stepwise(), X[:, order], y).coef, fit.coef[order], atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "shape"), [("forward", (20, 5000)), ("both", (30, 4))])
def test_size_walks_greedily_by_rss(direction, shape):
    X, y = tangled(0, *shape)
    Xc, yc = X - X.mean(axis=0), y - y.mean()
    model = set() if direction == "forward" else set(range(shape[1]))
    while len(model) != 3:
        moves = [model ^ {j} for j in range(shape[1]) if (j in model) == (direction == "both")]
        rss = [np.linalg.lstsq(Xc[:, list(m)], yc)[1][0] for m in moves]
        model = moves[np.argmin(rss)]
    fit = ja.fit(ja.Stepwise(size=3, direction=direction), X, y)
    assert chosen(fit) == sorted(model)
    assert_allclose(fit.criterion, min(rss))


@SHAPES
def test_units_do_not_matter(shape):
    X, y = tangled(1, *shape)
    units = np.r_[1e8, np.ones(shape[1] - 1)]
    fit = ja.fit(ja.Stepwise(), X, y)
    for scale, shift in [(1e-6, 0), (1e6, 0), (1, 1e6)]:
        other = ja.fit(ja.Stepwise(), X * units, y * scale + shift)
        assert_allclose(other.coef * units / scale, fit.coef, rtol=1e-7)


@SHAPES
def test_exact_fits_and_aliased_columns_leave_the_smallest_model(shape):
    X, y = tangled(2, *shape)
    X[:, 3], X[:, 4], X[:, 5] = X[:, 0], 7, 0
    assert chosen(ja.fit(ja.Stepwise(), X, 1 + X[:, 0] - 2 * X[:, 2])) == [0, 2]
    assert chosen(ja.fit(ja.Stepwise(), X, np.full(len(y), 0.1))) == []


@SHAPES
def test_a_near_twin_is_fitted_as_accurately_as_by_qr(shape):
    X, y = tangled(3, *shape)
    X[:, 1] = X[:, 0] + 1e-6 * (y + np.random.default_rng(0).normal(size=len(y)))
    fit = ja.fit(ja.Stepwise(), X, y)
    assert {0, 1} <= set(chosen(fit))
    assert_allclose(fit.residuals, ref.candidates(X, y, fit.models)[2][:, 0], atol=1e-6)


def test_a_saturated_start_fails_and_an_empty_one_stops_short_of_saturation():
    X, y = cases()["wide0"]["X"], cases()["wide0"]["y"]
    with pytest.raises(ja.FitError, match="rank"):
        ja.fit(ja.Stepwise(), X[:3, :2], y[:3])
    with pytest.raises(ValueError, match="start='empty'"):
        ja.fit(ja.Stepwise(), X[:20], y[:20])
    fit = ja.fit(ja.Stepwise(criterion="f", start="empty", p_enter=1, p_remove=1), X, y)
    assert len(chosen(fit)) == len(y) - 2


def test_a_circle_of_moves_ends():
    def choose(terms):  # 00, 10, 11, 01, 00, ...
        return jnp.array([terms[0] == terms[1], terms[0] != terms[1]])

    assert _walk(choose, jnp.zeros(2, bool))[1]


@pytest.mark.slow
@pytest.mark.parametrize("p", [2, 9])
def test_derivatives_under_vmap_are_those_of_the_chosen_model(p):
    X, y = tangled(4, 30, p)
    X[:, 2:3] = 0
    direction = np.random.default_rng(0).normal(size=X.shape) * (np.arange(p) != 2)

    def value(t):
        fit = ja.fit(ja.Stepwise(), X + t * direction, y + t * direction[:, 0])
        return fit.coef @ np.arange(1.0, p + 1) + fit.criterion

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(value)))(
        np.array([0, 1e-6, -1e-6, np.nan])
    )
    assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, rtol=1e-6)
    assert_array_equal(np.isnan(values), [False, False, False, True])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "cp"}, "criterion"),
        ({"direction": "backward", "start": "empty"}, "start='full'"),
        ({"criterion": "f", "p_enter": 0.2}, "at most p_remove"),
        ({"p_remove": 2}, "p_remove"),
        ({"size": 7}, "from 0 to 6"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ja.fit(ja.Stepwise(**options), *tangled(0, 30, 6))
