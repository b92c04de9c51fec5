"""Monte Carlo studies, through the command line and `simulate`."""

import itertools
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks import loop
from benchmarks.harness import Race, Timed, row, rscript, within_error
from benchmarks.precision import INDEPENDENT, TO_THE_ERROR, as_precise, to_the_error

R2 = [i / 10 for i in range(1, 10)]
METRICS = ["in_sample", "prediction"]


def runner(dgp, estimators, reps, **options):
    import jaxavg as ja

    def run(reps=reps):
        table = ja.simulate(dgp, estimators, reps=reps, progress=False, **options).table
        assert not table["failed"].any()
        return table["value"].to_numpy(), table["se"].to_numpy()

    return run


def command(study, *options, home=None):
    """The table. Compiled programs are kept under `home`, which is by default empty."""
    with tempfile.TemporaryDirectory() as out:
        arguments = [sys.executable, "-m", "jaxavg", study, "--out", out, *options]
        env = os.environ | {"XDG_CACHE_HOME": home.name if home else out}
        subprocess.run(arguments, cwd=out, env=env, capture_output=True, check=True)
        return np.genfromtxt(f"{out}/{study}.csv", delimiter=",", names=True, dtype=None)


@row(f"`jaxavg hansen` {TO_THE_ERROR}, second process", new=True, cached=True)
@row(f"`jaxavg hansen` {TO_THE_ERROR}, empty cache", cached=False)
def hansen(cached, each=200):
    cells = list(itertools.product([loop.five], [50, 150, 400, 1000], [0.5, 1.0, 1.5], R2))
    home = tempfile.TemporaryDirectory() if cached else None
    if cached:
        command("hansen", home=home)

    def agree(table, theirs):
        import jaxavg as ja

        best = [
            [dgp.model_risks(np.tri(dgp.width, dgp.width - 1, -1, bool), m).min() for m in METRICS]
            for dgp in (ja.HansenDGP(*cell[1:]) for cell in cells)
        ]
        ours = [table[name] * np.tile(best, 5).ravel() for name in ("value", "se")]
        as_precise(ours, theirs, each * os.cpu_count())

    peer = partial(loop.on_every_core, loop.hansen_cell, cells, each, INDEPENDENT)
    return Race(partial(command, "hansen", home=home), {"the loop": peer}, agree, warm=False)


@row("Variance over Hansen's 108 cells and five estimators, 16,384 replications")
def variance():
    ours = partial(command, "hansen", "--reps", "16384")
    return Race(ours, warm=False, errors=lambda table: table["se"])


@row("`jaxavg fan-li`, whole command", study="fan-li")
@row("`jaxavg hansen-racine`, whole command", study="hansen-racine")
@row("`jaxavg selection`, whole command", study="selection")
def other_commands(study):
    return Race(partial(command, study), warm=False)


@row("Nested JMA, 9 cells, n = 1,000, 1,000 replications", kind="JMA", n=1000, reps=1000)
@row("Nested MMA, 9 cells, n = 1,000, 100,000 replications", kind="MMA", n=1000, reps=100_000)
@row("Nested MMA, 9 cells, n = 150, 100,000 replications", kind="MMA", n=150, reps=100_000)
def nested(kind, n, reps):
    ours, cells = nested_study(kind, n, reps)
    peer = partial(loop.on_every_core, loop.hansen_cell, cells, 400, reps)
    return Race(ours, {"the loop": peer}, within_error)


@row(f"Nested JMA, 9 cells, n = 400, {TO_THE_ERROR}", n=400)
@row(f"Nested JMA, 9 cells, n = 150, {TO_THE_ERROR}", n=150)
def jackknife(n, reps=16_384, each=1000):
    run, cells = nested_study("JMA", n, reps)
    peer = partial(loop.on_every_core, loop.hansen_cell, cells, each, INDEPENDENT)
    agree = partial(as_precise, draws=each * os.cpu_count())
    return Race(to_the_error(run, reps, timed=4000), {"the loop": peer}, agree)


