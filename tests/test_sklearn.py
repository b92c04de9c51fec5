"""The scikit-learn regressor and classifier."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxavg as ja

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
y = X @ [2, 1, 0.2, 0] + rng.normal(size=60)
labels = np.where(y + 2 * rng.logistic(size=60) > 0, "won", "lost")


@parametrize_with_checks([ja.Regressor(ja.Select("nested"))])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Because of separation")
@parametrize_with_checks([ja.Classifier(ja.Select("nested"))])
def test_classifier_checks(estimator, check):
    check(estimator)


def test_the_full_classifier_is_logistic_regression():
    ours = ja.Classifier(ja.Select("nested", penalty=0.0)).fit(X, labels)
    theirs = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, labels)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), strict=True)
    for method in ("decision_function", "predict_proba"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), strict=True)
    assert ours.classes_.tolist() == ["lost", "won"]
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


def test_a_classifier_needs_two_classes():
    model = ja.Classifier(ja.OLS())
    with pytest.raises(ValueError, match=r"one class, 'won'.*StratifiedKFold"):
        cross_val_score(model, X, ["lost"] * 30 + ["won"] * 30, cv=KFold(2), error_score="raise")
    with pytest.raises(ValueError, match=r"3 classes.*OneVsRestClassifier"):
        model.fit(X, np.arange(60) % 3)


@pytest.mark.slow
def test_max_terms():
    for model, response in ((ja.Regressor, y), (ja.Classifier, labels)):
        fitted = model(ja.Select("nested", penalty=0.0), max_terms=2).fit(X, response)
        assert np.count_nonzero(fitted.coef_) == 2


def test_ols_scores_as_linear_regression_does():
    ours = cross_val_score(ja.Regressor(ja.OLS()), X, y, cv=3)
    assert_allclose(ours, cross_val_score(LinearRegression(), X, y, cv=3))


def test_grid_search_over_nested_parameters_in_a_pipeline():
    original = ja.MMA("nested")
    pipeline = make_pipeline(StandardScaler(), ja.Regressor(original))
    grid = {"regressor__estimator__penalty": [2, 1e6]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, y)
    good, empty = search.cv_results_["mean_test_score"]
    assert good > 0.5 > empty
    assert search.best_estimator_[-1].estimator == original
    assert_allclose(search.predict(X), ja.fit(original, X, y).fitted)


def test_parameters():
    model = ja.Regressor(ja.OLS()).set_params(estimator__lam=0.5, estimator=ja.Lasso(), keep=[0])
    assert model.get_params()["estimator__lam"] == 0.5
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(ValueError, match="Invalid parameter 'alpha'"):
        model.set_params(estimator__alpha=1)
    with pytest.raises(ValueError, match="lam must be"):
        model.set_params(estimator__lam=-1)


def half_of_ols(X, y):
    return ja.fit(ja.OLS(), X, y).coef / 2


@pytest.mark.parametrize("estimator", [ja.MMA("nested"), half_of_ols])
def test_clones_and_pickles(estimator):
    model = pickle.loads(pickle.dumps(clone(ja.Regressor(estimator)).fit(X, y)))
    expected = ja.fit(estimator, X, y)
    assert_allclose(model.predict(X), expected.fitted)
    assert_allclose(model.fit(X, y).coef_, expected.coef)
