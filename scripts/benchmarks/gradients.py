"""Risk with its whole gradient, beside risk alone and finite differences."""

from functools import partial

import numpy as np

from benchmarks.harness import Race, Timed, is_first_release, once, row, within_error
from benchmarks.precision import INDEPENDENT, TO_THE_ERROR


def setting(route):
    import jax

    import jaxavg as ja

    dgp = ja.LinearDGP(n=100, beta=1 / np.arange(1, 21), rho=0.3)
    return jax, ja, dgp, {"MMA": ja.MMA("nested"), "AIC": ja.Select("nested")}[route]


@row("Risk and gradient, AIC, 20 betas, 2,000,000 replications", route="AIC", reps=2 * 10**6)
@row("Risk and gradient, AIC, 20 betas, 100,000 replications", route="AIC", reps=10**5)
@row("Risk and gradient, MMA, 20 betas, 100,000 replications", route="MMA", reps=10**5)
def gradient(route, reps):
    jax, ja, dgp, estimator = setting(route)
    risk = partial(ja.risk, estimator=estimator, key=jax.random.key(0), reps=reps)
    alone, both = jax.jit(risk), jax.jit(jax.value_and_grad(risk))

    def ours():
        return float(jax.block_until_ready(both(dgp))[0])

    if reps > 10**6:  # this row is for its memory
        return Race(ours, warm=False)
    alone(dgp)  # compiled before it is timed
    return Race(ours, {"risk alone": lambda: float(alone(dgp))}, np.testing.assert_allclose)


@row(f"Gradient of AIC's risk in 20 betas, {TO_THE_ERROR}")
def gradient_to_the_error(reps=40_960):
    """The first release sets the error: the table must show it with at least our variance."""
    jax, ja, dgp, aic = setting("AIC")
    reps = INDEPENDENT if is_first_release() else reps
    slopes = jax.jit(jax.grad(partial(ja.risk, reps=reps)))
    return Race(
        lambda: np.asarray(slopes(dgp, aic, jax.random.key(0)).beta),
        errors=lambda _: ja.sensitivity(dgp, aic, reps=reps)["se"][:20],
    )


@row("`sensitivity`, AIC, 20 betas, 100,000 replications", route="AIC")
@row("`sensitivity`, MMA, 20 betas, 100,000 replications", route="MMA")
def accuracy(route, reps=10**5, step=0.01):
    """The peer's time is what central differences need to reach the same mean squared error.

    Their step is a tenth of a coefficient's standard error, and their bias is not counted.
    """
    _, ja, dgp, estimator = setting(route)

    def ours():
        table = ja.sensitivity(dgp, estimator, reps=reps)[:20]
        return table["value"].to_numpy(), table["se"].to_numpy()

    def differences():
        betas = dgp.beta + step * np.kron(np.eye(20), [[1], [-1]])
        options = {"grid": {"beta": dict(enumerate(betas))}, "keep_draws": True, "progress": False}
        run = partial(ja.simulate, dgp, {"e": estimator}, **options)
        run(reps=100)
        seconds, study = once(partial(run, reps=reps))
        losses = study.draws.to_numpy().reshape(20, 2, reps)
        slopes = (losses[:, 0] - losses[:, 1]) / (2 * step)
        by_stream = slopes[:, : reps // 64 * 64].reshape(20, -1, 64).mean(axis=1)
        value, se = slopes.mean(axis=1), by_stream.std(axis=1, ddof=1) / 64**0.5
        return Timed(seconds * np.mean(se**2) / np.mean(ours()[1] ** 2), (value, se))

    return Race(ours, {"finite differences, to the same error": differences}, within_error)
