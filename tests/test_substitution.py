"""Triangular solves, however they are batched and differentiated."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

from jaxavg.core.linalg import invert_upper
from jaxavg.core.substitution import solve_upper

AXES = [(0, 0), (0, None), (None, 0)]


def solve(A, b):
    R = A * np.tri(len(A)).T + 4 * np.eye(len(A))
    return solve_upper(R, invert_upper(R), b)


@pytest.mark.parametrize("outer", AXES, ids=str)
@pytest.mark.parametrize("inner", AXES, ids=str)
def test_every_nesting_of_vmap_matches_numpy(outer, inner):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(2, 3, 5, 5)), rng.normal(size=(2, 3, 5))
    at = [tuple(0 if axes[i] is None else slice(None) for axes in (outer, inner)) for i in (0, 1)]
    found = jax.jit(jax.vmap(jax.vmap(solve, inner), outer))(A[at[0]], b[at[1]])
    A, b = (x[: outer[i] is None or None, : inner[i] is None or None] for i, x in enumerate((A, b)))
    expected = np.linalg.solve(np.triu(A) + 4 * np.eye(5), b[..., None])[..., 0]
    assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize("axes", [(0, 0), (None, 0)], ids=str)
def test_two_derivatives_match_finite_differences(axes):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(2, 4, 4)), rng.normal(size=(2, 4))
    check_grads(jax.jit(jax.vmap(solve, axes)), (A[0] if axes[0] is None else A, b), order=2)
