"""Lasso paths beside scikit-learn and glmnet, on one grid and at the peers' default accuracy."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import Race, Timed, row, rscript

GLMNET = """
suppressMessages(library(glmnet))
v <- readBin("{file}", "double", {n} * ({p} + 1) + 100)
X <- matrix(v[1:({n} * {p})], {n}); y <- v[{n} * {p} + 1:{n}]; lam <- tail(v, 100)
run <- function() {call}
fit <- run(); runs <- 0; start <- Sys.time()
repeat {{
    run(); runs <- runs + 1
    seconds <- as.numeric(Sys.time() - start, units = "secs")
    if (seconds > 0.5) break
}}
writeBin(as.vector({answer}), "{file}.out")
cat(jsonlite::toJSON(seconds / runs, digits = NA, auto_unbox = TRUE))
"""


def data(n: int, p: int, rho: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Columns with correlation rho^|i - j|, of which ten matter."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] = rho * X[j - 1] + np.sqrt(1 - rho**2) * X[j]
    X = np.ascontiguousarray(X.T)
    return X, X[:, rng.choice(p, 10, replace=False)] @ rng.normal(size=10) + rng.normal(size=n)


def default_grid(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    top = np.max(np.abs((y - y.mean()) @ X) / X.std(axis=0)) / len(y)
    return top * np.geomspace(1, 1e-2 if X.shape[1] >= len(y) else 1e-4, 100)


def glmnet(X: np.ndarray, y: np.ndarray, lams: np.ndarray, call: str, answer: str) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data")
        np.concatenate([X.ravel("F"), y, lams]).tofile(file)
        code = GLMNET.format(file=file, n=len(y), p=X.shape[1], call=call, answer=answer)
        return Timed(rscript(code), np.fromfile(f"{file}.out"))


@row("lasso path, 500 x 5,000", n=500, p=5000)
@row("lasso path, 900 x 1,800", n=900, p=1800)
@row("lasso path, 100,000 x 100", n=100_000, p=100)
@row("lasso path, 5,000 x 1,000", n=5000, p=1000)
@row("lasso path, 3,000 x 400", n=3000, p=400)
@row("lasso path, 1,000 x 100", n=1000, p=100)
def path(n: int, p: int, rho: float = 0.5) -> Race:
    from sklearn.linear_model import lasso_path

    import jaxavg as ja

    warnings.simplefilter("ignore")
    X, y = data(n, p, rho)
    lams, sd = default_grid(X, y), X.std(axis=0)

    def sklearn() -> np.ndarray:
        Z = (X - X.mean(axis=0)) / X.std(axis=0)
        return lasso_path(Z, y - y.mean(), alphas=lams)[1].T / sd

    def objective(coef: np.ndarray) -> np.ndarray:
        coef = coef.reshape(len(lams), p)
        return np.var(y - coef @ X.T, axis=1) / 2 + lams * (np.abs(coef) @ sd)

    def agree(ours: np.ndarray, theirs: np.ndarray) -> None:
        # The peers stop early, so their objective is slightly higher, and never lower.
        gap = (objective(theirs) - objective(ours)) / np.var(y)
        assert gap.min() > -1e-12 and gap.max() < 1e-4, (gap.min(), gap.max())

    peers = {
        "scikit-learn": sklearn,
        "glmnet": lambda: glmnet(X, y, lams, "glmnet(X, y, lambda = lam)", "as.matrix(fit$beta)"),
    }
    return Race(lambda: np.asarray(ja.fit(ja.Lasso(tune="bic"), X, y).path.coef), peers, agree)


@row(
    "logistic lasso with 10-fold cross-validation, 2,000 x 100", new=True, n=2000, p=100, logit=True
)
@row("lasso with 10-fold cross-validation, 1,000 x 100", n=1000, p=100)
def cross_validated(n: int, p: int, logit: bool = False) -> Race:
    import jaxavg as ja

    (X, y), family = data(n, p), "binomial" if logit else "gaussian"
    if logit:
        y = 1.0 * (y + np.random.default_rng(1).logistic(size=n) > 0)
    call = f'cv.glmnet(X, y, family = "{family}", lambda = lam, foldid = 0:{n - 1} %% 10 + 1)'
    estimator = ja.Lasso(folds=np.arange(n) % 10)
    return Race(
        lambda: np.asarray(ja.fit(estimator, X, y, family=family).path.score),
        {"glmnet": lambda: glmnet(X, y, default_grid(X, y), call, "fit$cvm")},
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=2e-3),
    )
