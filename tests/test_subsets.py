"""All subsets against brute force and leaps, both where every model is listed and in blocks."""

from functools import cache
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from compiles import count_compiles
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from selection_cases import answers, cases, tangled

import jaxavg as ja
from jaxavg.candidates import givens_tree, models, streamed, subsets, weights
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.solvers.column_generation import Columns, generate

ESTIMATORS = {
    "aic": ja.Select("all"),
    "cv": ja.Select("all", criterion="cv"),
    "size": ja.Select("all", size=3),
    "smoothed": ja.Smoothed("all", criterion="aicc"),
    "mma": ja.MMA("all"),
    "robust": ja.MMA("all", robust=True),
    "jma": ja.JMA("all"),
}
N, P = 20, 5
SPEC = Spec.build(P)
ROUTES = pytest.mark.parametrize(
    "route", ["listed", pytest.param("blocked", marks=pytest.mark.slow)]
)


def fit_by(route, estimator, spec, X, y, weight=None):
    """The "blocked" route is the one for large problems, with its sizes turned down."""
    problem = Problem.from_rows(spec, X, y, weight)
    if route == "listed":
        return ja.Data(problem).fit(estimator)
    with (
        patch.object(models, "LISTED_TERMS", 1),
        patch.object(weights, "_TABLE", 0),
        patch.object(subsets, "_BLOCK", 100),
        patch.object(givens_tree, "_FEW", 0),
        patch.multiple(streamed, _LEVELS=1, _ROOTS=1),
        patch.object(subsets, "_levels", lambda terms: min(terms, 2)),
    ):
        return ja.Data(problem).fit(estimator)


@cache
def compiled(route, spec=SPEC, names=None):
    names = names or [name for name in ESTIMATORS if (route, name) != ("blocked", "robust")]
    return jax.jit(lambda *data: {n: fit_by(route, ESTIMATORS[n], spec, *data) for n in names})


def closes_the_gap(fit, every, residuals, cost):
    place = {tuple(model): i for i, model in enumerate(every.tolist())}
    index = [place[tuple(model)] for model in fit.models.tolist()]
    w = np.bincount(index, fit.weights, len(every))
    assert w.min() >= 0
    assert_allclose(w.sum(), 1)
    assert ref.gap(residuals, cost, w) < 1e-8
    assert_allclose(fit.criterion * len(residuals), np.sum((residuals @ w) ** 2) + np.sum(cost * w))
    return w


def check(fits, X, y, every):
    """Compare with a separate fit of every model."""
    n, sizes = len(y), every.sum(axis=1)
    coefs, k, e = ref.candidates(X, y, every)
    rss = np.sum(e**2, axis=0)
    basis, scales, _ = np.linalg.svd((X - X.mean(axis=0)) * every[:, None], full_matrices=False)
    h = 1 / n + np.einsum("mij,mj->im", basis**2, np.arange(scales.shape[1]) < k[:, None] - 1)
    loo = e / (1 - h) if h.max() < 1 - 1e-9 else ref.loo_loop(X, y, every)
    price = 2 / (n - k[-1]) * e[:, -1] ** 2
    selections = {
        "aic": ref.information("aic", rss, k, n),
        "cv": np.sum(loo**2, axis=0),
        "size": np.where(sizes == 3, rss, np.inf),
    }
    programs = {"mma": (e, price.sum() * k), "robust": (e, n * price @ h), "jma": (loo, 0)}
    for name, fit in fits.items():
        if name in selections:
            scores = selections[name]
            tied = np.flatnonzero(scores < scores.min() + 1e-11 * n)
            w = np.arange(len(k)) == min(tied, key=lambda m: (sizes[m], list(~every[m])))
            assert_allclose(fit.criterion, scores.min(), err_msg=name)
        elif name in programs:
            w = closes_the_gap(fit, every, *programs[name])
            twins = np.abs(programs[name][0][:, w > 0, None] - programs[name][0][:, None]).max(0)
            assert_array_equal(np.argmax(twins < 1e-12, axis=1), np.flatnonzero(w))
        else:
            scores = ref.information("aicc", rss, k, n)
            w = np.exp((scores.min() - scores) / 2)
            w /= w.sum()
            assert_allclose(np.sort(fit.weights)[-8:], np.sort(w)[-8:], atol=1e-8)
            assert_allclose(fit.weights @ fit.models, w @ every, atol=1e-8)
        assert_allclose(fit.inclusion, w @ every, atol=1e-8, err_msg=name)
        assert_allclose(np.r_[fit.intercept, fit.coef], w @ coefs, 1e-6, 1e-8, err_msg=name)
        assert_array_equal(np.asarray(fit.coef)[w @ every == 0], 0)


