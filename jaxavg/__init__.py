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
from jaxavg.estimators.klma import KLMA
from jaxavg.estimators.lasso import Lasso
from jaxavg.estimators.lqa import LQA
from jaxavg.estimators.mma import MMA
from jaxavg.estimators.ols import OLS
from jaxavg.estimators.select import Select
from jaxavg.estimators.smoothed import Smoothed
from jaxavg.estimators.stepwise import Stepwise
from jaxavg.frontend.simulate import sensitivity, simulate
from jaxavg.frontend.study import Study
from jaxavg.simulation.guards import DerivativeError
from jaxavg.simulation.hansen import HansenDGP
from jaxavg.simulation.linear import LinearDGP, LogisticDGP
from jaxavg.simulation.risk import risk
from jaxavg.simulation.sample import Sample, dgp
from jaxavg.simulation.split import SplitDGP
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
    "KLMA",
    "LQA",
    "MMA",
    "OLS",
    "Averaged",
    "DerivativeError",
    "Fit",
    "FitError",
    "HansenDGP",
    "Lasso",
    "LinearDGP",
    "LogisticDGP",
    "Regression",
    "Sample",
    "Select",
    "Smoothed",
    "SplitDGP",
    "Status",
    "Stepwise",
    "Study",
    "continuous",
    "dgp",
    "fit",
    "regress",
    "risk",
    "sensitivity",
    "simplex_qp",
    "simulate",
]
