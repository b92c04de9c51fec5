"""Fan and Li (2001), Table 1: SCAD, the Lasso and best subset beside an oracle."""

from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure

import jaxavg as ja
from jaxavg.montecarlo.summaries import summary

BETA = np.array([3, 1.5, 0, 0, 2, 0, 0, 0])
ZEROS = ["correct_zeros", "incorrect_zeros"]
INDEPENDENT_REPS = 10_000  # for the errors that the default has in Sobol streams

# Median relative prediction error in percent, correct zeros and incorrect zeros, by (n, sigma).
PUBLISHED: dict[tuple[int, float], dict[str, tuple[float, float, float]]] = {
    (40, 3.0): {
        "SCAD": (69.03, 4.31, 0.27),
        "Lasso": (63.19, 3.53, 0.07),
        "Best subset": (68.26, 4.50, 0.35),
        "Oracle": (33.31, 5, 0),
    },
    (40, 1.0): {
        "SCAD": (47.25, 4.34, 0),
        "Lasso": (63.19, 3.51, 0),
        "Best subset": (53.60, 4.54, 0),
        "Oracle": (33.31, 5, 0),
    },
    (60, 1.0): {
        "SCAD": (43.79, 4.42, 0),
        "Lasso": (65.22, 3.56, 0),
        "Best subset": (46.11, 4.73, 0),
        "Oracle": (29.82, 5, 0),
    },
}


def run(reps: int = 8192, **options: Any) -> ja.Study:
    return ja.simulate(
        ja.LinearDGP(n=40, beta=BETA, rho=0.5),
        {
            "SCAD": ja.LQA(kind="scad", a=3.7),
            "Lasso": ja.LQA(kind="l1"),
            "Best subset": ja.Select("all", criterion="bic"),
            "Oracle": ja.Select([BETA != 0]),
            "OLS": ja.OLS(),
        },
        grid={"n": [40, 60], "sigma": [1.0, 3.0]},
        metrics=["prediction", *ZEROS],
        keep_draws=True,
        reps=reps,
        **options,
    )


def report(study: ja.Study) -> tuple[str, Figure]:
    assert study.draws is not None
    means = study.table.set_index(["n", "sigma", "estimator", "metric"])[["value", "se"]]
    rows = {}
    for cell, published in PUBLISHED.items():
        errors = study.draws.loc[cell]["prediction"]
        for label, paper in published.items():
            relative = 100 * errors[label] / errors["OLS"]
            median, se, _ = summary("median", relative.to_numpy(), has_streams=True)
            ours = [f"{median:.2f} ({se:.2f})"]
            ours += ["{:.3f} ({:.3f})".format(*means.loc[*cell, label, z]) for z in ZEROS]
            rows[*cell, label] = [x for pair in zip(ours, paper, strict=True) for x in pair]
    columns = pd.MultiIndex.from_product([["median error, % of OLS", *ZEROS], ["here", "paper"]])
    table = pd.DataFrame(rows, columns).T.rename_axis(["n", "sigma", "estimator"])
    note = (
        f"Here: {study.reps:,} replications, standard errors in parentheses. The paper: 100, so\n"
        "its standard errors are about 0.1 on a count and several points on a median."
    )
    return f"{table.to_string()}\n\n{note}", study.plot(x="n", col="sigma", metric="correct_zeros")
