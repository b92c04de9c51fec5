"""One simulated data set."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static
from jax.typing import ArrayLike

from jaxavg.leastsq.inputs import as_data, as_vector


class Population(NamedTuple):
    """The law of a new row with Gaussian regressors, from which metrics follow in closed form."""

    root: Array | None  # (p, p) upper triangle with root'root = cov(x); None for the identity
    omitted: ArrayLike  # the variance of the part of the mean that X does not hold
    noise: ArrayLike | None  # the error variance, if the errors are Gaussian and homoskedastic


class Sizes(NamedTuple):
    """The real rows and columns of a sample that is padded, so that several share a program."""

    n: ArrayLike
    p: ArrayLike


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sample:
    """A data set, and whatever truth the metrics need. A DGP's `draw` returns one.

    Estimators fit an intercept, unless the sample gives `coef` and no `intercept`.

    Attributes:
        X, y: (n, p) without a constant column, and (n,).
        mean: (n,) the true mean of y, for "in_sample".
        coef: (p,) the true coefficients, for "coef" and the counts of zeros.
        intercept: the true intercept.
        X_new, mean_new: new rows and their true mean, for "prediction" and "kl".
        latent: any other arrays that `log_prob`, `truth`, an estimator or a metric needs.
        population, rotated_from, sizes: set by the built-in DGPs only.

    >>> import jax, jaxavg as ja
    >>> sample = ja.LinearDGP(n=5, beta=[1, 0]).draw(jax.random.key(0))
    >>> sample.X.shape, sample.n, sample.coef.tolist()
    ((5, 2), 5, [1.0, 0.0])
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
    sizes: Sizes | None = None

    @property
    def n(self) -> Any:
        """The number of observations."""
        return self.sizes.n if self.sizes else self.rotated_from or len(self.y)


def linear_predictor(sample: Sample, coef: ArrayLike, intercept: ArrayLike | None) -> Array:
    """intercept + X coef. In rotated rows the constant column is (sqrt(n), 0, 0, ...)."""
    if intercept is None:
        return sample.X @ coef
    ones = 1.0 if sample.rotated_from is None else np.eye(len(sample.y))[0] * sample.n**0.5
    return sample.X @ coef + ones * intercept


def checked(sample: object) -> Sample:
    """A user's sample in floats, with shapes that cannot broadcast into a wrong loss."""
    if not isinstance(sample, Sample):
        raise ValueError(f"draw must return a Sample, not a {type(sample).__name__}.")
    X, y, _ = as_data(sample.X, sample.y)
    fields, p = {"X": X, "y": y}, X.shape[1]
    if sample.mean is not None:
        fields["mean"] = as_vector("Sample.mean", sample.mean, len(y))
    if sample.coef is not None:
        fields["coef"] = jnp.ravel(jnp.asarray(sample.coef))
        if len(fields["coef"]) != p:
            raise ValueError(f"Sample.coef must have {p} entries, one per column of X.")
    if sample.intercept is not None:
        if isinstance(sample.intercept, bool) or jnp.asarray(sample.intercept).size != 1:
            raise ValueError("Sample.intercept must be its true value, one number such as 0.0.")
        fields["intercept"] = jnp.asarray(sample.intercept).reshape(())
    if sample.X_new is not None:
        X_new = jnp.asarray(sample.X_new)
        if p != 1 and X_new.shape[-1:] != (p,):
            raise ValueError(f"Sample.X_new must have {p} columns, as X has.")
        fields["X_new"] = X_new.reshape(-1, p)
        if sample.mean_new is not None:
            mean_new = jnp.atleast_1d(jnp.asarray(sample.mean_new))
            fields["mean_new"] = as_vector("Sample.mean_new", mean_new, len(fields["X_new"]))
    # A `population` would be a built-in DGP's, and the user may have changed what it describes.
    return replace(sample, population=None, **jax.tree.map(lambda a: jnp.asarray(a, float), fields))
