"""Coverage of the naive interval after nested AIC, and the memory of a long vector metric."""

import os
from functools import cache, partial

import numpy as np
from scipy.linalg import lapack
from scipy.special import stdtrit

from benchmarks import loop
from benchmarks.harness import Race, row
from benchmarks.precision import INDEPENDENT, TO_THE_ERROR, as_precise

N, P, RHO = 100, 8, 0.5
BETAS = np.outer(np.linspace(0, 1, 100), 1 / np.arange(1, P + 1))


@cache
def constants():
    root = np.linalg.cholesky(RHO ** abs(np.subtract.outer(range(P), range(P)))).T
    return root, stdtrit(N - np.arange(P + 1), 0.975)


def coverage_cell(rng, reps, beta):
    """(reps, P) whether each interval covers. A column that is left out has the interval [0, 0]."""
    (root, critical), penalty = constants(), 2 * np.arange(P + 1)
    covered = np.tile(beta == 0, (reps, 1))
    for own in covered:
        X = rng.standard_normal((N, P)) @ root
        y = X @ beta + rng.standard_normal(N)
        r, z, rss = loop.triangle(X, y)
        rss = np.append(y @ y, rss)
        if k := np.argmin(N * np.log(rss) + penalty):
            inverse = np.triu(lapack.dtrtri(r[:k, :k])[0])
            se = np.sqrt(rss[k] / (N - k) * (inverse**2).sum(axis=1))
            own[:k] = abs(inverse @ z[:k] - beta[:k]) <= critical[k] * se
    return covered


@row(f"Coverage after nested AIC, 100 cells of 8 columns, {TO_THE_ERROR}", new=True, reps=36_864)
def coverage(reps, each=400):
    import jaxavg as ja

    def ours():
        estimators = {"AIC": ja.Intervals(ja.Select("nested"), kind="naive")}
        options = {"grid": {"beta": dict(enumerate(BETAS))}, "metrics": "coverage", "reps": reps}
        table = ja.simulate(
            ja.LinearDGP(N, BETAS[0], rho=RHO), estimators, progress=False, **options
        ).table
        return table["value"].to_numpy(), table["se"].to_numpy()

    peer = partial(
        loop.on_every_core, coverage_cell, [(beta,) for beta in BETAS], each, INDEPENDENT
    )

    def agree(ours, theirs):
        """The loop may never see a rare event, so its errors come from our proportions."""
        draws = each * os.cpu_count()
        as_precise(ours, (theirs[0], np.sqrt(ours[0] * (1 - ours[0]) / draws)), draws)

    return Race(ours, {"the loop": peer}, agree, warm=False)


@row("A metric of 200 entries, five estimators, 100 cells, 2,000 replications", new=True, reps=2000)
def many_entries(reps):
    import jaxavg as ja

    new_rows = np.random.default_rng(0).normal(size=(200, P))
    estimators = {
        "OLS": ja.OLS(),
        "AIC": ja.Select("nested"),
        "BIC": ja.Select("nested", criterion="bic"),
        "S-AIC": ja.Smoothed("nested"),
        "MMA": ja.MMA("nested"),
    }

    def pointwise(fit, sample):
        return (new_rows @ (fit.coef - sample.coef)) ** 2

    def ours():
        options = {"grid": {"beta": dict(enumerate(BETAS))}, "metrics": pointwise, "reps": reps}
        return ja.simulate(ja.LinearDGP(N, BETAS[0]), estimators, progress=False, **options).table

    return Race(ours, warm=False)
