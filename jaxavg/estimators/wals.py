"""Weighted-average least squares."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxavg.backend.arguments import require_choice, require_nonnegative
from jaxavg.backend.linalg import divide
from jaxavg.backend.rotations import left_singular_vectors, polar
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.variance import error_variance, with_errors
from jaxavg.leastsq.fit import Fit

_C = np.log(2)  # under either prior, a true t-ratio is as likely to exceed 1 as not
_Q = 0.887630085544086  # the Weibull prior with the least maximum regret
_REACH = 9.0  # standard deviations, past which a normal density is lost in rounding
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)  # on each side of 0, for 12 digits
_CROWDING = 4  # the power that crowds the nodes towards the Weibull density's pole


@estimator
class WALS:
    """Weighted-average least squares, which shrinks uncorrelated combinations of the free columns.

    The intercept and the kept columns X1 are the focus, with residual maker M. The free columns X2
    are turned into X2 D, with D'X2'M X2 D = I, whose t-ratios are x = D'X2'M y / s. Then

        b2 = s D m(x),    var(b2) = s^2 D diag(v(x)) D',

    where m and v are the posterior mean and variance of the mean of a N(u, 1) variable x. b1 is
    least squares on y - X2 b2. `Fit.se` is the posterior standard deviation. No column is dropped.

    Magnus, Powell and Pruefer (2010), "A comparison of two model averaging techniques with an
    application to growth empirics", Journal of Econometrics 154.

    Args:
        prior: of u, proportional to |u|^(q - 1) exp(-|u|^q ln 2): "laplace" has q = 1, and
            "weibull" 0.8876.
        root: with X2'M X2 scaled to a unit diagonal and written T L T', D is that scaling times
            T L^(-1/2) T' ("symmetric") or T L^(-1/2) ("eigen", as in the paper). The latter is not
            unique where eigenvalues tie, as for the dummies of a balanced factor.
        sigma2: s^2. By default it comes from the model with every column.

    >>> import jaxavg as ja
    >>> fit = ja.fit(ja.WALS(), [0, 1, 2, 3, 4], [1, 4, 4, 8, 8])
    >>> round(float(fit.coef[0]), 3), round(float(fit.se[0]), 3)
    (1.56, 0.346)
    """

    prior: str = "laplace"
    _: KW_ONLY
    root: str = "symmetric"
    sigma2: float | None = None

    families = ("gaussian",)

    def __post_init__(self) -> None:
        require_choice("prior", self.prior, ("laplace", "weibull"))
        require_choice("root", self.root, ("symmetric", "eigen"))
        require_nonnegative(sigma2=self.sigma2)

    @property
    def smoothness(self) -> int:
        """Eigenvectors jump where eigenvalues meet."""
        return 2 if self.root == "symmetric" else 0

    def estimate(self, data: Data) -> Fit:
        sigma2, status = error_variance(data, self.sigma2)
        factor, free, s = data.factor, np.flatnonzero(~data.keep), jnp.sqrt(sigma2)
        # The free block R of the factor has R'R = X2'M X2, so D is its inverse times a rotation.
        rotation = self._rotation(factor.r[np.ix_(free, free)], factor.active[free])
        D, focus = factor.inverse[:, free] @ rotation, factor.inverse * data.keep
        effects = factor.z[free] @ rotation
        posterior = _laplace if self.prior == "laplace" else _weibull
        shift, variance = posterior(divide(effects, s, s > 0))
        coef = focus @ factor.z + D @ (effects + s * shift)
        covariance = sigma2 * (focus @ focus.T + (D * variance) @ D.T)
        fit = Fit(coef, models=np.ones((1, data.p), bool), aliased=~factor.active, status=status)
        return with_errors(fit, data, covariance, sigma2)

    def _rotation(self, r: Array, active: Array) -> Array:
        """With the scaled R = U L^(1/2) T', it is U T' or U."""
        if not len(r):
            return r
        squares = jnp.where(active, jnp.sum(r**2, axis=0), 1)
        # Aliased columns stand aside, at singular values that no other can tie with.
        aside = jnp.diag(~active * (len(r) + 1.0 + np.arange(len(r))))
        scaled = r * active / jnp.sqrt(squares) + aside
        return polar(scaled) if self.root == "symmetric" else left_singular_vectors(scaled)


def _laplace(x: Array) -> tuple[Array, Array]:
    """m(x) - x and v(x), in closed form (Pericchi and Smith 1992)."""
    sign = jnp.where(x < 0, -1.0, 1.0)
    x = jnp.minimum(sign * x, _REACH)
    odds = jnp.exp(2 * _C * x) * norm.cdf(-x - _C) / norm.cdf(x - _C)
    h = (1 - odds) / (1 + odds)
    hazard = norm.pdf(x - _C) / norm.cdf(x - _C)
    return -sign * _C * h, 1 + _C**2 * (1 - h**2) - _C * (1 + h) * hazard


def _weibull(x: Array) -> tuple[Array, Array]:
    """m(x) - x and v(x), by Gauss-Legendre quadrature over |u| on each side of 0."""
    sides, nodes = np.array([[1.0], [-1.0]]), (_NODES + 1) / 2
    centre = sides * x[:, None, None]
    # The distance from x is kept apart from u, so that a huge x loses no digits of it.
    below = jnp.minimum(centre, _REACH)
    length = _REACH + jnp.maximum(below, 0)
    step = length * nodes**_CROWDING
    size, distance = centre - below + step, step - below
    log_prior = (_Q - 1) * jnp.log(size) - _C * size**_Q
    log_weights = jnp.log(length) + np.log(_WEIGHTS * nodes ** (_CROWDING - 1))
    mass = jax.nn.softmax(log_weights + log_prior - distance**2 / 2, axis=(1, 2))
    shift = jnp.sum(mass * sides * distance, axis=(1, 2))
    return shift, jnp.sum(mass * (sides * distance - shift[:, None, None]) ** 2, axis=(1, 2))
