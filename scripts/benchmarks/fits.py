"""Nested averaging on one data set."""

from functools import partial

import numpy as np

from benchmarks import loop
from benchmarks.harness import Race, row


@row("Nested JMA `fit`, 200,000 x 50", kind="JMA", n=200_000, p=50)
@row("Nested JMA `fit`, 500 x 30", kind="JMA", n=500, p=30)
@row("Nested MMA `fit`, 1,000,000 x 100", kind="MMA", n=1_000_000, p=100)
@row("Nested MMA `fit`, 20,000 x 45", kind="MMA", n=20_000, p=45)
@row("Nested MMA `fit`, 500 x 30", kind="MMA", n=500, p=30)
def nested(kind, n, p):
    import jaxavg as ja

    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = X @ np.arange(1.0, p + 1) ** -1.5 + rng.standard_normal(n)
    estimator = getattr(ja, kind)("nested")

    def peer():
        design = np.column_stack([np.ones(n), X])
        coef = getattr(loop, kind.lower())(design, y)
        return coef[1:], y - design @ coef

    def ours():
        fit = ja.fit(estimator, X, y)
        return np.asarray(fit.coef), fit.residuals

    close = partial(np.testing.assert_allclose, atol=1e-7)
    return Race(ours, {"the loop's single fit": peer}, lambda a, b: close(a[0], b[0]))
