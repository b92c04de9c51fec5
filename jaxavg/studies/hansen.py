"""Hansen (2007): Mallows averaging against selection and smoothed weights, in 108 cells."""

from typing import Any

lazy from matplotlib.figure import Figure

import jaxavg as ja

ESTIMATORS = {
    "AIC": ja.Select("nested", criterion="aic"),
    "Mallows": ja.Select("nested", criterion="cp"),
    "S-AIC": ja.Smoothed("nested", criterion="aic"),
    "S-BIC": ja.Smoothed("nested", criterion="bic"),
    "MMA": ja.MMA("nested"),
}
R2 = [i / 10 for i in range(1, 10)]
INDEPENDENT_REPS = 100_000  # for the errors that the default has in Sobol streams


def run(reps: int = 16_384, **options: Any) -> ja.Study:
    return ja.simulate(
        ja.HansenDGP(n=150, alpha=1.0, r2=0.5),
        ESTIMATORS,
        grid={"n": [50, 150, 400, 1000], "alpha": [0.5, 1.0, 1.5], "r2": R2},
        metrics=["in_sample", "prediction"],
        relative_to="best_model",
        reps=reps,
        **options,
    )


def report(study: ja.Study) -> tuple[str, Figure]:
    return str(study), label_figure(study.plot(x="r2", row="alpha", col="n", metric="in_sample"))


def label_figure(figure: Figure) -> Figure:
    for ax in figure.axes:
        ax.axhline(1, color="0.4", linewidth=0.6, zorder=1)
        ax.set_title(ax.get_title().replace("alpha", r"$\alpha$").replace("n =", "$n$ ="), size=10)
    figure.supxlabel("$R^2$", size=11)
    figure.supylabel("In-sample risk, relative to the best model", size=11)
    return figure
