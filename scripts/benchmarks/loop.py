"""The peer: what a competent user of NumPy, quadprog and statsmodels would write.

For each cell and replication it draws rows, factors once and computes the estimators.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import quadprog
from scipy.linalg import lapack
from scipy.special import zeta

from benchmarks.harness import Timed


@cache
def _simplex(m):
    return np.column_stack([np.ones(m), np.eye(m)]), np.eye(m + 1)[0]


def simplex_weights(gram, cost):
    """The weights that minimise w' gram w + cost'w."""
    return quadprog.solve_qp(2 * gram, -cost, *_simplex(len(cost)), 1)[0]


def triangle(design, y):
    """R of the design, Q'y, and the RSS of each nested model."""
    m = design.shape[1]
    augmented = np.empty((len(y), m + 1), order="F")
    augmented[:, :m], augmented[:, m] = design, y
    r = lapack.dgeqrf(augmented, 64 * m, overwrite_a=True)[0][: m + 1]
    return r[:m, :m], r[:m, m], np.cumsum(r[:0:-1, m] ** 2)[::-1]


def mallows_weights(rss, n):
    k = np.arange(1, len(rss) + 1)
    return simplex_weights(np.minimum.outer(rss, rss), 2 * rss[-1] / (n - k[-1]) * k)


def averaged(r, z, weights):
    """The coefficients for one vector of weights on nested models, or for several."""
    return lapack.dtrtrs(r, (z * np.cumsum(weights[..., ::-1], -1)[..., ::-1]).T)[0].T


def mma(design, y):
    r, z, rss = triangle(design, y)
    return averaged(r, z, mallows_weights(rss, len(y)))


def jma(design, y):
    r, z, _ = triangle(design, y)
    q = design @ np.triu(lapack.dtrtri(r)[0])
    upper = np.tri(len(z)).T
    loo = (y[:, None] - q @ (z[:, None] * upper)) / (1 - q**2 @ upper)
    return averaged(r, z, simplex_weights(loo.T @ loo, np.zeros(len(z))))


def five(design, y):
    """AIC, Cp, smoothed AIC, smoothed BIC and MMA."""
    (n, m), (r, z, rss) = design.shape, triangle(design, y)
    k, weights = np.arange(1, m + 1), np.zeros((5, m))
    scores = n * np.log(rss) + np.outer([2, np.log(n)], k)
    weights[0, scores[0].argmin()] = weights[1, (rss + 2 * rss[-1] / (n - m) * k).argmin()] = 1
    odds = np.exp((scores.min(axis=1, keepdims=True) - scores) / 2)
    weights[2:4], weights[4] = odds / odds.sum(axis=1, keepdims=True), mallows_weights(rss, n)
    return averaged(r, z, weights)


def hansen_cell(rng, reps, estimate, n, alpha, r2):
    """(reps, 2 estimators) each one's in-sample loss, then its prediction loss."""
    m, scale = round(3 * n ** (1 / 3)), 2 * alpha * r2 / (1 - r2)
    theta, tail = (
        scale**0.5 * np.arange(1, m + 1) ** (-alpha - 0.5),
        scale * zeta(2 * alpha + 1, m + 1),
    )
    losses = []
    for _ in range(reps):
        rows = rng.standard_normal((m + 2, n)).T
        rows[:, 0] = 1
        mean = rows[:, :m] @ theta + tail**0.5 * rows[:, m]
        coef = np.atleast_2d(estimate(rows[:, :m], mean + rows[:, m + 1]))
        in_sample = np.mean((coef @ rows[:, :m].T - mean) ** 2, axis=1)
        losses.append([in_sample, np.sum((coef - theta) ** 2, axis=1) + tail])
    return np.swapaxes(losses, 1, 2).reshape(reps, -1)


def logistic_cell(rng, reps, n, beta):
    """(reps, 2) squared errors of the coefficients of nested AIC and smoothed AIC."""
    from statsmodels.api import Logit

    losses, truth = [], np.r_[0, beta]
    for _ in range(reps):
        design = np.column_stack([np.ones(n), rng.standard_normal((n, len(beta)))])
        y = rng.logistic(size=n) < design @ truth
        fits = [Logit(y, design[:, : j + 1]).fit(disp=False) for j in range(len(truth))]
        coefs = np.array([np.pad(f.params, (0, len(truth) - len(f.params))) for f in fits])
        aic = np.array([f.aic for f in fits])
        odds = np.exp((aic.min() - aic) / 2)
        losses.append(np.sum(([coefs[aic.argmin()], odds @ coefs / odds.sum()] - truth) ** 2, 1))
    return np.array(losses)


def _timed(seed, reps, cell, cells):
    rng = np.random.default_rng(seed)
    cell(rng, 1, *cells[0])
    start = time.perf_counter()
    losses = [cell(rng, reps, *arguments) for arguments in cells]
    return time.perf_counter() - start, losses


def on_every_core(cell, cells, reps, target):
    """Run `reps` replications a core, and scale the time to `target` replications.

    The answer is the means and their standard errors, each (cells, estimators).
    """
    cores = os.cpu_count()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which have a core each
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(_timed, seed, reps, cell, cells) for seed in range(cores)]
        seconds, losses = zip(*(job.result() for job in jobs), strict=True)
    losses = np.concatenate(losses, axis=1)
    answer = losses.mean(axis=1), losses.std(axis=1, ddof=1) / (reps * cores) ** 0.5
    return Timed(np.mean(seconds) * target / (reps * cores), answer)
