"""Model averaging and variable selection in JAX."""

import importlib
import os
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from jaxavg.frontend.regress import regress
    from jaxavg.frontend.regression import Regression
    from jaxavg.frontend.sklearn import Regressor as Regressor

# These need pandas, formulaic or scikit-learn, so they load on first use.
_LAZY = {
    "regress": "jaxavg.frontend.regress",
    "Regression": "jaxavg.frontend.regression",
    "Regressor": "jaxavg.frontend.sklearn",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'jaxavg' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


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
    "Regression",
    "Select",
    "Smoothed",
    "Status",
    "Stepwise",
    "continuous",
    "fit",
    "regress",
    "simplex_qp",
]