@ROUTES
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_matches_brute_force_in_any_column_order(route, seed):
    X, y = tangled(seed, N, P)
    fits = compiled(route)(X, y)
    check(fits, X, y, ref.all_subsets(P))
    for name, fit in compiled(route)(X[:, ::-1], y).items():
        assert_allclose(fit.coef[::-1], fits[name].coef, atol=1e-8)
        if route == "listed":
            assert_array_equal(fit.models, ref.all_subsets(P))


def awkward(kind):
    X, y = ref.random_data(0, N, P)
    if kind == "duplicate, constant and zero":
        X[:, 1], X[:, 2], X[:, 4] = 3, X[:, 0], 0
    elif kind == "every dummy":
        X[:, 1:4] = np.arange(N)[:, None] % 3 == np.arange(3)
        y += X[:, 1:4] @ [0, 2, 5]
    elif kind == "near twin":
        X[:, 1] = X[:, 0] + 1e-6 * np.cos(np.arange(N))
        y += np.cos(np.arange(N))
    elif kind == "raw polynomial":
        X = np.linspace(1, 40, N)[:, None] ** np.array([1, 2, 4, 5, 6])
    elif kind == "leverage 1":
        X[:, 1], X[:, 3] = np.arange(N) == 3, X[:, 2] + (np.arange(N) == 7)
        y[[3, 7]] += 6
    return X, y


@ROUTES
@pytest.mark.parametrize(
    "kind",
    ["duplicate, constant and zero", "every dummy", "near twin", "raw polynomial", "leverage 1"],
)
def test_awkward_columns(route, kind):
    X, y = awkward(kind)
    check(compiled(route)(X, y), X, y, ref.all_subsets(P))


@ROUTES
def test_units_do_not_matter(route):
    X, y = ref.random_data(1, N, P)
    units, fits = np.array([1, 1e8, 1, 1, 1]), compiled(route)(X, y)
    for scale, shift in [(1e-6, 0), (1e6, 0), (1, 1e6)]:
        for name, fit in compiled(route)(X * units, y * scale + shift).items():
            assert_allclose(fit.inclusion, fits[name].inclusion, atol=1e-7)
            assert_allclose(fit.coef * units / scale, fits[name].coef, atol=1e-7)


@ROUTES
def test_the_smallest_exact_model_wins_and_nan_fails(route):
    X, y = ref.random_data(2, N, P)
    for coef, of_size_3 in [([0, 0, 2, 0, -1], [1, 0, 1, 0, 1]), ([0] * 5, [1, 1, 1, 0, 0])]:
        for name, fit in compiled(route)(X, 0.1 + X @ coef).items():
            assert_allclose(fit.coef, coef, atol=1e-10)
            expected = of_size_3 if name == "size" else np.array(coef) != 0
            assert_allclose(fit.inclusion, expected, atol=1e-10, err_msg=name)
    X[0, 0] = np.nan
    assert not any(fit.ok for fit in compiled(route)(X, y).values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "names"), [("listed", ("jma",)), ("blocked", ("cv", "size", "smoothed"))]
)
def test_groups_keep_and_weights(route, names):
    X, y = ref.random_data(3, N, 7)
    X[:, 3:6] = np.arange(N)[:, None] % 3 == np.arange(3)
    spec = Spec.build(7, keep=[2], groups=list("abcddda"))
    every = np.insert(ref.all_subsets(3), 2, True, axis=1)[:, [0, 1, 2, 3, 3, 3, 0]]
    rows = np.r_[0:N, 0:3]  # three more, of weight 0
    weight = (np.arange(N + 3) < N) * 1.0
    fits = compiled(route, spec, names)(X[rows], y[rows], weight)
    check(fits, X, y, every)


@pytest.mark.slow
def test_oversized_models_get_no_weight():
    X, y = ref.random_data(4, 5, P)
    every = ref.all_subsets(P)
    _, k, e = ref.candidates(X, y, every)
    fits = compiled("blocked", SPEC, ("aic", "smoothed"))(X, y)
    aic = np.where(k < 5, ref.information("aic", np.sum(e**2, axis=0) + 1e-300, k, 5), np.inf)
    assert_array_equal(fits["aic"].inclusion, every[aic.argmin()])
    smoothed = fits["smoothed"]
    assert_allclose(smoothed.weights[smoothed.models.sum(axis=1) <= 1].sum(), 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "leverage 1", "exact"])
def test_cv_on_fewer_rows_than_columns(kind):
    X, y = ref.random_data(4, 6, 8)
    if kind == "leverage 1":
        X[:, 2] = np.arange(6) == 1
    elif kind == "exact":
        y = 1 + X[:, 3] - X[:, 6]
    every = ref.all_subsets(8)
    every = every[ref.candidates(X, y, every)[1] < 6]
    press = np.sum(ref.loo_loop(X, y, every) ** 2, axis=0)
    fit = compiled("blocked", Spec.build(8), ("cv",))(X, y)["cv"]
    assert_allclose(fit.criterion, press.min(), atol=1e-20)
    assert_array_equal(fit.inclusion, every[np.argmax(press <= press.min() * (1 + 1e-9) + 1e-20)])


