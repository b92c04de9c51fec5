"""How `fit` runs its program."""

import jax
import pytest
import reference as ref
from fresh import python
from numpy.testing import assert_allclose

import jaxavg as ja

PRELUDE = """
import os, signal, threading, jax, numpy as np, jaxavg as ja
X = np.random.default_rng(0).normal(size=(200, 8))
y = X[:, 0] + np.sin(np.arange(200))
"""


def test_a_fit_can_be_exported():
    X, y = ref.random_data(0)
    program = jax.export.export(jax.jit(lambda t: t * ja.fit(ja.OLS(), X, y).coef))(1.0)
    assert_allclose(program.call(1.0), ref.lm(X, y)[0][1:])


@pytest.mark.slow
def test_a_small_fit_takes_rows_that_are_spread_over_devices():
    code = """
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
spread, plain = (ja.fit(ja.MMA("nested"), *data) for data in (jax.device_put((X, y), rows), (X, y)))
print(np.abs(np.subtract(spread.coef, plain.coef)).max())
"""
    (gap,) = python(PRELUDE + code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert float(gap) < 1e-12


def test_ctrl_c_stops_the_wait_for_a_long_fit():
    code = """
def endless_if_positive(X, y):
    return jax.lax.while_loop(lambda b: b[0] > 0, lambda b: b / b[0], y @ X)

ja.fit(endless_if_positive, X, -y)
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    ja.fit(endless_if_positive, X, y)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    os._exit(0)
"""
    assert python(PRELUDE + code, JAX_PLATFORMS="cpu") == ["interrupted"]
