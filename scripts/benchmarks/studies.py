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

R2 = [i / 10 for i in range(1, 10)]


def runner(dgp, estimators, **options):
    import jaxavg as ja

    def run():
        table = ja.simulate(dgp, estimators, progress=False, **options).table
        assert not table["failed"].any()
        return table["value"].to_numpy(), table["se"].to_numpy()

    return run


def command(study):
    with tempfile.TemporaryDirectory() as out:
        arguments = [sys.executable, "-m", "jaxavg", study, "--out", out]
        subprocess.run(arguments, capture_output=True, check=True)
        return np.genfromtxt(f"{out}/{study}.csv", delimiter=",", names=True, dtype=None)


@row("`jaxavg hansen`, whole command")
def hansen():
    cells = list(itertools.product([loop.five], [50, 150, 400, 1000], [0.5, 1.0, 1.5], R2))

    def agree(table, theirs):
        import jaxavg as ja

        dgps = [ja.HansenDGP(*cell[1:]) for cell in cells]
        nested = [np.tri(d.width, d.width - 1, -1, dtype=bool) for d in dgps]
        best = [d.model_risks(m, "prediction").min() for d, m in zip(dgps, nested, strict=True)]
        ours = table[table["metric"] == "prediction"]
        within_error([ours[name] * np.repeat(best, 5) for name in ("value", "se")], theirs)

    peer = partial(loop.on_every_core, loop.hansen_cell, cells, 500, 100_000)
    return Race(partial(command, "hansen"), {"the loop": peer}, agree, warm=False)


@row("`jaxavg fan-li`, whole command", study="fan-li")
@row("`jaxavg hansen-racine`, whole command", study="hansen-racine")
@row("`jaxavg selection`, whole command", study="selection")
def other_commands(study):
    return Race(partial(command, study), warm=False)


@row("Nested JMA, 9 cells, n = 1,000, 1,000 replications", kind="JMA", n=1000, reps=1000)
@row("Nested JMA, 9 cells, n = 400, 2,000 replications", kind="JMA", n=400, reps=2000)
@row("Nested JMA, 9 cells, n = 150, 5,000 replications", kind="JMA", n=150, reps=5000)
@row("Nested MMA, 9 cells, n = 1,000, 100,000 replications", kind="MMA", n=1000, reps=100_000)
@row("Nested MMA, 9 cells, n = 150, 100,000 replications", kind="MMA", n=150, reps=100_000)
def nested(kind, n, reps):
    import jaxavg as ja

    estimators = {kind: getattr(ja, kind)("nested")}
    ours = runner(ja.HansenDGP(n, 1.0, 0.5), estimators, grid={"r2": R2}, reps=reps)
    cells = [(getattr(loop, kind.lower()), n, 1.0, r2) for r2 in R2]
    peer = partial(loop.on_every_core, loop.hansen_cell, cells, 400, reps)
    return Race(ours, {"the loop": peer}, within_error)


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