@pytest.mark.parametrize("name", ["wage1", "large0", "large1", "large2", "large3"])
def test_best_subset_matches_leaps(name):
    X, y, leaps = cases()[name]["X"], cases()[name]["y"], answers()[name]["leaps"]
    rss, k = np.array(leaps["rss"]), np.arange(2, 31)
    for options, scores in [
        ({"criterion": "cp"}, rss + 2 * rss[-1] / (526 - 30) * k),
        ({"size": 8}, np.where(k == 9, rss, np.inf)),
    ]:
        fit = ja.fit(ja.Select("all", **options), X, y)
        assert np.flatnonzero(fit.coef).tolist() == leaps["columns"][scores.argmin()]
        assert_allclose(fit.criterion, scores.min())


@cache
def thirteen():
    """Data with too many subsets to list, and all their residuals, leverages and ranks."""
    X, y = ref.random_data(5, 40, 13)
    every = ref.all_subsets(13)
    e, h = np.zeros((2, 40, len(every)))
    for i, model in enumerate(every):
        q = np.linalg.qr(np.column_stack([np.ones(40), X[:, model]]))[0]
        e[:, i], h[:, i] = y - q @ (y @ q), np.sum(q**2, axis=1)
    return X, y, every, e, h, every.sum(axis=1) + 1


@pytest.mark.slow
def test_thirteen_terms_match_brute_force():
    X, y, every, e, h, k = thirteen()
    rss = np.sum(e**2, axis=0)
    w = closes_the_gap(ja.fit(ja.JMA("all"), X, y), every, e / (1 - h), 0)
    assert np.sum(w > 0) > 3
    odds = np.exp(-ref.information("aic", rss, k, 40) / 2)
    smoothed = ja.fit(ja.Smoothed("all"), X, y)
    assert_allclose(smoothed.inclusion, odds @ every / odds.sum())
    assert_allclose(smoothed.residuals, e @ odds / odds.sum())
    assert_array_equal(smoothed.models, every[np.argsort(-odds)[: len(smoothed.models)]])


@pytest.mark.slow
def test_a_matrix_of_thousands_of_models_closes_the_gap():
    X, y, every, e, _, k = thirteen()
    some = np.r_[1:8192:3, 1]  # with a repeat
    fit = ja.fit(ja.MMA(every[some], sigma2=1.0), X, y)
    assert ref.gap(e[:, some], 2 * k[some], fit.weights) < 1e-10
    assert_allclose(fit.residuals, e[:, some] @ fit.weights, atol=1e-10)


def test_too_many_models_with_weight_overflow():
    E = jnp.eye(30)
    columns = Columns(lambda u: u @ E, lambda index: E[:, index])
    status = generate(columns, jnp.zeros(30), jnp.ones(30, bool), 16, False).status
    assert status == ja.Status.OVERFLOW


def relative(c):
    return jnp.where(c.k < 5, 2 * c.k * (c.rss + jnp.min(c.rss)) / (2 * c.n), np.inf)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "derivative"),
    [
        (ESTIMATORS["jma"], jax.grad),
        (ESTIMATORS["aic"], jax.jacfwd),
        (ja.Averaged("all", penalty=relative), jax.grad),
    ],
    ids=["jma", "select", "averaged"],
)
def test_derivatives_under_vmap_match_finite_differences(estimator, derivative):
    X, y = ref.random_data(6, N, 2)
    direction = np.random.default_rng(0).normal(size=(N, 2))

    def value(t):
        moved = (X + t * direction)[:, [0, 1, 0]]  # with an aliased column
        fit = fit_by("blocked", estimator, Spec.build(3), moved, y + t * direction[:, 1] ** 2)
        total = (fit.coef + fit.inclusion) @ np.arange(1.0, 4) + fit.criterion
        return total, total

    slopes, values = jax.jit(jax.vmap(derivative(value, has_aux=True)))(np.array([0, 1e-6, -1e-6]))
    assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("aic", 50), ("cv", 30), ("smoothed", 30), ("mma", 22), ("robust", 22), ("jma", 16)],
)
def test_past_the_limit_the_refusal_is_immediate(name, limit):
    for p in (limit + 1, 60):
        with (
            count_compiles() as compiles,
            pytest.raises(ValueError, match=f"limit of {limit} free terms.* or use"),
        ):
            ja.fit(ESTIMATORS[name], *ref.random_data(0, 100, p))
        assert not compiles


def test_groups_too_wide_for_memory_are_refused():
    with pytest.raises(ValueError, match="widest groups first"):
        ja.fit(ja.MMA("all"), *ref.random_data(0, 100, 70), groups=np.minimum(np.arange(70), 21))
