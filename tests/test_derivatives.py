"""Derivatives of risk: exact values, finite differences, standard errors and refusals."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import expon, norm
from numpy.testing import assert_allclose

import jaxavg as ja
from jaxavg.montecarlo import derivative_check

KEY = jax.random.key(0)
AIC, MMA = ja.Select("nested"), ja.MMA("nested")
EXAMPLE = ja.LinearDGP(n=50, beta=[0.15])


@pytest.mark.optimised
def test_the_exact_example_needs_the_score():
    """By quadrature the derivatives are 0.1235 and 0.0326. Without the score the first is 0.188."""
    options = {"reps": 2**16, "metric": "coef"}
    value, gradient = jax.value_and_grad(ja.risk)(EXAMPLE, ja.Select("all"), KEY, **options)
    table = ja.sensitivity(EXAMPLE, ja.Select("all"), **options).set_index("parameter")
    assert list(table.index) == ["beta[0]", "sigma", "rho"]
    assert_allclose(table["value"], [gradient.beta[0], gradient.sigma, 0], atol=1e-12)
    assert np.all(np.abs(table["value"] - [0.1235, 0.0326, 0]) <= 4 * table["se"])
    assert table["se"].max() * 2**8 < 0.38  # the noise of the score with a mean baseline
    assert_allclose(value, 0.02557, rtol=0.015)


def check_against_differences(path, estimators, metric, reps, step=0.04):
    """Along `path(t)`, derivatives and common-random-number differences agree within their error.

    A difference is the mean of the derivative over its step, which Simpson's rule gives to order
    step^4. The error comes from the spread over independent keys.
    """

    def risks(t, key):
        return ja.risk(path(t), estimators, key, reps=reps, metric=metric)

    both = jax.jit(lambda t, key: jax.jvp(lambda t: risks(t, key), (t,), (1.0,)))
    slopes, gaps = [], []
    for key in jax.random.split(KEY, 24):
        runs = np.array([jax.tree.leaves(both(t, key)) for t in (-step, 0.0, step)])
        values, derivatives = np.split(runs, 2, axis=1)
        slopes.append([1, 4, 1] @ derivatives / 6)
        gaps.append(slopes[-1] - (values[2] - values[0]) / (2 * step))
    slope, gap, se = np.mean(slopes, 0), np.mean(gaps, 0), np.std(gaps, 0, ddof=1) / 24**0.5
    assert np.all(np.abs(gap) <= 4.5 * se + step**4), (slope, gap, se)
    assert np.median(np.abs(slope) / (se + 1e-300)) > 5, "too noisy to show anything"


def linear_path(t, **options):
    beta = jnp.array([0.5 + t, 0.25 + t, 0])
    return ja.LinearDGP(n=25, beta=beta, sigma=1 + t, rho=0.3 + t, intercept=t, **options)


ESTIMATORS = {
    "MMA": MMA,
    "JMA": ja.JMA("nested"),
    "Averaged": ja.Averaged("nested", penalty=lambda c: 3 * c.sigma2 * c.k),
    "Smoothed": ja.Smoothed("all"),
    "Select": ja.Select("all", criterion="bic"),
    "Stepwise": ja.Stepwise(),
    "Lasso": ja.Lasso(0.15),
    "tuned Lasso": ja.Lasso([0.3, 0.1], tune="bic"),
    "LQA": ja.LQA(0.2, kind="scad", threshold=0.05),
    "own": lambda X, y: jnp.where(jnp.abs(X.T @ y) > 8, X.T @ y / 25, 0),
}


@pytest.mark.parametrize(
    ("labels", "metric"),
    [
        (["MMA", "own"], "prediction"),
        pytest.param(list(ESTIMATORS)[1:-1], "prediction", marks=pytest.mark.slow),
        pytest.param(["Lasso"], "size", marks=pytest.mark.slow),
    ],
    ids=["each route", "the others", "a count"],
)
def test_every_estimator_agrees_with_finite_differences(labels, metric):
    estimators = {label: ESTIMATORS[label] for label in labels}
    check_against_differences(linear_path, estimators, metric, 512)


@pytest.mark.slow
def test_alpha_through_the_tail():
    def path(t):
        return ja.HansenDGP(25, 0.5 + t, 0.5, m=4, heteroskedastic=True)

    check_against_differences(path, {"AIC": AIC, "OLS": ja.OLS()}, "in_sample", 2000)


@pytest.mark.slow
def test_student_errors_and_a_covariance_matrix():
    def path(t):
        cov = jnp.array([[1 + t, t], [t, 1]])
        return ja.LinearDGP(n=16, beta=[0.5, 0.2], cov=cov, df=6 + 20 * t)

    check_against_differences(path, {"AIC": AIC, "OLS": ja.OLS()}, "coef", 1000, step=0.02)


@pytest.mark.slow
def test_binary_responses():
    def path(t):
        return ja.LogisticDGP(n=60, beta=jnp.array([0.3 + t, 0.0]), rho=t)

    check_against_differences(path, {"KLMA": ja.KLMA("nested")}, "size", 250, step=0.08)


@ja.dgp
class Autoregression:
    phi: float
    n: int = 30

    def draw(self, key):
        shocks = jax.random.normal(key, (self.n + 2,))
        series = jax.lax.scan(lambda y, e: (self.phi * y + e,) * 2, 0.0, shocks.at[:2].set(0))[1]
        X, coef = jnp.stack([series[1:-1], series[:-2]], axis=1), jnp.array([self.phi, 0])
        X_new = series[:-3:-1]
        return ja.Sample(X, series[2:], X @ coef, coef, X_new=X_new, mean_new=X_new @ coef)

    def log_prob(self, sample):
        return norm.logpdf(sample.y, sample.mean).sum()


@pytest.mark.slow
def test_a_users_dgp_whose_regressors_move(monkeypatch):
    """This is sharper than the library's own check, which would only slow it down."""
    monkeypatch.setattr(derivative_check, "check", lambda _, fields, *rest: [True] * len(fields))
    check_against_differences(
        lambda t: Autoregression(0.1 + t), {"AIC": AIC}, "prediction", 4000, 0.02
    )


