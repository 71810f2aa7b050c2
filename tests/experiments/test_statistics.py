import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from simulated_scores import SHAPES, coverage

from policygrad.experiments import statistics
from policygrad.experiments.statistics import Estimate

SCORES = st.lists(st.integers(-5, 5).map(float) | st.floats(-1e6, 1e6), min_size=5, max_size=30)
LOCATIONS = statistics.mean, statistics.interquartile_mean


@pytest.mark.parametrize("shape", SHAPES)
def test_intervals_cover_near_their_stated_rate_at_ten_runs(shape):
    rates = coverage(SHAPES[shape], experiments=500, resamples=500)
    assert rates.min() >= 0.91
    # Between two even modes, the mean's interval errs on the safe side.
    assert rates[1 if shape == "two modes, 50:50" else 0 :].max() <= 0.99


def test_the_mean_of_many_normal_scores_has_students_interval():
    scores = np.random.default_rng(0).normal(size=200)
    exact = scipy.stats.t.interval(0.95, 199, scores.mean(), scipy.stats.sem(scores))
    assert statistics.mean(scores)[1:] == pytest.approx(exact, abs=0.01)


@given(SCORES)
def test_the_interquartile_mean_trims_exactly_a_quarter_from_each_end(scores):
    expected = scipy.stats.trim_mean(np.repeat(scores, 4), 0.25)
    assert statistics.interquartile_mean(scores).value == pytest.approx(expected, abs=1e-6)


@given(SCORES, SCORES)
def test_the_probability_of_improvement_is_mann_and_whitneys(first, second):
    value, low, high = statistics.probability_of_improvement(first, second)
    assert value == pytest.approx(
        scipy.stats.mannwhitneyu(first, second).statistic / len(first) / len(second)
    )
    assert 0 <= low <= value <= high <= 1
    assert low < high
    assert statistics.probability_of_improvement(second, first) == pytest.approx(
        (1 - value, 1 - high, 1 - low)
    )


@given(SCORES)
def test_an_interval_holds_its_value_within_the_scores_whatever_their_order(scores):
    for estimate in LOCATIONS:
        value, low, high = estimate(scores)
        assert estimate(scores[::-1]) == (value, low, high)
        assert np.all(np.diff([min(scores), low, value, high, max(scores)]) >= -1e-6)


def test_leading_axes_are_separate_experiments():
    scores = np.random.default_rng(0).normal(size=(3, 7))
    for estimate in LOCATIONS:
        np.testing.assert_allclose(np.transpose(estimate(scores)), [estimate(row) for row in scores])


def test_too_few_runs_get_a_value_and_a_caution_but_no_interval():
    few = [1.0, 2.0, 3.0, 10.0]
    estimates = [estimate(few) for estimate in LOCATIONS] + [
        statistics.probability_of_improvement(few, [2] * 9)
    ]
    np.testing.assert_array_equal(estimates, [[value, np.nan, np.nan] for value in (4, 2.5, 0.625)])
    assert "for any interval" in statistics.caution(4)
    assert "Too few runs (9)" in statistics.caution(9)
    assert statistics.caution(10) is None


def test_margins_add_as_squares():
    estimates = [Estimate(0.5, 0.2, 0.56), Estimate(0.7, 0.3, 0.78)]
    assert statistics.average(estimates) == pytest.approx((0.6, 0.35, 0.65))
