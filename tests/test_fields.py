"""Which fields of a user's class are traced."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NewType

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import pytest
from jax.typing import ArrayLike

import jaxavg as ja

if TYPE_CHECKING:
    from numbers import Integral, Real

type Interval = float | tuple[float, float]
type Hidden = Real
type Count = int


def dgp_with(annotation, use):
    def draw(self, key):
        return ja.Sample(use(self.value) * jnp.ones((4, 1)), jnp.ones(4))

    return ja.dgp(type("Own", (), {"__annotations__": {"value": annotation}, "draw": draw}))


@pytest.mark.parametrize(
    "annotation",
    [
        *(float, Interval, Hidden, int | float, float | None, ArrayLike, jax.Array, np.floating),
        *(npt.NDArray[np.float64], Annotated[float, "a point"], NewType("Point", float)),
        *("Real", "Interval", "float | None", "jaxtyping.Float", Any, object),
    ],
    ids=str,
)
def test_a_whole_number_is_traced_in_a_real_field(annotation):
    (leaf,) = jax.tree.leaves(dgp_with(annotation, jnp.sqrt)(2))
    assert leaf == 2 and isinstance(leaf, float)


@pytest.mark.parametrize(
    "annotation",
    [int, Count, int | None, Literal[1, 2], np.integer, "int", "Integral", "Count", Any],
    ids=str,
)
def test_a_size_is_static(annotation):
    dgp = dgp_with(annotation, lambda size: jnp.ones(size).sum())(2)
    assert jax.tree.leaves(dgp) == [] and type(dgp.value) is int


def test_names_that_only_a_type_checker_knows():
    @ja.dgp
    class Own:
        n: Integral
        scale: Real
        shape: tuple = (4, 1)
        beta: tuple = (1, 2)

        def draw(self, key):
            X = self.scale * self.beta[0] * jnp.ones(self.shape)
            return ja.Sample(X, jnp.ones(self.n))

    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(Own(4, 2))]
    assert paths == [".scale", ".beta"]


def test_an_estimator_may_hold_layers_estimators_and_words():
    class Layer(NamedTuple):
        weights: jax.Array
        bias: float

    @ja.estimator
    class Own:
        layers: list
        parts: list
        models: list
        columns: tuple = (0, 1)

        def estimate(self, data): ...

    layers = [Layer(np.ones((2, 2)), 0), Layer(np.ones((2, 1)), 1)]
    own = Own(layers, [ja.MMA("nested", penalty=3), ja.OLS()], [["a"], ["a", "b"], []])
    assert [np.shape(leaf) for leaf in jax.tree.leaves(own)] == [(2, 2), (), (2, 1), (), ()]
    assert own.layers[1].bias == 1.0 and own.columns == (0, 1)
    assert own.models == (("a",), ("a", "b"), ())


class Loud:
    sigma = 3.0


class Annotating:
    sigma: float = 3.0


@pytest.mark.parametrize(
    ("bases", "body"),
    [
        ((ja.LinearDGP,), {"rho": 0.5}),
        ((ja.LinearDGP,), {"sigma": property(lambda self: 3.0)}),
        ((Loud, ja.LinearDGP), {}),
        ((Annotating, ja.LinearDGP), {}),
        ((ja.MMA,), {"penalty": 4}),
    ],
)
def test_an_override_that_would_be_ignored_is_refused(bases, body):
    with pytest.raises(ValueError, match=r"would be ignored\. Annotate it"):
        (ja.estimator if ja.MMA in bases else ja.dgp)(type("Own", bases, body))


def test_an_annotated_override_holds():
    @ja.estimator
    class Heavy(ja.MMA):
        penalty: float = 4

    assert jax.tree.leaves(Heavy("nested")) == [4.0]
