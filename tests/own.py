"""Copies of two built-in estimators, written with public names only."""

import jax.numpy as jnp

import jaxavg as ja


@ja.estimator
class Smoothed:
    penalty: float = 2.0

    @ja.continuous
    def estimate(self, data):
        c = data.candidates("nested")
        scores = jnp.where(c.valid, c.deviance + self.penalty * c.k, jnp.inf)
        odds = jnp.exp((scores.min() - scores) / 2)
        return c.average(odds / odds.sum(), criterion=scores.min())


@ja.estimator
class MMA:
    penalty: float = 2.0

    @ja.continuous
    def estimate(self, data):
        c = data.candidates("nested")
        products = jnp.minimum(c.rss[:, None], c.rss)  # of nested models' residuals
        cost = self.penalty * data.sigma2 * c.k
        w = ja.simplex_qp(2 * products, cost, allowed=c.valid)
        return c.average(w, criterion=(w @ products @ w + cost @ w) / data.n)


PAIRS = {
    "Smoothed": (Smoothed(), ja.Smoothed("nested", penalty=2.0)),
    "MMA": (MMA(), ja.MMA("nested")),
}