def nested_study(kind, n, reps):
    """jaxavg's runner, and the loop's cells."""
    import jaxavg as ja

    estimators = {kind: getattr(ja, kind)("nested")}
    run = runner(ja.HansenDGP(n, 1.0, 0.5), estimators, reps, grid={"r2": R2}, metrics=METRICS)
    return run, [(getattr(loop, kind.lower()), n, 1.0, r2) for r2 in R2]


@row("Nested MMA, M = 16, n = 1,500, 100,000 replications", n=1500, reps=10**5)
@row("Nested MMA, M = 16, n = 150, 1,000,000 replications", n=150, reps=10**6)
@row("Nested MMA, M = 16, n = 150, 100,000 replications", n=150, reps=10**5)
def scaling(n, reps):
    import jaxavg as ja

    dgp = ja.HansenDGP(n, 1.0, 0.5, m=16)
    return Race(runner(dgp, {"MMA": ja.MMA("nested")}, grid={"r2": R2}, reps=reps))


SELECTION_IN_R = """
suppressMessages({library(glmnet); library(leaps)})
set.seed(%d); n <- 200; beta <- c(1, .8, .6, 0, 0, 0); lam <- seq(.5, .2, length.out = 61)
one <- function(i) {
  X <- matrix(rnorm(n * 6), n); y <- drop(X %%*%% beta) + 4 * rnorm(n)
  path <- glmnet(X, y, lambda = lam, standardize = FALSE, intercept = FALSE)
  gcv <- deviance(path) / (1 - path$df / n)^2
  subsets <- summary(regsubsets(X, y, intercept = FALSE))
  which <- rbind(FALSE, subsets$which); fit <- n * log(c(sum(y^2), subsets$rss))
  walked <- names(coef(step(lm(y ~ 0 + ., data.frame(X, y)), trace = 0)))
  chosen <- rbind(path$beta[, which.min(gcv)] != 0, which[which.min(fit + 2 * 0:6), ],
                  which[which.min(fit + log(n) * 0:6), ], paste0("X", 1:6) %%in%% walked)
  rowSums(!chosen[, 4:6])
}
invisible(one(0)); seconds <- system.time(zeros <- sapply(1:%d, one))[["elapsed"]]
cat(jsonlite::toJSON(list(seconds, zeros)))
"""


@row("`selection` study: Lasso, AIC, BIC and stepwise, 50,000 replications", reps=50_000)
def selection(reps):
    import jaxavg as ja

    def in_r(each=500):
        with ThreadPoolExecutor() as pool:
            scripts = (SELECTION_IN_R % (seed, each) for seed in range(os.cpu_count()))
            seconds, zeros = zip(*pool.map(rscript, scripts), strict=True)
        zeros = np.hstack(zeros)
        count = zeros.shape[1]
        return Timed(np.mean(seconds) * reps / count, (zeros.mean(1), zeros.std(1) / count**0.5))

    estimators = {
        "Lasso": ja.Lasso(np.linspace(0.2, 0.5, 61), tune="gcv", standardize=False),
        "AIC": ja.Select("all"),
        "BIC": ja.Select("all", criterion="bic"),
        "Stepwise": ja.Stepwise(),
    }
    dgp = ja.LinearDGP(n=200, beta=[1, 0.8, 0.6, 0, 0, 0], sigma=4)
    ours = runner(dgp, estimators, metrics=["correct_zeros"], reps=reps)
    return Race(ours, {"R with glmnet, leaps and `step`": in_r}, within_error)


@row("Nested logistic study, n = 500, p = 12, 1,000 replications", n=500, p=12, reps=1000)
@row("Nested logistic study, n = 200, p = 8, 5,000 replications", n=200, p=8, reps=5000)
def logistic(n, p, reps):
    import jaxavg as ja

    beta = 1 / np.arange(1, p + 1)
    estimators = {"AIC": ja.Select("nested"), "S-AIC": ja.Smoothed("nested")}
    ours = runner(ja.LogisticDGP(n, beta, intercept=0.0), estimators, metrics=["coef"], reps=reps)
    peer = partial(loop.on_every_core, loop.logistic_cell, [(n, beta)], 200, reps)
    return Race(ours, {"statsmodels loop": peer}, within_error)
