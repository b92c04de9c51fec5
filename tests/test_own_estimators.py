"""Estimators written on `Data` and `Candidates`."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import own
import pandas as pd
import pytest
import reference as ref
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja

X, y = ref.random_data(0)
WEIGHT = np.r_[0, 0, np.linspace(1, 9, 58)]
ALIASED = np.column_stack([X[:, :2], X[:, 0] - X[:, 1], X[:, 3:]])
OPTIONS = {"keep": [4], "groups": list("abcada"), "sample_weight": WEIGHT}
pairs = pytest.mark.parametrize(("copy", "built_in"), own.PAIRS.values(), ids=own.PAIRS)


def look(read, X=X, y=y, **options):
    """What `read(data)` returns inside an estimator."""

    @ja.estimator
    class Reader:
        def estimate(self, data):
            return ja.Fit(jnp.zeros(data.p), jnp.zeros(()), extra=read(data))

    return ja.fit(Reader(), X, y, **options).extra


def same(fit, other):
    for name in ("coef", "intercept", "weights", "models", "inclusion", "fitted", "criterion"):
        assert_allclose(getattr(fit, name), getattr(other, name), atol=1e-9, err_msg=name)


@pairs
def test_a_copy_gives_the_built_in_fit_with_every_option(copy, built_in):
    for design in (X, ALIASED):
        same(ja.fit(copy, design, y, **OPTIONS), ja.fit(built_in, design, y, **OPTIONS))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No interval for a, b, c")
def test_a_copy_gives_the_built_in_fit_through_regress_and_regressor():
    copy, built_in = own.PAIRS["Smoothed"]
    frame = pd.DataFrame(ALIASED, columns=list("abcdef")).assign(y=y)
    ours, theirs = (ja.regress(e, "y ~ .", frame, keep=["a"]) for e in (built_in, copy))
    pd.testing.assert_frame_equal(theirs.tidy().round(8), ours.tidy().round(8))
    assert f"{type(copy).__name__}(" in theirs.summary()
    model = ja.Regressor(copy, keep=[0]).set_params(estimator__penalty=2).fit(ALIASED, y)
    assert_allclose(model.coef_, ours.coef[1:], atol=1e-9)


@pytest.mark.slow
@pytest.mark.optimised
def test_copies_give_the_built_in_study_and_derivatives():
    dgp = ja.LinearDGP(n=30, beta=[0.5, 0.2, 0.2, 0.1], rho=0.4, intercept=1.0)
    options = {"reps": 200, "keep": [3], "groups": [0, 1, 1, 2]}
    labelled = {(name, i): e for name, pair in own.PAIRS.items() for i, e in enumerate(pair)}
    table = ja.simulate(dgp, labelled, progress=False, **options).table
    assert_allclose(table[["value", "se"]][::2], table[["value", "se"]][1::2], rtol=1e-9)
    copy, built_in = (ja.sensitivity(dgp, e, **options) for e in own.PAIRS["MMA"])
    assert "penalty" in list(copy["parameter"])
    pd.testing.assert_frame_equal(copy, built_in, rtol=1e-7, atol=1e-12)


def test_data_holds_the_call_and_its_sums():
    def read(data):
        assert (data.p, data.family, data.intercept, data.sample) == (6, "gaussian", True, None)
        assert_array_equal(data.keep, np.arange(6) == 4)
        assert list(data.groups) == OPTIONS["groups"]
        names = ("n", "sigma2", "tss", "gram", "cross", "X", "y", "weight")
        return {name: getattr(data, name) for name in names}

    data, w = look(read, **OPTIONS), WEIGHT / WEIGHT[2:].mean()
    Xc, yc = X - np.average(X, 0, w), y - np.average(y, 0, w)
    expected = {"n": 58, "X": X, "y": y, "weight": w, "tss": w @ yc**2, "cross": (w * yc) @ Xc}
    expected |= {"gram": (Xc.T * w) @ Xc}
    expected |= {"sigma2": sm.WLS(y[2:], sm.add_constant(X[2:]), w[2:]).fit().scale}
    for name, value in expected.items():
        assert_allclose(data[name], value, err_msg=name)


MATRIX = np.array([[0, 1, 0, 0, 0, 0], [1, 0, 1, 1, 0, 1], [0, 1, 0, 0, 0, 0], [1, 1, 1, 1, 0, 1]])
KINDS = {
    "nested": lambda data: "nested",
    "all": lambda data: "all",
    "listed": lambda data: MATRIX,
    "computed": lambda data: MATRIX * (data.tss > 0),
}


@pytest.mark.parametrize(
    "kind",
    ["nested", "listed", *(pytest.param(k, marks=pytest.mark.slow) for k in ("all", "computed"))],
)
def test_candidates_match_a_fit_of_each_model(kind):
    def read(data):
        c = data.candidates(KINDS[kind](data))
        names = ("models", "valid", "k", "rss", "deviance", "coefs", "bread", "residuals", "loo")
        average = c.average(c.valid / c.valid.sum())
        return {name: getattr(c, name) for name in names} | {"fitted": average.fitted}

    c, w = look(read, ALIASED, **OPTIONS), WEIGHT[2:] / WEIGHT[2:].mean()
    assert c["models"][:, 4].all() and len(c["models"]) == {"nested": 4, "all": 8}.get(kind, 4)
    assert_array_equal(c["valid"], True if kind in ("nested", "all") else [1, 1, 0, 1])
    order = [0, 5, 1, 4, 6, 2, 3]  # the constant, the kept column, then group by group
    design = (np.column_stack([np.ones(60), ALIASED])[2:] * np.sqrt(w)[:, None])[:, order]
    models = np.column_stack([np.ones(len(c["k"]), bool), c["models"]])[:, order]
    coefs, k, e = ref.candidates(design, np.sqrt(w) * y[2:], models, intercept=False)
    coefs = coefs[:, 1:][:, np.argsort(order)]
    assert_array_equal(c["k"], k)
    assert_allclose(c["coefs"], coefs[:, 1:], atol=1e-10)
    assert_allclose(c["residuals"], np.pad(e, ((2, 0), (0, 0))), atol=1e-10)
    assert_allclose(c["loo"][2:], ref.loo_loop(design, np.sqrt(w) * y[2:], models, False))
    assert_allclose(c["rss"], np.sum(e**2, axis=0))
    assert_allclose(c["deviance"], 58 * np.log(c["rss"] / 58))
    mean = coefs[np.asarray(c["valid"])].mean(axis=0)
    assert_allclose(c["fitted"], mean[0] + ALIASED @ mean[1:])
    Xc = ALIASED[2:] - np.average(ALIASED[2:], 0, w)
    for bread, coef in zip(np.asarray(c["bread"]), coefs[:, 1:], strict=True):
        block = np.ix_(coef != 0, coef != 0)
        expected = np.zeros((6, 6))
        expected[block] = np.linalg.inv(((Xc.T * w) @ Xc)[block])
        assert_allclose(bread, expected, atol=1e-12)


@pytest.mark.slow
def test_binomial_candidates_are_their_own_and_pass_off_no_least_squares():
    won = 1.0 * (y > np.median(y))

    def read(data):
        c = data.candidates("nested")
        for owner, name in [(c, "rss"), (c, "loo"), (c, "sigma2"), (data, "sigma2")]:
            with pytest.raises(ValueError, match=f"`{name}` belongs to least squares.*deviance"):
                getattr(owner, name)
        return {name: getattr(c, name) for name in ("deviance", "coefs", "bread", "residuals")}

    c = look(read, y=won, family="binomial")
    logit = sm.Logit(won, sm.add_constant(X[:, :3])).fit(disp=False, tol=1e-13)
    assert_allclose(c["deviance"][3], -2 * logit.llf)
    assert_allclose(c["coefs"][3], np.r_[logit.params[1:], 0, 0, 0])
    assert_allclose(c["bread"][3], np.pad(logit.cov_params()[1:, 1:], (0, 3)), atol=1e-10)
    assert_allclose(c["residuals"][:, 3], logit.resid_response, atol=1e-10)


@ja.estimator
class Bagged:
    inner: object
    bags: int = 3

    def estimate(self, data):
        counts = jax.random.poisson(data.key, 1.0, (self.bags, len(data.y)))
        fits = jax.vmap(lambda count: data.fit(self.inner, weight=count))(counts)
        return ja.Fit(fits.coef.mean(axis=0), fits.intercept.mean(), extra={"counts": counts})


@pytest.mark.slow
def test_bagging_follows_the_seed_and_multiplies_the_weights():
    inner = ja.MMA("nested")
    fit, again, other = (ja.fit(Bagged(inner), X, y, seed=s, **OPTIONS) for s in (0, 0, 1))
    assert_array_equal(fit.coef, again.coef)
    assert not np.allclose(fit.coef, other.coef)
    bags = [
        ja.fit(inner, X, y, **OPTIONS | {"sample_weight": WEIGHT * count})
        for count in np.asarray(fit.extra["counts"])
    ]
    assert_allclose(fit.fitted, np.mean([bag.fitted for bag in bags], axis=0))


@pytest.mark.slow
def test_bagging_in_a_study_does_not_depend_on_the_chunk():
    dgp, bagged = ja.LinearDGP(n=30, beta=[0.5, 0.2]), {"bagged": Bagged(ja.OLS())}
    one, other = (ja.simulate(dgp, bagged, reps=40, chunk=c, progress=False) for c in (7, 40))
    pd.testing.assert_frame_equal(one.table, other.table, rtol=1e-11)


def test_replacing_a_fits_coefficients_does_not_keep_their_intercept():
    @ja.estimator
    class Halved:
        level: float | None = None

        def estimate(self, data):
            fit = data.fit(ja.OLS())
            fit = replace(fit, coef=fit.coef / 2)
            return fit if self.level is None else replace(fit, intercept=self.level)

    assert_allclose(ja.fit(Halved(), X, y).residuals.mean(), 0, atol=1e-12)
    assert ja.fit(Halved(3), X, y).intercept == 3


def returning(result, **options):
    @ja.estimator
    class Own:
        def estimate(self, data):
            return result(data)

    return lambda: ja.fit(Own(), np.tile(X, 3), 1.0 * (y > 1), **options)


class Undecorated(ja.OLS):
    pass


BAD = {
    "needs a method estimate": lambda: ja.estimator(type("Empty", (), {})),
    "Put @jaxavg.estimator above": lambda: ja.fit(Undecorated(), X, y),
    "returned a NoneType": returning(lambda data: None),
    r"returned shape \(19,\)": returning(lambda data: jnp.zeros(19)),
    "one weight for each row": returning(lambda data: ja.Fit(data.cross, weights=data.cross)),
    "there are 19 candidates": returning(lambda data: data.candidates("nested").average([1])),
    "limit of 12 free terms": returning(lambda data: data.candidates("all")),
    "but not coefs": returning(lambda data: data.candidates("all", limit=18).coefs),
    r"models has shape \(18,\)": returning(lambda data: data.candidates(data.cross > 0)),
    r"weight has shape \(3,\)": returning(lambda data: data.fit(ja.OLS(), weight=[1, 2, 3])),
    "must return its intercept": returning(lambda data: data.cross, family="binomial"),
    "returned an intercept": returning(lambda data: ja.Fit(data.cross, 1.0), intercept=False),
    "returned NaN": returning(lambda data: ja.Fit(data.cross, jnp.nan)),
    "seed must be": returning(lambda data: data.cross, seed=-1),
}


@pytest.mark.parametrize("message", BAD)
def test_a_mistake_is_named(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
