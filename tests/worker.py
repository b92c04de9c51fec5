"""Small studies, which the stored checkpoints hold and other processes run.

Usage: python worker.py OUT REPS [--checkpoint DIR] [--port P --process I]
"""

import argparse
import warnings

import jax
import jax.numpy as jnp

import jaxavg as ja


def run(reps, **options):
    defaults = {
        "dgp": ja.HansenDGP(n=30, alpha=1.0, r2=0.5, m=4),
        "estimators": {"MMA": ja.MMA("nested"), "AIC": ja.Select("nested")},
        "grid": {"r2": [0.2, 0.7]},
        "chunk": 7,
        "progress": False,
    }
    return ja.simulate(reps=reps, **defaults | options)


@ja.dgp
class Laplace:
    scale: float
    n: int = 12

    def draw(self, key):
        Z, coef = jax.random.laplace(key, (self.n, 3)), jnp.array([1.0, 0.2])
        return ja.Sample(Z[:, :2], Z[:, :2] @ coef + self.scale * Z[:, 2], coef=coef)


def run_own(reps, share=0.04, cap=1e6, **options):
    """With the user's DGP, estimator and metric. No replication comes near the cap."""

    def largest(fit, sample):
        return jnp.max(abs(fit.coef - sample.coef)).clip(max=cap)

    estimators = {"own": lambda X, y: share * X.T @ y, 2: ja.Select([[1, 0], [1, 1]])}
    defaults = {"dgp": Laplace(1.0), "estimators": estimators, "metrics": ["coef", largest]}
    return run(reps, **defaults | {"grid": {"scale": [1, 2]}} | options)


def run_fragile(reps, reverse=False, **options):
    """In Sobol streams, with simulated candidates and an estimator that fails now and then."""

    def fragile(X, y):
        return jnp.where(y[0] > 2, jnp.nan, X.T @ y / 40)

    estimators = [("fragile", fragile), ("AIC", ja.Select("nested"))]
    defaults = {
        "estimators": dict(estimators[:: -1 if reverse else 1]),
        "metrics": ["prediction", "coef"],
        "relative_to": "best_model",
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'fragile' failed")
        return run(reps, **defaults | options)


def run_mixed(reps, **options):
    """A cell in Sobol streams and one of independent draws. The metric fails now and then."""

    def fragile(fit, sample):
        return jnp.where(fit.coef[0] > 1, jnp.nan, fit.coef[0])

    design = {"dgp": ja.LinearDGP(n=9, beta=[0.5]), "grid": {"df": [None, 5.0]}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'OLS' failed")
        return run(reps, estimators={"OLS": ja.OLS()}, metrics=[fragile], **design, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out")
    parser.add_argument("reps", type=int)
    parser.add_argument("--checkpoint")
    parser.add_argument("--port")
    parser.add_argument("--process", type=int)
    args = parser.parse_args()
    if args.port:
        jax.distributed.initialize(
            f"127.0.0.1:{args.port}",
            num_processes=2,
            process_id=args.process,
            coordinator_bind_address=f"127.0.0.1:{args.port}",
            cluster_detection_method="deactivate",
        )
    study = run_mixed(args.reps, checkpoint=args.checkpoint)
    study.table.to_csv(args.out, index=False)