@pytest.mark.slow
def test_standard_errors_match_the_spread_over_seeds():
    dgp = ja.LinearDGP(n=30, beta=[0.4, 0.2])
    runs = [ja.sensitivity(dgp, MMA, reps=1000, seed=s, relative_to=AIC) for s in range(150)]
    value, se = (np.array([run[column] for run in runs]) for column in ("value", "se"))
    assert_allclose(value.std(axis=0, ddof=1), np.sqrt(np.mean(se**2, axis=0)), rtol=4 / 300**0.5)


@pytest.mark.slow
def test_sensitivity_gives_the_gradient_of_a_ratio():
    dgp = ja.LinearDGP(n=30, beta=[0.4, 0.2])
    table = ja.sensitivity(dgp, MMA, reps=1000, relative_to=AIC)
    assert list(table["parameter"]) == ["beta[0]", "beta[1]", "sigma", "rho", "penalty"]
    assert list(table["method"]) == ["score"] * 4 + ["pathwise"]

    def ratio(dgp, mma):
        risks = ja.risk(dgp, {"a": mma, "b": AIC}, KEY, reps=1000, chunk=300)
        return risks["a"] / risks["b"]

    gradient = jax.tree.leaves(jax.grad(ratio, (0, 1))(dgp, MMA))
    assert_allclose(table["value"], np.hstack(gradient), rtol=1e-9)


@pytest.mark.slow
def test_estimator_parameters_under_jit_and_vmap():
    def risk(x):
        estimators = {"lam": ja.Lasso(x[0]), "penalty": ja.MMA("nested", penalty=20 * x[1])}
        return sum(ja.risk(EXAMPLE, estimators, KEY, reps=200).values())

    points = 0.1 + 1e-7 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    value, slope = jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(risk)))(points))
    assert_allclose(slope[0], (value[1:3] - value[3:]) / 2e-7, rtol=1e-5)


@pytest.mark.slow
def test_a_smooth_risk_has_a_second_derivative():
    def risk(sigma):
        return ja.risk(dataclasses.replace(EXAMPLE, sigma=sigma), ja.OLS(), KEY, reps=100)

    assert_allclose(*jax.jit(lambda sigma: (jax.hessian(risk)(sigma), 2 * risk(sigma)))(1.0))


