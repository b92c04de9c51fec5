"""What a data-generating process is, and what a simulation asks of one."""

from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
from jax import Array

from jaxavg.backend.pytrees import is_ours, parameters
from jaxavg.dgps.gaussian import Gaussian
from jaxavg.dgps.sample import Sample, Sizes, checked
from jaxavg.dgps.sobol import Point

type DGP = Any  # an instance of a class under @dgp


@dataclass_transform(frozen_default=True)
def dgp[T](cls: type[T]) -> type[T]:
    """Make a class with annotated fields a data-generating process: a frozen dataclass and pytree.

    Real numbers and arrays are traced, so they can be differentiated and never cause a recompile.
    Fields annotated `int`, strings, booleans and functions are static.

    Args:
        cls: a class with one of two methods. `draw(key)` returns a `Sample`, drawn with
            `jax.random`. `build()` returns a built-in DGP, whose fast draws, density and exact
            metrics the class then has.

    Beside `draw`, the class may have:

    - `log_prob(sample)`, the log density of every draw in the sample, up to terms free of the
      parameters. Derivatives of a discontinuous risk need it.
    - `truth(sample)`, the sample with its draws as they are and its truth at these parameters.
    - `family`, as in `fit`.

    Either kind may set `fit_intercept`, which overrides the rule in `Sample`.

    >>> import jax, jaxavg as ja
    >>> @ja.dgp
    ... class LocalToZero:
    ...     n: int
    ...     delta: float
    ...
    ...     def build(self):
    ...         return ja.LinearDGP(n=self.n, beta=[self.delta / self.n**0.5])
    >>> LocalToZero(n=16, delta=2).draw(jax.random.key(0)).coef.tolist()
    [0.5]
    """
    author = next((c for c in cls.__mro__ if {"draw", "build"} & vars(c).keys()), None)
    if author is None:
        raise ValueError(
            f"{cls.__name__} needs a method draw(key) that returns a Sample, or a method build() "
            "that returns a built-in DGP."
        )
    if vars(author).get("draw", _draw_built) is _draw_built:
        _refuse_ignored_methods(cls, author)
        cls.draw = _draw_built  # type: ignore[attr-defined]
    return parameters(cls, use=lambda dgp: dgp.draw(jax.random.key(0)))


def _draw_built(self: DGP, key: Array) -> Sample:
    """One data set from the DGP that `build` returns."""
    return _build(self).draw(key)


def _refuse_ignored_methods(cls: type, author: type) -> None:
    for base in cls.__mro__[: cls.__mro__.index(author) + 1]:
        for name in {"log_prob", "truth", "family"} & vars(base).keys():
            raise ValueError(
                f"{cls.__name__} has build(), so its {name!r} would be ignored: that comes from "
                "the DGP that is built. Remove it, or write draw(key) in place of build()."
            )


def is_dgp(value: object) -> bool:
    is_pytree = not jax.tree_util.all_leaves([value])
    return is_pytree and hasattr(value, "draw")


def built(dgp: DGP) -> DGP:
    """The DGP that does the drawing: what `dgp.build()` returns, or else `dgp` itself."""
    return built(_build(dgp)) if type(dgp).draw is _draw_built else dgp


def _build(dgp: DGP) -> DGP:
    inner = dgp.build()
    if not is_dgp(inner):
        raise ValueError(
            f"build must return a DGP, such as LinearDGP(...), not a {type(inner).__name__}."
        )
    return inner


def is_built_in(dgp: DGP) -> bool:
    """Whether its draws, density and truth are jaxavg's."""
    return is_ours(type(built(dgp)))


def has_gaussian_draw(dgp: DGP) -> bool:
    return type(dgp).draw is Gaussian.draw


def family_of(dgp: DGP) -> str:
    return getattr(built(dgp), "family", "gaussian")


def fits_intercept(dgp: DGP, sample: Sample) -> bool:
    """As in `fit`, unless the sample's truth has none or the DGP says otherwise."""
    default = sample.coef is None or sample.intercept is not None
    return getattr(dgp, "fit_intercept", getattr(built(dgp), "fit_intercept", default))


def optional_method(dgp: DGP, name: str) -> Callable[[Sample], Any] | None:
    """`log_prob` or `truth`. One inherited from a built-in DGP describes only the built-in draw."""
    method = getattr(dgp, name, None)
    return method if has_gaussian_draw(dgp) or not is_ours(method) else None


def has_streams(dgp: DGP) -> bool:
    """Whether it can take its draws from Sobol streams, as it can where the factor is drawn."""
    dgp = built(dgp)
    return has_gaussian_draw(dgp) and dgp._normals.has_streams


def draw_compactly(
    dgp: DGP, key: Array, point: Point | None = None, sizes: Sizes | None = None
) -> Sample:
    """`dgp.draw(key)`, or a few rotated rows from which `with_rows` makes that.

    Args:
        point, sizes: for a DGP that has streams, a place in them, and any padding.
    """
    dgp = built(dgp)
    return dgp._compact(key, point, sizes) if has_gaussian_draw(dgp) else checked(dgp.draw(key))
