"""Random splits of real data."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_count
from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.base import dgp
from jaxavg.dgps.sample import Sample
from jaxavg.leastsq.inputs import as_data, check_finite


@dgp
class SplitDGP:
    """Fit on some random rows of real data. "prediction" is the mean squared error on the others.

    Args:
        X, y: (n, p) without a constant column, and (n,).
        train: a number of rows, or a share between 0 and 1.
        fit_intercept: whether every model has an intercept.

    >>> import jax, jaxavg as ja
    >>> sample = ja.SplitDGP([1, 2, 3, 4, 5], [2, 4, 5, 9, 9], train=3).draw(jax.random.key(0))
    >>> sample.X.shape, sample.X_new.shape
    ((3, 1), (2, 1))
    """

    X: Array
    y: Array
    train: int | float = static()
    fit_intercept: bool = True

    def __post_init__(self) -> None:
        X, y, _ = as_data(self.X, self.y)
        if not is_traced((X, y)):
            check_finite(X=X, y=y)
        vars(self).update(X=X, y=y)
        require_count("train", self._rows, 2)
        if self._rows >= len(y):
            raise ValueError(f"train is {self.train}, which leaves none of {len(y)} rows to test.")

    @property
    def _rows(self) -> int:
        is_share = isinstance(self.train, float) and 0 < self.train < 1
        return round(self.train * len(self.y)) if is_share else self.train  # type: ignore[return-value]

    def draw(self, key: Array) -> Sample:
        """The split that `key` gives, with the rows held out as `X_new` and `mean_new`."""
        train, test = jnp.split(jax.random.permutation(key, len(self.y)), [self._rows])
        X, y = jnp.asarray(self.X), jnp.asarray(self.y)
        return Sample(X[train], y[train], X_new=X[test], mean_new=y[test])
