"""A search for a worst case, beside trying random points."""

import numpy as np

from benchmarks.harness import Race, row

POINTS, REPS = 2000, 4096


@row("`worst_case`, nested AIC, 6 betas and rho", new=True)
def worst_case():
    """The yardstick for its first call is release 0.1's time in the row of `jaxavg hansen`."""
    import jaxavg as ja

    dgp = ja.LinearDGP(n=100, beta=np.zeros(6), rho=0.5)
    pair = {"AIC": ja.Select("nested"), "OLS": ja.OLS()}

    def ratios(cells, **options):
        study = ja.simulate(dgp, pair, grid=cells, relative_to="OLS", progress=False, **options)
        return study.table.query("estimator == 'AIC'")[["value", "se"]].to_numpy().T

    def ours():
        box = {"beta": (-1, 1), "rho": (0, 0.9)}
        worst = ja.worst_case(dgp, pair["AIC"], over=box, relative_to=pair["OLS"], progress=False)
        return {"beta": worst.dgp.beta, "rho": worst.dgp.rho}

    def random_points():
        rng = np.random.default_rng(0)
        cells = [{"beta": rng.uniform(-1, 1, 6), "rho": rng.uniform(0, 0.9)} for _ in range(POINTS)]
        return cells[ratios(cells, reps=REPS)[0].argmax()]

    def at_least_as_bad(ours, theirs):
        value, se = ratios([ours, theirs], reps=16 * REPS, seed=1)
        assert value[0] > value[1] - 2 * se[1], (value, se)

    return Race(ours, {f"{POINTS:,} random points in `simulate`": random_points}, at_least_as_bad)
