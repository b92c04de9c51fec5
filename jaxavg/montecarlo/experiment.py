"""What a replication draws, fits and scores, and the arguments that every simulation takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_choice, require_count
from jaxavg.backend.options import DrawSettings, depends_on_batch, kind_of_key
from jaxavg.candidates.models import Models
from jaxavg.dgps.base import DGP, draw_compactly, family_of, fits_intercept, has_streams, is_dgp
from jaxavg.dgps.keys import replication_key
from jaxavg.dgps.sample import Sample, Sizes
from jaxavg.dgps.sobol import Point
from jaxavg.estimators.base import Estimator
from jaxavg.estimators.custom import as_estimator
from jaxavg.leastsq.spec import Spec, as_list
from jaxavg.montecarlo.metrics import Metric

MAX_REPS = 2**31  # a replication's index is folded into its key as 32 bits
SAMPLINGS = ("auto", "random")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Experiment:
    """One cell of a study. Its leaves are the parameters of the DGP, then of each estimator."""

    dgp: DGP
    estimators: list[Estimator]
    metrics: tuple[Metric, ...] = static()
    keep: tuple[int, ...] = static()
    groups: tuple | None = static()
    sampling: str = static()
    candidates: Models = static(default=None)  # to be scored one by one, after the estimators
    sizes: Sizes | None = None  # the real ones, if the DGP's are padded

    @classmethod
    def of(
        cls,
        dgp: DGP,
        estimators: Iterable,
        metrics: Iterable[Metric],
        keep: Any,
        groups: Any,
        sampling: str = "auto",
    ) -> Experiment:
        """From a user's arguments, which it checks."""
        require_choice("sampling", sampling, SAMPLINGS)
        if not is_dgp(dgp):
            raise ValueError(
                "dgp must be a data-generating process, such as LinearDGP(n=50, beta=[1.0]), or an "
                "instance of your own class under the @dgp decorator."
            )
        return cls(
            dgp,
            list(map(as_estimator, estimators)),
            tuple(metrics),
            tuple(as_list(keep)),
            None if groups is None else tuple(as_list(groups)),
            sampling,
        )

    @property
    def has_streams(self) -> bool:
        return self.sampling == "auto" and has_streams(self.dgp)

    def draw(self, key: Array, index: Array | int) -> Sample:
        """The sample of replication `index` of the study with this key.

        Gaussian data come as a few rotated rows, which have the sums of products of n real ones.
        """
        point = Point(key, index) if self.has_streams else None
        return draw_compactly(self.dgp, replication_key(key, index), point, self.sizes)

    def spec(self, sample: Sample) -> Spec:
        """The options that every estimator is fitted with."""
        intercept, family = fits_intercept(self.dgp, sample), family_of(self.dgp)
        return Spec.build(sample.X.shape[1], intercept, self.keep, self.groups, family)


def check_reps(reps: int, chunk: int | None = None) -> None:
    require_count("reps", reps, 1)
    if reps > MAX_REPS:
        raise ValueError(f"reps is limited to {MAX_REPS:,}. For more, pool runs with other seeds.")
    if chunk is not None:
        require_count("chunk", chunk, 1)


def key_of_seed(seed: int) -> Array:
    require_count("seed", seed, 0)
    if seed >= 2 ** (63 if DrawSettings.current().float64 else 32):
        raise ValueError(f"seed is too large: {seed}. Use one below 2**32.")
    return as_key(jax.random.key(seed))


def as_key(key: Any) -> Array:
    """One typed key, from that or from what `jax.random.PRNGKey` gives."""
    if isinstance(key, Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(jnp.asarray(key))
    is_key = isinstance(key, Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not is_key or key.shape:
        raise ValueError("key must be one JAX random key, such as jax.random.key(0).")
    if depends_on_batch(key):
        raise ValueError(
            f"The draws from a key of kind {kind_of_key(key)!r} depend on how replications are "
            "batched. Use JAX's default kind, 'threefry2x32', in the key and in the setting "
            "jax_default_prng_impl."
        )
    return key
