"""Each form of the isotonic regression against SciPy, the GPU's included."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression

from jaxavg.solvers.isotonic import _by_pairs, isotonic


def expected(totals, weights):
    used = weights > 0
    fit = isotonic_regression(totals[used] / weights[used], weights=weights[used], increasing=False)
    return np.r_[fit.x, -np.inf][np.cumsum(used) - used]


@pytest.mark.parametrize("form", [isotonic, _by_pairs])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_matches_scipy_with_ties_and_empty_entries(form, scale):
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 3, (200, 9)) * 1.0
    totals = weights * (rng.normal(size=(200, 9)) - np.arange(9) / 4).round(1)
    actual = jax.jit(jax.vmap(form))(totals * scale, weights * scale)
    assert_allclose(actual, list(map(expected, totals, weights, strict=False)), atol=1e-13)
