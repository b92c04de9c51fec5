"""One simulated data set, and the decorator for data-generating processes."""

from dataclasses import dataclass
from typing import Any, NamedTuple, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.pytrees import parameters


class Population(NamedTuple):
    """The law of a new row with Gaussian regressors, from which metrics follow in closed form."""

    root: Any  # (p, p) upper triangle with root'root = cov(x), or None for the identity
    omitted: Any  # the variance of the part of the mean that X does not hold
    noise: Any  # the error variance if the errors are Gaussian and homoskedastic, else None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sample:
    """A data set, and whatever truth the metrics need.

    Attributes:
        X, y: (n, p) without a constant column, and (n,).
        mean: (n,) the true mean of y, for "in_sample".
        coef: (p,) the true coefficients, for "coef" and the counts of zeros.
        intercept: the true intercept. Estimators fit one unless it is None.
        X_new, mean_new: new rows and their true mean, for "prediction" and "kl".
        latent: any other draws that `log_prob` or `truth` needs.
    """

    X: Array
    y: Array
    mean: Any = None
    coef: Any = None
    intercept: Any = None
    X_new: Any = None
    mean_new: Any = None
    latent: Any = None
    population: Population | None = None
    rotated_from: int | None = static(default=None)  # n, if these few rows are a rotation of n

    @property
    def n(self) -> int:
        return self.rotated_from or len(self.y)

    @property
    def ones(self) -> Array:
        """The constant column, rotated with the others."""
        if self.rotated_from is None:
            return jnp.ones(len(self.y))
        return jnp.asarray(np.eye(len(self.y))[0] * self.n**0.5)


@dataclass_transform(frozen_default=True)
def dgp[T](cls: type[T]) -> type[T]:
    """Make a class with annotated fields and `draw(key) -> Sample` a data-generating process.

    Fields annotated `float` or `Array` are traced, so they can be differentiated and never cause a
    recompile. Integers, strings and booleans are static.

    Derivatives of a discontinuous risk need `log_prob(sample)`: the log density of X, y and every
    other draw in the sample, up to terms free of the parameters.
    """
    if not callable(getattr(cls, "draw", None)):
        raise ValueError(f"{cls.__name__} needs a method draw(key) that returns a Sample.")
    return parameters(cls, use=lambda dgp: dgp.draw(jax.random.key(0)))
