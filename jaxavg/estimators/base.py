"""How an estimator is declared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import TYPE_CHECKING, Any, Protocol, dataclass_transform

from jax import Array
from jax.tree import static

from jaxavg.backend.pytrees import is_ours, parameters
from jaxavg.leastsq.fit import Fit

if TYPE_CHECKING:
    from jaxavg.estimators.data import Data


class Estimator(Protocol):
    """A rule for one data set. Batching and compiling happen outside."""

    def estimate(self, data: Data, /) -> Fit | Array: ...


@dataclass_transform(frozen_default=True, field_specifiers=(field, static))
def estimator[T](cls: type[T]) -> type[T]:
    """Make a class with annotated fields and a method `estimate(data)` an estimator.

    It goes wherever a built-in one does, and the built-in ones are written in the same way.
    `estimate` gets a `Data`. It returns a `Fit`, or the p coefficients in the data's units and
    order. For least squares, an intercept that it does not give is mean(y) - mean(X) coef.

    The class becomes a frozen dataclass and a pytree. Fields annotated `float` or `Array` are
    traced, so they can be differentiated and never cause a compile. Fields annotated `int`, and
    strings, booleans and functions, are static. A class attribute `families` limits the families
    that it accepts.

    Ridge regression, with coef = (X'X + lam I)^-1 X'y (Hoerl and Kennard 1970):

    >>> import jax.numpy as jnp, jaxavg as ja
    >>> @ja.estimator
    ... class Ridge:
    ...     lam: float
    ...
    ...     @ja.continuous
    ...     def estimate(self, data):
    ...         return jnp.linalg.solve(data.gram + self.lam * jnp.diag(~data.keep), data.cross)
    >>> ja.fit(Ridge(5), [0, 1, 2, 3], [1, 3, 5, 7]).coef.round(6).tolist()
    [1.0]
    """
    if not callable(getattr(cls, "estimate", None)):
        raise ValueError(
            f"{cls.__name__} needs a method estimate(data) that returns a Fit or coef."
        )
    return parameters(cls)


@dataclass(frozen=True)
class Continuous:
    """A function or method that its author declared continuous."""

    function: Callable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else MethodType(self, owner)


def continuous(function: Callable) -> Continuous:
    """Declare that your `estimate`, metric, penalty or `draw` never jumps as its inputs move.

    Derivatives of risk then go through the draws, which is less noisy, needs no `log_prob`, and
    reaches the estimator's own parameters. They are wrong if the declaration is.

    Args:
        function: a function or a method. Kinks, as in a maximum or an absolute value, are allowed.

    >>> import jaxavg as ja
    >>> shrunk = ja.continuous(lambda X, y: X.T @ y / (5 + (X**2).sum()))
    >>> ja.fit(shrunk, [0, 1, 2, 3], [1, 3, 5, 7]).coef.round(6).tolist()
    [1.0]
    """
    return Continuous(function)


def smoothness(estimator: Estimator) -> int:
    """How many derivatives of its risk may be taken through the draws.

    0 if the fit can jump as the data move, 1 if it is continuous with kinks, and 2 if smooth. A
    built-in estimator says so in `smoothness`, which does not speak for a subclass's `estimate`.
    """
    author = next(cls for cls in type(estimator).__mro__ if "estimate" in vars(cls))
    declared = int(isinstance(vars(author)["estimate"], Continuous))
    return getattr(estimator, "smoothness", declared) if is_ours(author) else declared