@ja.dgp
class Coin:
    """Its regressor is a coin toss, and it has no `log_prob`."""

    chance: float = 0.5
    slope: float = 1.0

    def draw(self, key):
        first, second = jax.random.split(key)
        x = jax.random.choice(first, 2, (40,), p=jnp.array([1 - self.chance, self.chance]))
        return ja.Sample(x, self.slope * x + jax.random.normal(second, (40,)), coef=[self.slope])


@ja.dgp
class Awkward:
    """Designs on which the plain score, or the plain path, would be wrong."""

    kind: str
    theta: float

    def draw(self, key):
        x, z = jax.random.normal(key, (2, 20))
        latent = self.theta * x**2 if self.kind == "latent" else None
        return ja.Sample(x, self.theta * x + z, self.theta * x, [self.theta], latent=latent)

    def log_prob(self, sample):
        density = expon if self.kind == "edge" else norm
        return density.logpdf(sample.y, sample.mean).sum()


@ja.dgp
class Bent(ja.LinearDGP):
    def draw(self, key):
        sample = super().draw(key)
        bend = sample.X[:, 0] ** 2
        return dataclasses.replace(sample, y=sample.y + bend, mean=sample.mean + bend)


def slope(make, estimator):
    return jax.grad(lambda x: ja.risk(make(x), estimator, KEY, reps=10, metric="in_sample"))


def example(beta, estimator, metric="coef"):
    return ja.risk(ja.LinearDGP(n=50, beta=[beta]), estimator, KEY, reps=10, metric=metric)


def coin(estimator, **fields):
    return ja.risk(Coin(**fields), estimator, KEY, reps=10, metric="coef")


REFUSED = {
    "no density": ("log_prob", jax.grad(lambda x: coin(AIC, slope=x))),
    "discrete draws": ("log_prob", jax.grad(lambda x: coin(ja.OLS(), chance=x))),
    "a count in lam": ("estimator's", jax.grad(lambda x: example(0.1, ja.Lasso(x), "size"))),
    "a closure": ("estimator's", jax.grad(lambda x: example(0.1, lambda X, y: X[0] > x))),
    "a level": (
        "estimator's",
        jax.grad(lambda x: example(0.1, ja.Stepwise(criterion="f", p_remove=x))),
    ),
    "a threshold on the truth": (
        "threshold",
        jax.grad(lambda x: example(x, ja.OLS(), lambda f, s: f.coef > s.coef)),
    ),
    "a moving latent": ("latent", slope(lambda x: Awkward("latent", x), AIC)),
    "a moving support": ("edge", slope(lambda x: Awkward("edge", x), AIC)),
    "an inherited density": ("log_prob", slope(lambda x: Bent(20, [x]), AIC)),
    "hessian": ("second", jax.hessian(lambda x: example(x, MMA))),
    "grad of jit of grad": ("second", jax.grad(jax.jit(jax.grad(lambda x: example(x, AIC))))),
    "forward twice": ("second", jax.jacfwd(jax.jacfwd(lambda x: example(x, MMA)))),
    "an infinite score": (
        "tail=True",
        jax.grad(lambda x: ja.risk(ja.HansenDGP(30, 1, x, 3, False, True), AIC, KEY, reps=10)),
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_derivative_that_cannot_be_right_raises(case):
    message, derivative = REFUSED[case]
    with pytest.raises(ja.DerivativeError, match=message):
        jax.eval_shape(derivative, 0.5)


def test_continuous_code_needs_no_density():
    halved = ja.continuous(lambda X, y: X.T @ y / jnp.sum(X**2) / 2)
    risk = jax.jit(jax.value_and_grad(lambda x: coin(halved, slope=x)))
    assert_allclose(risk(1.0)[1], (risk(1.1)[0] - risk(0.9)[0]) / 0.2)


@pytest.mark.slow
def test_a_failure_makes_the_value_and_every_derivative_nan():
    def risks(dgp):
        found = ja.risk(dgp, {"pathwise": ja.OLS(), "score": AIC}, KEY, reps=10)
        return found, found

    dgp, both = ja.LinearDGP(n=12, beta=[0.0]), jax.jit(jax.jacrev(risks, has_aux=True))
    assert np.isfinite(np.hstack(jax.tree.leaves(both(dgp)))).all()
    assert np.isnan(np.hstack(jax.tree.leaves(both(jax.tree.map(np.negative, dgp))))).all()
