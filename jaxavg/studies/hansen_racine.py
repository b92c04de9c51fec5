"""Hansen and Racine (2012): jackknife and robust averaging under heteroskedastic errors."""

from typing import Any

lazy from matplotlib.figure import Figure

import jaxavg as ja
from jaxavg.studies.hansen import ESTIMATORS, R2, label_figure

INDEPENDENT_REPS = 10_000  # heteroskedastic rows are always drawn independently


def run(reps: int = INDEPENDENT_REPS, **options: Any) -> ja.Study:
    return ja.simulate(
        ja.HansenDGP(n=50, alpha=0.5, r2=0.5, heteroskedastic=True),
        {
            **ESTIMATORS,
            "JMA": ja.JMA("nested"),
            "Robust MMA": ja.MMA("nested", robust=True),
            "CV": ja.Select("nested", criterion="cv"),
        },
        grid={"n": [25, 50, 75, 100], "r2": R2},
        metrics=["in_sample", "prediction"],
        relative_to="best_model",
        reps=reps,
        **options,
    )


def report(study: ja.Study) -> tuple[str, Figure]:
    return str(study), label_figure(study.plot(x="r2", col="n", metric="in_sample"))
