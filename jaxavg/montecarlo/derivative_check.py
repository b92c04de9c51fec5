"""A numerical check of the derivatives of risk on a user's DGP.

No reading of the code can prove that `log_prob` is complete, or that a draw never jumps. But over
any step in the parameters, the change in risk on common draws must equal the mean derivative along
the step. Each replication takes its derivative at another point of the step, so the two agree in
expectation however the risk bends. The score must also have mean zero, which it has not if the
support moves or a normalising constant is missing.

A step may leave the parameters' range, so a field is refused only if the opposite step does not
vouch for it either.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.guards import DerivativeError, on_differentiation
from jaxavg.backend.linalg import eps, poison
from jaxavg.backend.programs import Program, call, trace
from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.sobol import STREAMS
from jaxavg.montecarlo.chunks import chunk_size, sum_by_stream
from jaxavg.montecarlo.derivative import Terms, score_weights
from jaxavg.montecarlo.parameters import Field, as_function_of

_FEWEST, _MOST = 1024, 50_000  # replications: fewer give no normal errors, and more take too long
_STANDARD_ERRORS = 6  # that a right derivative is practically never off by
_SHARE = 1 / 20  # of the change, which passes too
_STEP = 1 / 10  # of max(|parameter|, 1): shorter steps cross too few jumps
_START = 1 / 100  # of the step. At the parameters themselves, a true zero would be a jump
_GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Scope:
    places: tuple[int, ...]  # of the constants that move
    reps: int


def checked_when_differentiated(
    terms: Program, fields: Sequence[Field], key: Array, reps: int
) -> Program:
    """`terms`, with the check run on whichever of `fields` are differentiated."""

    def factors(inputs: tuple[Program, Array], moving: list[int]) -> dict[int, Array]:
        suspects = [field for field in fields if field.checked and field.place in moving]
        passed = check(inputs[0], suspects, inputs[1], reps)
        return {field.place: poison(ok) for field, ok in zip(suspects, passed, strict=True)}

    if not any(field.checked for field in fields):
        return terms
    return on_differentiation((terms, key), factors)[0]


def check(
    terms: Program,
    fields: Sequence[Field],
    key: Array,
    reps: int,
    entries: np.ndarray | None = None,
) -> Sequence[Array]:
    """Raise unless the derivatives in all the fields pass. Under jit or vmap, say which do.

    Args:
        entries: which of the fields' entries, laid end to end, to move. By default all.
    """
    if not fields:
        return []
    shapes = [np.shape(terms.constants[field.place]) for field in fields]
    own = np.eye(len(fields)).repeat([np.prod(shape, dtype=int) for shape in shapes], axis=1)
    pattern = np.concatenate([_pattern(shape) for shape in shapes])
    directions = own * (pattern if entries is None else pattern * entries)
    reps = min(max(reps, _FEWEST), _MOST) // STREAMS * STREAMS
    scope = _Scope(tuple(field.place for field in fields), reps)
    passed = call(_passes, scope, terms, directions, key)
    if not is_traced(passed) and not passed.all():
        names = dict.fromkeys(f.name for f, ok in zip(fields, passed, strict=True) if not ok)
        raise DerivativeError(
            f"The derivative in {' and '.join(names)} is NaN or disagrees with a finite "
            "difference. Either log_prob leaves out something that moves (the law of X or of new "
            "rows, the edge of a support, a normalising constant); or the draw, the density or "
            "something declared `continuous` jumps; or the mean is not linear in X, and needs "
            "truth(sample). Mend that, or use sensitivity(steps=)."
        )
    return list(passed)


def _pattern(shape: tuple[int, ...]) -> np.ndarray:
    """Unequal weights of both signs, so that errors do not cancel. A matrix gets symmetric ones."""
    k = np.indices(shape).sum(axis=0).ravel()
    return (-1.0) ** k * (1 - k * _GOLDEN % 1 / 2)


def _passes(scope: _Scope, terms: Program, directions: Array, key: Array) -> Array:
    theta = as_function_of(terms, scope.places)[0]

    def passes(direction: Array) -> Array:
        step = direction * _STEP * jnp.maximum(abs(theta), 1)
        # Many ranges end at 0 or 1, so the first step stays between whole numbers.
        step = jnp.where(jnp.floor(theta + step) == jnp.floor(theta), step, -step)

        def try_side(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            side, _, any_evidence = state
            agrees, is_evidence = _compare(scope, terms, (1 - 2 * side) * step, key)
            return side + 1, agrees, any_evidence | is_evidence

        start = jnp.int32(0), jnp.bool_(False), jnp.bool_(False)
        _, agrees, any_evidence = lax.while_loop(lambda s: (s[0] < 2) & ~s[1], try_side, start)
        return agrees | ~any_evidence

    return lax.map(passes, directions)


def _compare(scope: _Scope, terms: Program, step: Array, key: Array) -> tuple[Array, Array]:
    """Whether every estimator's derivative agrees, and whether one fails on a finite risk."""
    replication = trace(_along_step, scope, terms, step, key, np.uint32(0)).given(terms, step)
    size = chunk_size(replication, scope.reps, None)
    agrees, is_off = [], []
    for change, values, tangents in sum_by_stream(replication, key, scope.reps, STREAMS, size):
        derivative, score = tangents.loss, jnp.zeros(STREAMS)
        if (weights := score_weights(values)) is not None:
            derivative += jnp.sum(weights * tangents.score, axis=1)
            _, score, _, _ = tangents.score.T
        slack = _SHARE * abs(change.mean()) + eps() ** 0.5 * abs(values.loss).mean()
        has_mean_zero = _is_zero(score, eps() ** 0.5 * scope.reps / STREAMS)
        agrees.append(_is_zero(derivative - change, slack) & has_mean_zero)
        is_off.append(~agrees[-1] & jnp.isfinite(change.sum() + values.loss.sum()))
    return jnp.all(jnp.stack(agrees)), jnp.any(jnp.stack(is_off))


def _is_zero(by_stream: Array, slack: Array | float) -> Array:
    standard_error = by_stream.std(ddof=1) / STREAMS**0.5
    return abs(by_stream.mean()) <= _STANDARD_ERRORS * standard_error + slack


def _along_step(
    scope: _Scope, terms: Program, step: Array, key: Array, index: Array
) -> list[tuple[Array, Terms, Terms]]:
    """For each estimator, the change in its loss, and its terms and their tangents at one point."""
    theta, at = as_function_of(terms, scope.places)

    def at_share(share: Array) -> list[Terms]:
        found = at(theta + (_START + (1 - _START) * share) * step)(key, index)
        return [each._replace(status=None) for each in found]

    ends = jax.vmap(at_share)(jnp.array([0.0, 1.0]))
    values, tangents = jax.jvp(at_share, (index * _GOLDEN % 1,), (1.0,))
    changes = [each.loss[1] - each.loss[0] for each in ends]
    return list(zip(changes, values, tangents, strict=True))
