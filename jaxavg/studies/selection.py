"""How often six selection rules find the three zeros among six coefficients, under heavy noise."""

from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

import jaxavg as ja

INDEPENDENT_REPS = 100_000  # for the errors that the default has in Sobol streams


def run(reps: int = 16_384, **options: Any) -> ja.Study:
    lam = np.linspace(0.2, 0.5, 61)
    return ja.simulate(
        ja.LinearDGP(n=200, beta=np.array([1, 0.8, 0.6, 0, 0, 0]), sigma=4.0),
        {
            "AIC": ja.Select("all", criterion="aic"),
            "BIC": ja.Select("all", criterion="bic"),
            "Stepwise": ja.Stepwise(),
            "LQA-nonnegative": ja.LQA(lam, threshold=0.1, nonnegative=True, standardize=False),
            "LQA": ja.LQA(lam, threshold=0.1, standardize=False),
            "Lasso": ja.Lasso(lam, tune="gcv", standardize=False),
        },
        metrics=["correct_zeros", "incorrect_zeros"],
        reps=reps,
        **options,
    )


def report(study: ja.Study) -> tuple[str, Figure]:
    figure = study.plot()
    figure.axes[0].set_xlabel("True zeros found, of 3 (more is better)")
    figure.axes[1].set_xlabel("True effects missed, of 3 (fewer is better)")
    return str(study), figure
