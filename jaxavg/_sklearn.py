"""Any estimator as a scikit-learn regressor or classifier. Needs the `sklearn` extra."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxavg._fit import fit

_NESTED = "estimator__"


class _Adapter(BaseEstimator):
    """Arguments of `jaxavg.fit` as parameters, with the estimator's own nested in them."""

    def __init__(
        self,
        estimator: Any,
        *,
        intercept: bool = True,
        keep: Sequence[int] = (),
        groups: Sequence[Hashable] | None = None,
        max_terms: int | None = None,
        seed: int = 0,
    ) -> None:
        self.estimator = estimator
        self.intercept = intercept
        self.keep = keep
        self.groups = groups
        self.max_terms = max_terms
        self.seed = seed

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = _arguments(self.estimator) if deep else {}
        return super().get_params(deep) | {_NESTED + name: nested[name] for name in nested}

    def set_params(self, **params: Any) -> Self:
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

    def _new_rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False)


class Regressor(RegressorMixin, _Adapter):
    """`jaxavg.fit` behind scikit-learn's interface, with the same arguments.

    The estimator's own arguments are nested parameters, such as `estimator__penalty`. There is no
    `sample_weight`: scikit-learn takes a weight of 2 for two rows, and these criteria count one.

    Args:
        estimator, intercept, keep, groups, family, max_terms, seed: as in `fit`.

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
        keep: Sequence[int] = (),
        groups: Sequence[Hashable] | None = None,
        family: str = "gaussian",
        max_terms: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            estimator, intercept=intercept, keep=keep, groups=groups, max_terms=max_terms, seed=seed
        )
        self.family = family

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to X (n, p) and y (n,)."""
        columns, response = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2)
        self.fit_ = fit(X=columns, y=response, **self.get_params(deep=False))
        self.coef_, self.intercept_ = np.array(self.fit_.coef), float(self.fit_.intercept)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """(rows,) the mean of y."""
        X = self._new_rows(X)
        return np.array(self.fit_.predict(X))


class Classifier(ClassifierMixin, _Adapter):
    """A binomial `jaxavg.fit` behind scikit-learn's interface, for a y with any two labels.

    The log odds of `classes_[1]` are intercept_ + X coef_'. Parameters nest as in `Regressor`.

    Args:
        estimator: one that fits the binomial family.
        intercept, keep, groups, max_terms, seed: as in `fit`.

    Attributes:
        classes_: the two labels, sorted.
        coef_, intercept_: (1, p) and (1,), as in scikit-learn's `LogisticRegression`.
        fit_: the `Fit`, with the weights, the inclusion and the path.

    >>> import jaxavg as ja
    >>> model = ja.Classifier(ja.OLS()).fit([[0], [1], [2], [3]], ["no", "yes", "no", "yes"])
    >>> model.predict([[3]]).tolist(), model.predict_proba([[3]]).round(2).tolist()
    (['yes'], [[0.2, 0.8]])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to X (n, p) and the labels y (n,)."""
        columns, labels = validate_data(self, X, y, ensure_min_samples=2)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes)} classes: merge "
                "some, or wrap this in scikit-learn's OneVsRestClassifier."
            )
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}, and needs two. If these rows are "
                "a fold, split with StratifiedKFold."
            )
        self.fit_ = fit(X=columns, y=codes, family="binomial", **self.get_params(deep=False))
        self.classes_ = classes
        self.coef_ = np.array(self.fit_.coef, ndmin=2)
        self.intercept_ = np.array(self.fit_.intercept, ndmin=1)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """(rows,) the log odds of `classes_[1]`."""
        return self._new_rows(X) @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """(rows, 2) the probability of each of `classes_`."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """(rows,) the more probable label."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _arguments(estimator: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(estimator) or isinstance(estimator, type):
        return {}
    return {f.name: getattr(estimator, f.name) for f in dataclasses.fields(estimator) if f.init}
