"""A user's sample whose mean holds an intercept that it does not declare is refused.

The estimators would fit none, or be scored against the wrong one.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.linalg import eps
from jaxavg.backend.programs import Program, call, trace
from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.base import DGP, draw_compactly, family_of, is_built_in
from jaxavg.dgps.keys import replication_key
from jaxavg.dgps.sample import linear_predictor
from jaxavg.leastsq.families import FAMILIES
from jaxavg.montecarlo.grid import by_shape

_SAMPLES = 32  # in any one, a part of the mean that X does not hold may be constant by chance


def refuse_hidden_intercept(dgps: Sequence[DGP], key: Array) -> Array | bool:
    """Raise if any of these DGPs has one. Under jit or vmap, return whether none has."""
    none = True
    for cells in by_shape(dgps):
        if is_built_in(dgps[cells[0]]):
            continue
        gap_in = trace(_constant_gap, dgps[cells[0]], key)
        if gap_in.shapes is None:
            continue
        for cell in cells:
            gap = call(_gap_in_every_sample, lax.stop_gradient(gap_in.given(dgps[cell])), key)
            if not is_traced(gap) and gap:
                raise ValueError(
                    f"The Sample's mean is off from its `coef` and `intercept` by the constant "
                    f"{gap:.4g}. Give the true intercept, as in Sample(..., intercept=1.0). If it "
                    "is not to be fitted, set fit_intercept = False in the DGP too."
                )
            none &= gap == 0
    return none


def _constant_gap(dgp: DGP, key: Array) -> Array | None:
    """0 if the gap is not one constant, and None if the sample cannot show it."""
    sample = draw_compactly(dgp, key)
    if sample.mean is None and sample.X_new is not None:
        sample = replace(sample, X=sample.X_new, mean=sample.mean_new)
    if sample.coef is None or sample.mean is None or len(sample.mean) < 2:
        return None
    declared = linear_predictor(sample, sample.coef, sample.intercept)
    gap = FAMILIES[family_of(dgp)].link(sample.mean) - declared
    rounding = eps() ** 0.5 * (jnp.max(abs(declared)) + abs(gap[0]))
    return jnp.where((jnp.ptp(gap) <= rounding) & (abs(gap[0]) > rounding), gap[0], 0)


def _gap_in_every_sample(gap_in: Program, key: Array) -> Array:
    def next_sample(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[0] + 1, gap_in(replication_key(key, state[0]))

    def suspected(state: tuple[Array, Array]) -> Array:
        return (state[0] < _SAMPLES) & (state[1] != 0)

    return lax.while_loop(suspected, next_sample, (jnp.uint32(0), jnp.ones(())))[1]
