"""Users' estimators, metrics and DGPs in `simulate`, `risk` and `sensitivity`."""

import dataclasses
import random
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.typing import ArrayLike
from numpy.testing import assert_allclose
from scipy import stats

import jaxavg as ja
from jaxavg.montecarlo import derivative
from jaxavg.montecarlo.chunks import footprint
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.metrics import as_metric
from jaxavg.montecarlo.replication import outcome, trace_replication

KEY = jax.random.key(0)
LINEAR = ja.LinearDGP(n=20, beta=[0.8, 0.3, 0], rho=0.4, intercept=1.0)
OLS = {"OLS": ja.OLS()}


@ja.estimator
class Akaike:
    """`Smoothed("nested")`, as a user would write it."""

    price: float = 2.0

    @ja.continuous
    def estimate(self, data):
        c = data.candidates("nested")
        return c.average(jax.nn.softmax(-(c.deviance + self.price * c.k) / 2, where=c.valid))


@ja.estimator
class Pretest:
    def estimate(self, data):
        coef = jnp.linalg.solve(data.gram, data.cross)
        return jnp.where(coef**2 * jnp.diag(data.gram) > 2 * data.sigma2, coef, 0)


@ja.continuous
def distance(fit, sample):
    return jnp.sum((fit.coef - sample.coef) ** 2) + (fit.intercept - sample.intercept) ** 2


def miss(fit, sample):
    return jnp.abs(fit.coef - sample.coef).max()


OPTIONS = {"reps": 200, "keep": [2], "groups": ["a", "a", "b"]}


@pytest.mark.optimised
def test_a_users_copy_gives_the_built_in_study():
    pair = {"ours": ja.Smoothed("nested"), "theirs": Akaike()}
    study = ja.simulate(LINEAR, pair, metrics=["coef", distance], keep_draws=True, **OPTIONS)
    assert_allclose(study.draws, np.tile(study.draws[[("coef", "ours")]], 4), rtol=1e-9)
    sample = study.replay(3)
    fit = ja.fit(pair["ours"], sample.X, sample.y, keep=[2], groups=OPTIONS["groups"])
    assert len(fit.weights) == 2
    assert_allclose(study.draws.iloc[3, 0], distance(*jax.device_get((fit, sample))))


@pytest.mark.parametrize(
    ("function", "estimator", "metric"),
    [(outcome, Pretest(), miss), (derivative.terms, Akaike(), distance)],
)
def test_rows_that_nothing_reads_are_not_in_the_program(function, estimator, metric):
    def size(n, metric):
        dgp = dataclasses.replace(LINEAR, n=n)
        experiment = Experiment.of(dgp, [estimator], [as_metric(metric)], (), None)
        return footprint(trace_replication(function, experiment, KEY))

    assert size(10**6, metric) == size(100, metric)
    assert size(10**6, lambda fit, sample: fit.residuals.max()) > 10**6


def test_the_shared_scrambles_do_not_shrink_a_chunk():
    def size(sampling):
        experiment = Experiment.of(LINEAR, [ja.OLS()], [as_metric("coef")], (), None, sampling)
        return footprint(trace_replication(outcome, experiment, KEY))

    assert size("auto") == size("random")


@pytest.mark.slow
def test_a_gradient_on_more_rows_than_memory_holds():
    dgp = dataclasses.replace(LINEAR, n=2 * 10**9, beta=[0, 0, 0])
    table = ja.sensitivity(dgp, Pretest(), metric=miss, reps=100)
    assert np.isfinite(table["value"]).all()
    assert set(table["method"]) == {"score"}


def test_rows_agree_with_everything_else():
    @ja.estimator
    class Both:
        def estimate(self, data):
            X, y = data.X - data.X.mean(0), data.y - data.y.mean()
            c = data.candidates("nested")
            gaps = [X.T @ X - data.gram, y @ X - data.cross, (c.residuals**2).sum(0) - c.rss]
            gaps += [data.X - data.sample.X, data.y - data.sample.y]
            gap = sum(jnp.abs(gap).max() for gap in gaps)
            return dataclasses.replace(data.fit(ja.OLS()), extra={"gap": gap})

    metrics = {
        "gap": lambda fit, sample: fit.extra["gap"] + abs(len(sample.y) - 20),
        "ours": "in_sample",
        "theirs": lambda fit, sample: jnp.mean((fit.fitted - sample.mean) ** 2),
    }
    draws = ja.simulate(LINEAR, {"": Both()}, metrics=metrics, reps=50, keep_draws=True).draws
    assert draws["gap"].max().item() < 1e-10
    assert_allclose(draws["ours"], draws["theirs"])


