"""Any estimator as a scikit-learn regressor. Needs the `sklearn` extra."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxavg._fit import fit

_NESTED = "estimator__"


class Regressor(RegressorMixin, BaseEstimator):
    """`jaxavg.fit` behind scikit-learn's interface, with the same arguments.

    The estimator's own arguments are nested parameters, such as `estimator__penalty`. There is no
    `sample_weight`: scikit-learn takes a weight of 2 for two rows, and these criteria count one.

    Args:
        estimator, intercept, keep, groups, family, seed: as in `fit`.

    Attributes:
        coef_, intercept_: in the data's units.
        fit_: the `Fit`, with the weights, the inclusion and the path.

    >>> import jaxavg as ja
    >>> model = ja.Regressor(ja.OLS()).fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.predict([[4]]).round(6).tolist()
    [9.0]
    """

    def __init__(
        self,
        estimator: Any,
        *,
        intercept: bool = True,
        keep: Any = (),
        groups: Any = None,
        family: str = "gaussian",
        seed: int = 0,
    ) -> None:
        self.estimator = estimator
        self.intercept = intercept
        self.keep = keep
        self.groups = groups
        self.family = family
        self.seed = seed

    def fit(self, X: Any, y: Any) -> Regressor:
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2)
        self.fit_ = fit(X=X, y=y, **self.get_params(deep=False))
        self.coef_, self.intercept_ = np.array(self.fit_.coef), float(self.fit_.intercept)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.fit_.predict(validate_data(self, X, reset=False)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = _arguments(self.estimator) if deep else {}
        return super().get_params(deep) | {_NESTED + name: nested[name] for name in nested}

    def set_params(self, **params: Any) -> Regressor:
        """Estimators are frozen, so a nested parameter replaces the estimator with a new one."""
        nested = {
            name.removeprefix(_NESTED): params.pop(name)
            for name in list(params)
            if name.startswith(_NESTED)
        }
        super().set_params(**params)
        known = _arguments(self.estimator)
        for name in nested.keys() - known.keys():
            raise ValueError(
                f"Invalid parameter {name!r} for {self.estimator!r}. Choose from {list(known)}."
            )
        if nested:
            self.estimator = dataclasses.replace(self.estimator, **nested)
        return self


def _arguments(estimator: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(estimator) or isinstance(estimator, type):
        return {}
    return {f.name: getattr(estimator, f.name) for f in dataclasses.fields(estimator) if f.init}
