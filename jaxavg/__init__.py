"""Model averaging and variable selection in JAX."""

import os

import jax

from jaxavg.core.fit import Fit
from jaxavg.core.status import FitError, Status
from jaxavg.estimators.averaged import Averaged
from jaxavg.estimators.base import continuous
from jaxavg.estimators.fitting import fit
from jaxavg.estimators.jma import JMA
from jaxavg.estimators.lasso import Lasso
from jaxavg.estimators.lqa import LQA
from jaxavg.estimators.mma import MMA
from jaxavg.estimators.ols import OLS
from jaxavg.estimators.select import Select
from jaxavg.estimators.smoothed import Smoothed
from jaxavg.estimators.stepwise import Stepwise
from jaxavg.solvers.simplex import simplex_qp

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

__all__ = [
    "JMA",
    "LQA",
    "MMA",
    "OLS",
    "Averaged",
    "Fit",
    "FitError",
    "Lasso",
    "Select",
    "Smoothed",
    "Status",
    "Stepwise",
    "continuous",
    "fit",
    "simplex_qp",
]
