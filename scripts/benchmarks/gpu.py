"""Studies at sizes that fill a GPU. They run only when the pattern asks for them."""

import numpy as np

from benchmarks import gradients, studies
from benchmarks.harness import Race, row


@row("GPU: nested JMA, 9 cells, n = 150, 200,000 replications", kind="JMA", n=150, reps=200_000)
@row("GPU: nested MMA, 9 cells, M = 30, 10,000,000 replications", kind="MMA", n=1000, reps=10**7)
@row("GPU: nested MMA, 9 cells, M = 16, 10,000,000 replications", kind="MMA", n=150, reps=10**7)
def nested(kind, n, reps):
    return studies.nested(kind, n, reps)


@row("GPU: Hansen's five estimators, 27 cells, n = 400, 262,144 replications", reps=2**18)
def five_estimators(reps):
    import jaxavg as ja
    from jaxavg.studies.hansen import ESTIMATORS

    grid, metrics = {"alpha": [0.5, 1.0, 1.5], "r2": studies.R2}, ["in_sample", "prediction"]
    dgp = ja.HansenDGP(400, 1.0, 0.5)
    return Race(studies.runner(dgp, ESTIMATORS, grid=grid, metrics=metrics, reps=reps))


@row("GPU: risk and gradient, MMA, 20 betas, 1,000,000 replications")
def gradient():
    return gradients.gradient("MMA", 10**6)


@row("GPU: Lasso paths of the `selection` study, 10,000,000 replications", reps=10**7)
def lasso_paths(reps):
    import jaxavg as ja

    dgp = ja.LinearDGP(n=200, beta=[1, 0.8, 0.6, 0, 0, 0], sigma=4)
    lasso = ja.Lasso(np.linspace(0.2, 0.5, 61), tune="gcv", standardize=False)
    return Race(studies.runner(dgp, {"Lasso": lasso}, metrics=["correct_zeros"], reps=reps))
