import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from elmhead.model.judged import Judged
from elmhead.model.measures import measures

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
SEEDS, ROWS = st.integers(0, 1000), st.integers(1, 40)


def judge(task, classes, truth, scores, probabilities=None, lower=None, upper=None):
    arrays = (
        None if part is None else np.array(part) for part in (classes, truth, scores, probabilities, lower, upper)
    )
    return Judged(task, *arrays, np.arange(len(truth)) == 0)


def plain(judged):
    found = measures(judged)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    return found


def assert_classes(found, names, truth, predicted, labels):
    expected = metrics.precision_recall_fscore_support(truth, predicted, labels=labels, zero_division=np.nan)
    for key, values in zip(("precision", "recall", "rows"), (*expected[:2], expected[3]), strict=True):
        np.testing.assert_allclose(np.array([found["classes"][name][key] for name in names], float), values)


@settings(max_examples=25)
@given(SEEDS, ROWS, st.integers(2, 4))
def test_classes_are_measured_as_scikit_learn_does(seed, rows, count):
    random, names = np.random.default_rng(seed), np.array(list("abcd")[:count])
    truth, scores = random.choice(names, rows), random.integers(1, 5, (rows, count)).astype(float)  # with ties
    chances, predicted = scores / scores.sum(1, keepdims=True), names[scores.argmax(1)]
    found = plain(judge("classification", names, truth, scores, chances))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found["majority_baseline"] == max(np.mean(truth == name) for name in names)
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, chances, labels=names))
    assert_classes(found, names, truth, predicted, names)
    for one in found["confusions"]:
        assert one["rows"] == np.sum((truth == one["label"]) & (predicted == one["predicted"]))
    if count == 2 and len(set(truth)) == 2:
        is_positive, chance = truth == found["positive"], chances[:, "ab".index(found["positive"])]
        assert is_positive.mean() <= 0.5
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(is_positive, chance))
        assert found["average_precision"] == pytest.approx(metrics.average_precision_score(is_positive, chance))
    else:
        assert found.get("auc") is None


@settings(max_examples=12)
@given(SEEDS, ROWS)
def test_several_labels_are_measured_as_scikit_learn_does(seed, rows):
    random = np.random.default_rng(seed)
    truth, scores = random.integers(2, size=(rows, 3)), random.random((rows, 3)).round(1)
    truth[0, 0] = 1
    found, predicted = plain(judge("multilabel", list("abc"), truth, scores, scores)), scores > 0.5
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found["majority_baseline"] == max((truth == row).all(1).mean() for row in truth)
    for mean in ("micro", "macro"):
        expected = metrics.f1_score(truth, predicted, average=mean, zero_division=np.nan)
        assert found[f"{mean}_f1"] == pytest.approx(expected)
    each = [metrics.average_precision_score(*pair) for pair in zip(truth.T, scores.T, strict=True) if pair[0].any()]
    assert found["mean_average_precision"] == pytest.approx(np.mean(each))
    assert_classes(found, "abc", truth, predicted, None)


@settings(max_examples=12)
@given(SEEDS, st.integers(2, 40), st.sampled_from([(), (1,), (3,)]))
def test_numbers_are_measured_as_scikit_learn_does(seed, rows, targets):
    truth, noise = np.random.default_rng(seed).normal(size=(2, rows, *targets))
    scores = (truth + noise).reshape(rows, -1)
    found = plain(judge("regression", [0], truth, scores, None, scores - 1, scores + 1))
    assert found["rmse"] ** 2 == pytest.approx(metrics.mean_squared_error(truth, scores))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(truth, scores))
    assert found["r2"] == pytest.approx(metrics.r2_score(truth, scores))
    assert found["baseline_rmse"] ** 2 == pytest.approx(np.mean((truth - truth.mean(0)) ** 2))
    assert found["interval_coverage"] == np.mean(abs(noise) <= 1)


def test_a_constant_target_has_no_r2():
    assert plain(judge("regression", [0], [0.1] * 3, [0.0, 0.1, 0.2]))["r2"] is None


def test_a_class_that_the_model_lacks_is_a_mistake_and_calibration_weighs_its_bins():
    chances = [[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]]
    judged = judge("classification", [3, 7], [3, 5, 7, 7], chances, chances)
    found = plain(judged)
    assert (found["accuracy"], found["unknown_rows"], found["learned_rows"]) == (0.75, 1, 1)
    assert found["classes"]["5"] == {"rows": 1, "precision": None, "recall": 0}
    assert found["confusions"] == [{"label": 5, "predicted": 3, "rows": 1}]
    assert found["calibration_error"] == pytest.approx((0.45 + 0.35) / 2)
    np.testing.assert_allclose(judged.suspicion(), [-0.9, 0.95, -0.3, -0.3])
    assert judged.suggested().tolist() == [3, 3, 7, 7]


def test_suspicion_of_several_labels_and_of_numbers():
    labels = judge("multilabel", ["a", "b"], [[1, 0], [1, 0]], [[1.4, 0.1], [0.2, 0.3]])
    np.testing.assert_allclose(labels.suspicion(), [0.1, 0.8])
    numbers = judge("regression", [0], [1, 5], [2.0, 2.0], None, [0.0, 1.0], [4.0, 3.0])
    np.testing.assert_allclose(numbers.suspicion(), [0.5, 3])
    assert labels.wrong.tolist() == numbers.wrong.tolist() == [False, True]
