import numpy as np
import pytest
from scipy import stats

from stylebert.inference.jackknife import GROUPS, covariances, mean_score, task_score
from stylebert.studies.statistics import compare
from stylebert.tasks import TASKS, Record


def exact(*values):
    """Scores that no choice of rows would change."""
    return [{"value": value, "replicates": [value] * GROUPS, "groups": GROUPS} for value in values]


def test_without_luck_in_the_rows_the_interval_is_the_paired_t_tests():
    values, control = [1.0, 2.5, 2.9], [1.2, 2.6, 3.5]
    result = compare(exact(*values), exact(*control))
    expected = stats.ttest_rel(values, control).confidence_interval()
    assert (result["low"], result["high"]) == pytest.approx(tuple(expected))
    assert compare(exact(1.0), exact(2.0)) == {"mean": 1, "spread": None, "difference": -1, "low": None, "high": None}


def test_with_seeds_that_agree_the_interval_is_the_t_tests_over_rows():
    values, control = np.random.default_rng(0).normal(size=(2, GROUPS))
    result = compare(*([mean_score(side, np.arange(GROUPS))] * 3 for side in (values, control)))
    expected = stats.ttest_rel(values, control).confidence_interval()
    assert (result["low"], result["high"]) == pytest.approx(tuple(expected))


def test_the_jackknife_of_an_accuracy_is_its_standard_error():
    task = TASKS["classify"](TASKS["classify"].Settings())
    right = np.random.default_rng(0).random(GROUPS) < 0.7
    records = [Record("", (str(row),), "a") for row in range(GROUPS)]
    score = task_score(task, "accuracy", records, [{"label": "a" if is_right else "b"} for is_right in right])
    assert score["value"] == pytest.approx(right.mean())
    assert covariances(np.array([score["replicates"]])).item() == pytest.approx(stats.sem(right) ** 2)


@pytest.mark.parametrize(("by_seed", "by_row"), [(0.1, 0.0), (0.0, 1.0), (0.05, 0.7)])
def test_the_interval_holds_the_true_difference_and_the_detectable_one_is_seen(by_seed, by_row):
    random, groups, results = np.random.default_rng(0), np.arange(200) % GROUPS, []
    for _ in range(400):
        rows = random.normal(0, by_seed, (5, 1)) + random.normal(0, by_row, 200) + random.normal(0, 0.5, (5, 200))
        results.append(compare([mean_score(own, groups) for own in rows], exact(*[0] * 5)))
    low, high, detectable = np.array([[result[key] for result in results] for key in ("low", "high", "detectable")])
    assert 0.92 < np.mean((low <= 0) & (high >= 0)) < 0.99
    assert 0.72 < np.mean(low + detectable.mean() > 0) < 0.92
