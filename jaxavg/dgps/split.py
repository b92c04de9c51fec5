"""Random splits of real data."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_count
from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.sample import Sample, dgp
from jaxavg.leastsq.inputs import as_data, check_finite


@dgp
class SplitDGP:
    """Fit on `train` random rows of X (n, p) and y (n,). "prediction" is the MSE on the others.

    Args:
        train: a number of rows, or a share between 0 and 1.
        fit_intercept: whether every model has an intercept.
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
        """One split."""
        train, test = jnp.split(jax.random.permutation(key, len(self.y)), [self._rows])
        X, y = jnp.asarray(self.X), jnp.asarray(self.y)
        return Sample(X[train], y[train], X_new=X[test], mean_new=y[test])