@pytest.mark.slow
def test_each_replication_has_a_key_of_its_own_for_all_estimators():
    @ja.estimator
    class Noise:
        def estimate(self, data):
            return jax.random.normal(data.key, (data.p,))

    @ja.estimator
    class Bagged:
        def estimate(self, data):
            weights = jax.random.exponential(data.key, (3, len(data.y)))
            return jax.vmap(lambda w: data.fit(ja.OLS(), weight=w).coef)(weights).mean(0)

    metrics = {"first": lambda fit, _: fit.coef[0], "error": lambda _, s: (s.y - s.mean).mean()}
    estimators = {"a": Noise(), "b": Noise(), "bagged": Bagged()}
    study = ja.simulate(LINEAR, estimators, metrics=metrics, reps=2000, keep_draws=True)
    draws = study.draws
    assert_allclose(draws["first", "a"], draws["first", "b"])
    assert stats.kstest(draws["first", "a"], "norm").pvalue > 1e-3
    assert abs(draws["first", "a"].corr(draws["error", "a"])) < 4 / 2000**0.5
    bagged = ja.risk(LINEAR, Bagged(), KEY, reps=2000, metric=metrics["first"], chunk=7)
    assert_allclose(bagged, study.pivot()["bagged"].item())


@ja.dgp
class Local:
    n: int
    delta: float
    r2: float = 0.5

    def build(self):
        return ja.HansenDGP(self.n, alpha=1 + self.delta / self.n**0.5, r2=self.r2, m=4)


def test_build_gives_the_built_in_study():
    pair = {"AIC": ja.Select("nested")}
    options = {"reps": 100, "relative_to": "best_model"}
    ours = ja.simulate(ja.HansenDGP(25, 1, 0.5, 4), pair, grid={"alpha": [1, 1.4]}, **options)
    theirs = ja.simulate(Local(25, 0), pair, grid={"delta": [0, 2]}, **options)
    assert_allclose(theirs.table[["value", "se"]], ours.table[["value", "se"]])
    assert_allclose(theirs.replay(5, delta=2).y, ours.replay(5, alpha=1.4).y)
    with pytest.raises(ValueError, match="alpha must be positive"):
        ja.simulate(Local(25, 0), pair, grid={"delta": [0, -9]}, reps=100)


@pytest.mark.slow
def test_build_gives_the_built_in_derivatives_in_its_own_fields():
    ours = ja.sensitivity(ja.HansenDGP(25, 1.4, 0.5, 4), ja.Select("nested"), reps=100)
    theirs = ja.sensitivity(Local(25, 2), ja.Select("nested"), reps=100)
    assert list(theirs["parameter"]) == ["delta", "r2"]
    assert_allclose(theirs[["value", "se"]], ours[["value", "se"]].mul([1 / 5, 1], axis=0))


def test_what_build_would_ignore_is_refused():
    with pytest.raises(ValueError, match="'log_prob' would be ignored"):
        ja.dgp(type("Mixed", (Local,), {"log_prob": lambda self, sample: 0.0}))
    with pytest.raises(ValueError, match="build must return a DGP"):
        ja.dgp(type("Empty", (), {"build": lambda self: None}))().draw(KEY)


SETTINGS = SimpleNamespace(spread=1.0, columns=slice(0, 1), powers=[1])


@ja.dgp
class Reading:
    slope: float = 1.0

    def draw(self, key):
        x, e = jax.random.normal(key, (2, 10))
        return ja.Sample(x, self.slope * x + SETTINGS.spread * e, coef=[self.slope])


@ja.continuous
def reading_estimator(X, y):
    return X[SETTINGS.columns].T @ y[SETTINGS.columns] / 10


@ja.continuous
def reading_metric(fit, sample):
    return sum(abs(fit.coef - sample.coef) ** power for power in SETTINGS.powers)


def by_hand(reps):
    normals = jax.vmap(lambda key: jax.random.normal(key, (2, 10)))(jax.random.split(KEY, reps))
    x, e = np.asarray(normals)[..., SETTINGS.columns].swapaxes(0, 1)
    y = x + SETTINGS.spread * e
    errors = (x * y).sum(1) / 10 - 1
    return np.mean(sum(abs(errors) ** power for power in SETTINGS.powers))


@pytest.mark.slow
def test_changed_settings_are_seen(monkeypatch):
    def simulate():
        return ja.simulate(Reading(), {"": reading_estimator}, metrics=[reading_metric], reps=9)

    def risk():
        return ja.risk(Reading(), reading_estimator, KEY, metric=reading_metric, reps=9)

    assert_allclose([simulate().table["value"].item(), risk()], by_hand(9))
    for name, value in {"spread": 3.0, "columns": slice(2, 9), "powers": [1, 2]}.items():
        monkeypatch.setattr(SETTINGS, name, value)
        assert_allclose(risk(), by_hand(9))
    study = simulate()
    assert_allclose(study.table["value"], by_hand(9))
    monkeypatch.setattr(SETTINGS, "spread", 1.0)
    with pytest.raises(ValueError, match="has changed since the study ran"):
        study.replay(0)


