"""The numerical check of derivatives on users' DGPs, and differences as the way round it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from jax.scipy.stats import bernoulli, logistic, norm
from numpy.testing import assert_allclose

import jaxavg as ja
from jaxavg.montecarlo import derivative_check

KEY, AIC = random.key(0), ja.Select("nested")


def line(x, slope, error):
    return ja.Sample(x, slope * x + error, slope * x, [slope])


@ja.dgp
class Winner:
    """The loudest of three noises is heard. The jump hides in an equality."""

    bias: float = 0.5
    slope: float = 1.0

    def draw(self, key):
        x, e, *z = random.normal(key, (5, 12))
        loudness = jnp.stack([z[0] + self.bias, *z[1:]])
        return line(x, self.slope, e * (1 + 2 * (loudness[0] == loudness.max(axis=0))))


@ja.dgp
class Shifted:
    """The density leaves out x, whose mean moves."""

    centre: float = 1.0

    def draw(self, key):
        x, e = random.normal(key, (2, 12))
        return line(x + self.centre, 0.3, e)

    def log_prob(self, sample):
        return norm.logpdf(sample.y, sample.mean).sum()


@ja.dgp
class Bounded:
    """The errors' range moves, and the density is silent on that."""

    edge: float = 1.0

    def draw(self, key):
        u = random.uniform(key, (2, 12), minval=-1)
        return line(2 * u[0], 0.2, self.edge * u[1])

    def log_prob(self, sample):
        return -12 * jnp.log(self.edge)


@ja.dgp
class Curved:
    """x moves, the mean is not linear in it, and there is no `truth`."""

    spread: float = 1.0

    def draw(self, key):
        x, e = random.normal(key, (2, 12))
        mean = jnp.sin(self.spread * x)
        return ja.Sample(self.spread * x, mean + e, mean, [0.5])

    def log_prob(self, sample):
        x = norm.logpdf(sample.X, 0, self.spread).sum()
        return x + norm.logpdf(sample.y, sample.mean).sum()


@pytest.mark.parametrize(
    ("dgp", "estimator", "name"),
    [
        (Winner(), ja.OLS(), "bias"),
        pytest.param(Shifted(), AIC, "centre", marks=pytest.mark.slow),
        pytest.param(Bounded(), AIC, "edge", marks=pytest.mark.slow),
        pytest.param(Curved(), AIC, "spread", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_derivative_is_refused_by_name(dgp, estimator, name):
    with pytest.raises(ja.DerivativeError, match=f"derivative in {name} is NaN or disagrees"):
        ja.sensitivity(dgp, estimator, reps=20_000, metric="coef")


def winner(dgp):
    return ja.risk(dgp, ja.OLS(), KEY, reps=20_000, metric="coef")


@pytest.mark.slow
@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd])
def test_on_concrete_values_it_raises(transform):
    with pytest.raises(ja.DerivativeError, match="derivative in bias is"):
        transform(winner)(Winner())


@pytest.mark.slow
def test_under_jit_only_the_wrong_derivative_is_nan():
    value, gradient = jax.jit(jax.value_and_grad(winner))(Winner())
    assert np.isnan([value, gradient.bias, gradient.slope]).tolist() == [False, True, False]


@pytest.mark.slow
def test_a_value_that_the_dgp_closes_over_is_checked_under_vmap():
    def risk(bias):
        return winner(ja.dgp(type("Closure", (), {"draw": lambda _, k: Winner(bias).draw(k)}))())

    assert np.isnan(jax.vmap(jax.grad(risk))(jnp.array([0.0, 0.5]))).all()


def test_only_derivatives_on_a_users_draws_pay(monkeypatch):
    @ja.dgp
    class Built:
        slope: float

        def build(self):
            return ja.LinearDGP(n=12, beta=[self.slope])

    monkeypatch.setattr(derivative_check, "_passes", None)
    jax.eval_shape(winner, Winner())
    for dgp in (ja.LinearDGP(n=12, beta=[1]), Built(1)):
        jax.eval_shape(jax.grad(winner), dgp)
    with pytest.raises(TypeError):
        jax.eval_shape(jax.grad(winner), Winner())


@ja.dgp
class Noisy:
    slope: float = 0.3
    sigma: float = 1.0

    def draw(self, key):
        x, e = random.normal(key, (2, 15))
        return line(x, self.slope, self.sigma * e)

    def log_prob(self, sample):
        return norm.logpdf(sample.y, sample.mean, self.sigma).sum()


@ja.dgp
class Treated:
    """Discrete, with a chance that lies within a step of its bound."""

    chance: float = 0.97

    def draw(self, key):
        first, second = random.split(key)
        x = 1.0 + 2 * random.bernoulli(first, self.chance, (15,))
        return line(x, 0.2, random.normal(second, (15,)))

    def log_prob(self, sample):
        return bernoulli.logpmf(1 * (sample.X > 2), self.chance).sum()


@ja.dgp
class Persistent:
    phi: float = 0.9

    def draw(self, key):
        shocks = random.logistic(key, (16,))
        series = jax.lax.scan(lambda y, e: (self.phi * y + e,) * 2, 0.0, shocks)[1]
        return line(series[:-1], self.phi, shocks[1:])

    def log_prob(self, sample):
        return logistic.logpdf(sample.y - sample.mean).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "dgp",
    [Noisy(0.003, 0.01), Noisy(0.0, 1.0), Noisy(300, 1000)],
    ids=["bends within a step", "a true zero", "large"],
)
def test_a_right_derivative_passes_at_any_scale(dgp):
    """The count is that of a t test, which depends on slope / sigma alone."""
    table = ja.sensitivity(dgp, AIC, reps=20_000, metric="incorrect_zeros")
    value, se = table[["value", "se"]].to_numpy().T * [dgp.slope, dgp.sigma]
    assert abs(value.sum()) <= 4 * se.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dgp", "estimator", "metric"),
    [
        (Treated(), AIC, "in_sample"),
        (Persistent(), AIC, "coef"),
    ],
    ids=["binary", "series"],
)
def test_no_alarm_in_200_seeds(dgp, estimator, metric):
    gradient = jax.jit(
        jax.grad(lambda d, key: ja.risk(d, estimator, key, reps=1000, metric=metric))
    )
    values = [jax.tree.leaves(gradient(dgp, random.key(seed))) for seed in range(200)]
    assert np.isfinite(values).all()


