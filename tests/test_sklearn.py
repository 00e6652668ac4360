import numpy as np
import pandas as pd
import pytest
from reference import assert_batch, blobs
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from elmhead.sklearn import OSELMClassifier, OSELMRegressor


@parametrize_with_checks([OSELMClassifier(), OSELMRegressor()])
def test_scikit_learn_accepts_the_estimators(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_of_data_frames():
    iris = load_iris(as_frame=True)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), OSELMClassifier())
    search = GridSearchCV(pipeline, {"oselmclassifier__hidden": [1, 30]}, scoring="neg_log_loss")
    search.fit(iris.data, pd.Series(iris.target_names[iris.target]))
    assert search.best_params_ == {"oselmclassifier__hidden": 30}
    assert search.predict(iris.data[:1]) == ["setosa"]


def test_a_uniform_weight_changes_nothing():
    x, y = blobs()
    heavy, plain = OSELMClassifier().fit(x, y, np.full(300, 100)), OSELMClassifier().fit(x, y)
    np.testing.assert_allclose(heavy.predict_proba(x), plain.predict_proba(x), atol=1e-8)


def test_reordered_columns_are_refused():
    x, y = load_iris(as_frame=True, return_X_y=True)
    with pytest.raises(ValueError, match="same order"):
        OSELMRegressor(20).fit(x, y).predict(x[x.columns[::-1]])


def test_partial_fit_needs_no_list_of_classes():
    x, y = blobs()
    estimator = OSELMClassifier(30).partial_fit(x[y < 2], y[y < 2]).partial_fit(x[y == 2], y[y == 2])
    assert_batch(estimator.head_, x, y)
    with pytest.raises(ValueError, match="NaN in row 0"):
        estimator.partial_fit(np.full((1, 8), np.nan), y[:1])


def test_partial_fit_follows_sgd_classifier_on_classes_and_parameters():
    x, y = blobs()
    estimator = OSELMClassifier(30).partial_fit(x[y > 0], y[y > 0], classes=[0, 1, 2])
    assert estimator.classes_.tolist() == [0, 1, 2] and estimator.predict_proba(x).shape == (300, 3)
    assert estimator.set_params(ridge=7.0).partial_fit(x[y == 0], y[y == 0]).ridge_ == 7
    assert_batch(estimator.head_, x, y)
    with pytest.raises(ValueError, match="hidden cannot change"):
        estimator.set_params(hidden=5).partial_fit(x, y)
    misspelt = OSELMClassifier(30, class_weight={7: 2.0})
    for learn in (lambda: misspelt.fit(x, y), lambda: misspelt.partial_fit(x, y, classes=[0, 1, 2])):
        with pytest.raises(ValueError, match="not in class_weight"):
            learn()