@pytest.mark.slow
def test_sensitivity_sees_an_array_changed_in_place():
    scale = np.ones(1)
    metric = ja.continuous(lambda fit, sample: (fit.coef[:1] * scale).sum())
    before = ja.sensitivity(LINEAR, ja.OLS(), metric=metric, reps=9)["value"]
    scale[0] = 3
    assert_allclose(
        [before[0], ja.sensitivity(LINEAR, ja.OLS(), metric=metric, reps=9).value[0]], [1, 3]
    )


@pytest.mark.parametrize(
    "verb",
    ["risk", *(pytest.param(v, marks=pytest.mark.slow) for v in ("simulate", "sensitivity"))],
)
def test_refusals_raise_in_every_verb(verb):
    def run(dgp, estimator, metric="coef", **options):
        if verb == "simulate":
            return ja.simulate(dgp, {"own": estimator}, metrics=[metric], reps=9, **options)
        key = [KEY] * (verb == "risk")
        return getattr(ja, verb)(dgp, estimator, *key, metric=metric, reps=9, **options)

    with pytest.raises(ValueError, match=r"jax\.random"):
        run(LINEAR, ja.OLS(), lambda fit, sample: fit.coef[0] + random.random())
    with pytest.raises(ValueError, match="shrinks a kept column"):
        run(LINEAR, ja.continuous(lambda X, y: X.T @ y / 40), keep=[0])
    with pytest.raises(ValueError, match=r"by the constant 2\.5"):
        run(Level(2.5, gives="coef"), ja.OLS())


@ja.dgp
class Level:
    level: float
    gives: str = "mean"

    def draw(self, key):
        x, e = jax.random.normal(key, (2, 20))
        coef = [2.0] if self.gives == "coef" else None
        return ja.Sample(x, self.level + 2 * x + e, self.level + 2 * x, coef)


def test_a_sample_without_coef_gets_an_intercept():
    table = ja.simulate(Level(-7), OLS, metrics="in_sample", reps=2000).table
    assert abs(table["value"] - 2 / 20).item() < 4 * table["se"].item()


def test_a_hidden_intercept_is_found_in_any_cell_and_gives_nan_under_jit():
    with pytest.raises(ValueError, match="by the constant -1"):
        ja.simulate(Level(0, "coef"), OLS, grid={"level": [0, -1]}, metrics="coef", reps=9)
    risks = jax.vmap(lambda a: ja.risk(Level(a, "coef"), ja.OLS(), KEY, reps=9, metric="coef"))
    assert np.isnan(risks(jnp.array([0.0, 1.0]))).tolist() == [False, True]


def test_an_omitted_dummy_that_is_often_constant_is_no_intercept():
    @ja.dgp
    class Omitted:
        def draw(self, key):
            x, e, z = jax.random.normal(key, (3, 6))
            return ja.Sample(x, x + (z > -1.5) + e, x + (z > -1.5), [1.0])

    assert ja.simulate(Omitted(), OLS, metrics="coef", reps=200).table["failed"].item() == 0


type Spread = float | None


def annotated(annotation):
    def build(self):
        return ja.LinearDGP(n=10, beta=[1], sigma=self.s)

    return ja.dgp(type("Noisy", (), {"__annotations__": {"s": annotation}, "build": build}))


@pytest.mark.parametrize("annotation", [Spread, int | float, ArrayLike, "Array", Any], ids=str)
def test_a_whole_number_is_a_parameter_however_it_is_annotated(annotation):
    (leaf,) = jax.tree.leaves(annotated(annotation)(4))
    assert (leaf, np.asarray(leaf).dtype) == (4, float)


@pytest.mark.slow
def test_a_whole_number_has_a_derivative_and_a_grid():
    Noisy = annotated(Spread)
    risk, gradient = jax.value_and_grad(ja.risk)(Noisy(4), ja.OLS(), KEY, reps=9)
    assert_allclose(gradient.s, risk / 2)
    table = ja.sensitivity(Noisy(4), ja.OLS(), reps=9)
    assert_allclose(table.set_index("parameter").loc["s", "value"], gradient.s)
    study = ja.simulate(Noisy(1), OLS, grid={"s": [2, 4]}, reps=9)
    assert_allclose(study.table["value"], [risk / 4, risk])