@pytest.mark.slow
def test_steps_go_round_a_refusal_and_match_a_grid():
    table = ja.sensitivity(Winner(), ja.OLS(), reps=500, metric="coef", steps={"bias": 0.25})
    assert table["method"].tolist() == ["difference", "pathwise"]
    options = {"grid": {"bias": [0.25, 0.75]}, "metrics": "coef", "keep_draws": True}
    draws = ja.simulate(Winner(), {"": ja.OLS()}, reps=500, **options).draws
    differences = (draws.loc[0.75] - draws.loc[0.25]).squeeze() / 0.5
    assert_allclose(table.loc[0, ["value", "se"]].tolist(), [differences.mean(), differences.sem()])


def test_a_refusal_names_the_parameters_that_need_a_step():
    with pytest.raises(ja.DerivativeError, match=r"log_prob.* need a step: \['slope'\]"):
        ja.sensitivity(Winner(), AIC, reps=9, metric="coef", steps={"bias": 0.1})


@ja.estimator
class Threshold:
    sigma: float

    def estimate(self, data):
        coef = data.fit(ja.OLS()).coef
        return jnp.where(abs(coef) > self.sigma, coef, 0)


@pytest.mark.slow
def test_steps_reach_an_estimators_threshold_and_single_entries_of_a_ratio():
    dgp, steps = ja.LinearDGP(n=15, beta=[0.4, 0.1]), {"Threshold.sigma": 0.05, "beta[1]": 0.02}
    options = {"reps": 300, "relative_to": ja.OLS()}
    table = ja.sensitivity(dgp, Threshold(0.3), steps=steps, **options).set_index("parameter")
    assert table["method"].to_dict() == {
        "beta[0]": "score",
        "beta[1]": "difference",
        "sigma": "score",
        "rho": "score",
        "Threshold.sigma": "difference",
    }
    plain = ja.sensitivity(dgp, Threshold(0.3), **options).set_index("parameter")
    assert_allclose(table["value"].iloc[[0, 2, 3]], plain["value"].iloc[[0, 2, 3]])

    def ratio(second=0.1, threshold=0.3):
        pair = {"a": Threshold(threshold), "b": ja.OLS()}
        risks = ja.risk(ja.LinearDGP(n=15, beta=[0.4, second]), pair, KEY, reps=300)
        return risks["a"] / risks["b"]

    expected = (ratio(0.12) - ratio(0.08)) / 0.04, (ratio(0.1, 0.35) - ratio(0.1, 0.25)) / 0.1
    assert_allclose(table["value"].iloc[[1, 4]], expected)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"n": 1}, "steps names 'n'"),
        ({"beta[2]": 0.1}, r"steps names 'beta\[2\]'"),
        ({"sigma": 0}, "must be a positive number"),
        ({"beta": [0.1] * 3}, "one for each entry"),
        (0.1, "must be a dict"),
    ],
)
def test_bad_steps_are_named(steps, message):
    with pytest.raises(ValueError, match=message):
        ja.sensitivity(ja.LinearDGP(n=15, beta=[0.4, 0.1]), ja.OLS(), reps=9, steps=steps)


@ja.estimator
class Oracle:
    least: float | None = None

    def estimate(self, data):
        truth = data.sample.coef
        is_large = truth != 0 if self.least is None else abs(truth) > self.least
        return data.fit(ja.OLS()).coef * is_large


@pytest.mark.slow
def test_an_oracle_may_read_the_true_zeros_but_not_a_threshold_on_the_truth():
    """With the zero known, the risk is that of one coefficient, sigma^2 / (n - p - 1)."""
    dgp = ja.LinearDGP(n=15, beta=[0.4, 0])
    table = ja.sensitivity(dgp, Oracle(), reps=20_000, metric="coef")[:3]
    assert np.all(abs(table["value"] - [0, 0, 2 / 12]) <= 4 * table["se"])
    with pytest.raises(ja.DerivativeError, match=r"truth that the estimator reads.*\['beta'\]"):
        ja.sensitivity(dgp, Oracle(0.2), reps=9, metric="coef")
