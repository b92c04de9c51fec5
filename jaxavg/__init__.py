"""Model averaging and variable selection in JAX."""

import importlib
import os
from typing import TYPE_CHECKING, Any

import jax

from jaxavg._fit import fit
from jaxavg._risk import risk
from jaxavg._sensitivity import sensitivity
from jaxavg._simulate import simulate
from jaxavg.backend.cache import use_cache
from jaxavg.backend.guards import DerivativeError
from jaxavg.candidates.base import Candidates
from jaxavg.dgps.base import dgp
from jaxavg.dgps.hansen import HansenDGP
from jaxavg.dgps.linear import LinearDGP, LogisticDGP
from jaxavg.dgps.sample import Sample
from jaxavg.dgps.split import SplitDGP
from jaxavg.estimators.averaged import Averaged
from jaxavg.estimators.base import continuous, estimator
from jaxavg.estimators.bayes import Bayes
from jaxavg.estimators.data import Data
from jaxavg.estimators.intervals import Intervals
from jaxavg.estimators.jma import JMA
from jaxavg.estimators.klma import KLMA
from jaxavg.estimators.lasso import Lasso
from jaxavg.estimators.lqa import LQA
from jaxavg.estimators.mma import MMA
from jaxavg.estimators.ols import OLS
from jaxavg.estimators.select import Select
from jaxavg.estimators.smoothed import Smoothed
from jaxavg.estimators.stepwise import Stepwise
from jaxavg.estimators.wals import WALS
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import FitError, Status
from jaxavg.reports.study import Study
from jaxavg.solvers.simplex_qp import simplex_qp
lazy from jaxavg._backtest import backtest
lazy from jaxavg._regress import regress
lazy from jaxavg._search import crossing, tune, worst_case
lazy from jaxavg.reports.backtest import Backtest
lazy from jaxavg.reports.comparison import side_by_side
lazy from jaxavg.reports.optimum import Optimum
lazy from jaxavg.reports.regression import Regression

if TYPE_CHECKING:
    from jaxavg._sklearn import Classifier as Classifier
    from jaxavg._sklearn import Regressor as Regressor


def __getattr__(name: str) -> Any:
    # A lazy import would be listed, and `help` would then fail without scikit-learn.
    if name not in ("Classifier", "Regressor"):
        raise AttributeError(f"module 'jaxavg' has no attribute {name!r}")
    return getattr(importlib.import_module("jaxavg._sklearn"), name)


if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

__all__ = [
    "JMA",
    "KLMA",
    "LQA",
    "MMA",
    "OLS",
    "WALS",
    "Averaged",
    "Backtest",
    "Bayes",
    "Candidates",
    "Data",
    "DerivativeError",
    "Fit",
    "FitError",
    "HansenDGP",
    "Intervals",
    "Lasso",
    "LinearDGP",
    "LogisticDGP",
    "Optimum",
    "Regression",
    "Sample",
    "Select",
    "Smoothed",
    "SplitDGP",
    "Status",
    "Stepwise",
    "Study",
    "backtest",
    "continuous",
    "crossing",
    "dgp",
    "estimator",
    "fit",
    "regress",
    "risk",
    "sensitivity",
    "side_by_side",
    "simplex_qp",
    "simulate",
    "tune",
    "use_cache",
    "worst_case",
]
