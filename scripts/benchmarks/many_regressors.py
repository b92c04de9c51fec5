"""The growth regressions of Fernandez, Ley and Steel, from R's BMS package, and a backtest."""

import numpy as np

from benchmarks.harness import Race, Timed, row, rscript, within_error
from benchmarks.subsets import data

GROWTH = "data(datafls, package = 'BMS'); "
RUNS = 8  # of BMS, whose spread gives its error


def growth():
    table = np.array(rscript(GROWTH + "cat(jsonlite::toJSON(as.matrix(datafls), digits = NA))"))
    return table[:, 1:], table[:, 0]


@row("Sampled subsets: inclusion of 41 growth regressors, to equal error", new=True)
def sampled():
    import jaxavg as ja

    (X, y), errors = growth(), []

    def ours():
        fit = ja.fit(ja.Bayes("sampled", g="bric"), X, y)
        errors.append(np.asarray(fit.inclusion_se))
        return fit.inclusion, fit.inclusion_se

    def bms():
        """Its time, scaled to the root-mean-square error that jaxavg reached."""
        (seconds,), runs = rscript(f"""{GROWTH}
            run <- function() coef(BMS::bms(datafls, burn = 5000, iter = 2e5, g = "BRIC",
              nmodel = 0, mprior = "uniform", user.int = FALSE), order.by.pip = FALSE)[, "PIP"]
            seconds <- system.time(runs <- t(replicate({RUNS}, run())))[["elapsed"]]
            cat(jsonlite::toJSON(list(seconds, runs), digits = NA))""")
        se = np.std(runs, axis=0, ddof=1) / RUNS**0.5
        scale = np.mean(se**2) / np.mean(errors[0] ** 2)
        return Timed(seconds * scale, (np.mean(runs, axis=0), se))

    return Race(ours, {"BMS": bms}, within_error, warm=False)


@row("Best subset: 41 growth regressors, by BIC", new=True)
def best_subset():
    import jaxavg as ja

    X, y = growth()

    def leaps():
        (seconds,), columns = rscript(f"""{GROWTH}
            seconds <- system.time(s <- summary(leaps::regsubsets(y ~ ., datafls, nvmax = 41)))
            columns <- unname(which(s$which[which.min(s$bic), -1])) - 1
            cat(jsonlite::toJSON(list(seconds[["elapsed"]], columns)))""")
        return Timed(seconds, columns)

    def ours():
        return np.flatnonzero(ja.fit(ja.Select("all", criterion="bic"), X, y).coef)

    return Race(ours, {"leaps": leaps}, np.testing.assert_array_equal, warm=False)


@row("Size limit: sampled subsets, 500 x 200", new=True, kind="Bayes", models="sampled", p=200)
@row("Size limit: best subset of pure noise, 100 x 50", new=True, kind="Select", models="all", p=50)
def limit(kind, models, p):
    import jaxavg as ja

    X, y = data(p, 500) if models == "sampled" else data(p, 100, signal=0)
    return Race(lambda: ja.fit(getattr(ja, kind)(models), X, y), warm=False)


@row("backtest: JMA on 15 columns, 500 origins", new=True)
def backtest():
    import pandas as pd

    import jaxavg as ja

    X, y = data(15, 700)
    frame, jma = pd.DataFrame(X).add_prefix("x").assign(y=y), ja.JMA("nested")

    def ours():
        return ja.backtest({"JMA": jma}, "y ~ .", frame, first=200).forecasts["JMA"]

    def loop():
        fits = ((t, ja.regress(jma, "y ~ .", frame[:t])) for t in range(200, 700))
        return pd.concat(fit.predict(frame[t : t + 1]) for t, fit in fits)

    return Race(ours, {"a loop over regress": loop}, np.testing.assert_allclose)
