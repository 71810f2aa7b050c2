"""Every known number of the worked MDP, to 1e-9."""

import functools

import numpy as np
import pytest

from policygrad import exact

import worked_mdp as worked
from worked_mdp import LOGITS, MDP, NEW_LOGITS, NEW_POLICY, POLICY

assert_close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("prefix", "logits"), [("", LOGITS), ("NEW_", NEW_LOGITS)])
def test_values(prefix, logits):
    policy = MDP.softmax(logits)
    found = vars(exact.evaluate(MDP, policy)) | {
        "horizon_j": exact.evaluate_horizon(MDP, policy, worked.HORIZON).j,
        "horizon_gradient": exact.gradient(MDP, logits, worked.HORIZON),
    }
    for name in "v", "q", "advantage", "occupancy", "j", "horizon_j", "horizon_gradient":
        assert_close(found[name], getattr(worked, prefix + name.upper()), err_msg=name)


def test_gradients():
    assert_close(exact.gradient(MDP, LOGITS), worked.GRADIENT)
    assert_close(exact.fisher(MDP, LOGITS), worked.FISHER)
    assert_close(exact.natural_gradient(MDP, LOGITS), worked.NATURAL_GRADIENT)
    assert_close(exact.natural_step(MDP, exact.evaluate(MDP, POLICY), worked.TRPO_KL), worked.TRPO_FULL_STEP)


def test_averages():
    average = exact.average(MDP, POLICY)
    assert_close(average.stationary, worked.STATIONARY)
    assert_close([average.reward, average.value], [worked.AVERAGE_REWARD, worked.AVERAGE_VALUE])


def test_comparison_and_bounds():
    change = exact.compare(MDP, POLICY, NEW_POLICY)
    for name, expected in (worked.COMPARISON | worked.BOUNDS).items():
        assert_close(getattr(change, name), expected, err_msg=name)


def test_a_step_back_is_bounded_from_below():
    # Every expected advantage is negative here, so a maximum without its absolute value would be wrong.
    change = exact.compare(MDP, NEW_POLICY, POLICY)
    assert_close(change.difference, worked.J - worked.NEW_J)
    assert change.b1.lower < change.difference < change.b1.upper
    assert_close(exact.return_bound(MDP, NEW_POLICY, POLICY, worked.NEW_V), change.b1)
