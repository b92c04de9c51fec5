"""Scrambled Sobol streams, which spread a study's draws more evenly than independent ones.

Replication i is point i // STREAMS of stream i % STREAMS. Each stream has a random scramble of its
own, so every point is exactly uniform, and the streams are independent. The points within a stream
are not: standard errors must come from the spread between streams (Owen 1995, "Randomly permuted
(t,m,s)-nets and (t,s)-sequences").
"""

from functools import cache, reduce
from importlib.resources import files
from operator import xor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.linalg import barrier
from jaxavg.dgps import keys

STREAMS = 64  # enough for a standard error that is itself within a tenth
DIMENSIONS = 21_201  # that Joe and Kuo (2008) give direction numbers for
_BITS = 25  # in a point's number, for 2^31 replications


class Point(NamedTuple):
    """A replication's place in the streams of a study."""

    key: Array  # the study's
    replication: ArrayLike


def normals(point: Point, dimensions: int) -> Array:
    """Independent standard normals, from the point's first coordinates."""
    number, stream = jnp.divmod(jnp.asarray(point.replication, np.uint32), np.uint32(STREAMS))
    directions = direction_numbers(dimensions)
    digits = reduce(xor, (row * (number >> b & 1) for b, row in enumerate(directions)))
    key = jax.random.fold_in(point.key, keys.SCRAMBLES)
    scrambles = barrier(jax.random.bits(key, (dimensions, 2, STREAMS), np.uint32).T)
    seed, rest = scrambles[stream]
    uniform = _as_uniform(barrier(_reversed(_scrambled(digits, seed, rest))), rest)
    return barrier(lax.erf_inv(uniform) * 2**0.5)


@cache
def direction_numbers(count: int) -> np.ndarray:
    """(bits, count) with the first binary digit lowest. A point is the XOR of those of its bits."""
    # Importing scipy.stats for them would add half a second to every process.
    with np.load(str(files("scipy") / "stats" / "_sobol_direction_numbers.npz")) as table:
        polynomials, initial = table["poly"][:count].tolist(), table["vinit"][:count].tolist()
    columns = [[1] * _BITS]
    for polynomial, first in zip(polynomials[1:], initial[1:], strict=True):
        degree = polynomial.bit_length() - 1
        lags, m = [j for j in range(1, degree + 1) if polynomial >> degree - j & 1], first[:degree]
        while len(m) < _BITS:
            m.append(reduce(xor, (m[-j] << j for j in lags), m[-degree]))
        columns.append(m)
    return _reversed((np.array(columns) << 31 - np.arange(_BITS)).T.astype(np.uint32))


def _scrambled(digits: Array, seed: Array, other_seed: Array) -> Array:
    """Each bit is flipped by a hash of the lower ones, as in Owen's scramble (Burley 2020).

    Every step is one to one, so adding a uniform `seed` makes the result uniform.
    """
    digits ^= digits * np.uint32(0x3D20ADEA)
    digits = (digits + seed) * (other_seed | 1)
    digits ^= digits * np.uint32(0x05526C56)
    return digits ^ digits * np.uint32(0x53A22864)


def _reversed[T: (np.ndarray, Array)](bits: T) -> T:
    for shift in (1, 2, 4, 8, 16):
        low = np.uint32((2**32 - 1) // (2**shift + 1))
        bits = (bits & low) << shift | bits >> shift & low
    return bits


def _as_uniform(leading: Array, rest: Array) -> Array:
    """The number strictly between -1 and 1 with these binary digits, as many as a float holds."""
    places = jnp.finfo(jnp.result_type(float)).nmant
    if places <= 32:
        whole = (leading >> 32 - places).astype(float)
    else:
        whole = leading.astype(float) * 2.0 ** (places - 32) + (rest >> 64 - places).astype(float)
    return (whole + 0.5) * 2.0 ** (1 - places) - 1
