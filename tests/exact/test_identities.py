"""Identities and bounds on random MDPs, each against a plain dense computation of its other side."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import special

from policygrad import UsageError, exact

from finite_mdps import cases, central_differences
from worked_mdp import MDP, POLICY

assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9)
assert_slope = functools.partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-7)
fewer = settings(max_examples=10)


def chain(mdp, policy):
    return np.einsum("sa,sat->st", policy, mdp.transitions)


def at_logits(mdp, logits):
    return exact.evaluate(mdp, mdp.softmax(logits))


def assert_ascending(*values):
    for low, high in itertools.pairwise(values):
        assert low <= high + 1e-9 * (1 + abs(high)), values


@given(cases())
def test_values_and_occupancy_are_their_series(case):
    mdp, logits, _, _ = case
    at = at_logits(mdp, logits)
    series, power = np.eye(mdp.n_states), mdp.gamma * chain(mdp, at.policy)
    for _ in range(13):  # doubles the number of terms
        series, power = series + power @ series, power @ power
    rewards = (at.policy * mdp.rewards).sum(1)
    assert_close(at.v, series @ rewards)
    assert_close(at.occupancy, (1 - mdp.gamma) * mdp.start @ series)
    assert_close(at.j, at.occupancy @ rewards / (1 - mdp.gamma))
    assert_close(at.occupancy.sum(), 1)
    assert_close((at.policy * at.advantage).sum(1), 0)


@fewer
@given(cases())
def test_gradients_are_the_slopes_of_their_objectives(case):
    mdp, logits, _, _ = case

    def objectives(logits):
        policy = mdp.softmax(logits)
        average, at = exact.average(mdp, policy), exact.evaluate(mdp, policy)
        return [at.j, exact.evaluate_horizon(mdp, policy, 3).j, average.reward, average.stationary @ at.v]

    average = exact.average(mdp, mdp.softmax(logits))
    found = [exact.gradient(mdp, logits, horizon) for horizon in (None, 3)]
    found += [average.reward_gradient, average.value_gradient]
    assert_slope(np.stack(found, -1), central_differences(objectives, logits, 1e-4))


def test_values_within_a_horizon_count_only_the_steps_left():
    at = exact.evaluate_horizon(MDP, POLICY, 4)
    assert_close(at.q[3], MDP.rewards)
    assert_close(at.v[1], exact.evaluate_horizon(MDP, POLICY, 3).v[0])
    assert_close(exact.evaluate_horizon(MDP, POLICY, 400).v[0], exact.evaluate(MDP, POLICY).v)


@given(cases())
def test_average_objectives(case):
    mdp, logits, _, _ = case
    at = at_logits(mdp, logits)
    average, moves = exact.average(mdp, at.policy), chain(mdp, at.policy)
    w, rewards = average.stationary, (at.policy * mdp.rewards).sum(1)
    assert_close(w @ moves, w)
    assert_close(w.sum(), 1)
    assert_close(average.value, w @ at.v)
    assert_close(average.value, exact.evaluate(mdp.replace(start=w), at.policy).j)
    assert_close((np.eye(len(w)) - moves + w) @ average.differential, rewards - average.reward)
    far_sighted = exact.evaluate(mdp.replace(gamma=1 - 1e-7), at.policy)
    assert 1e-7 * far_sighted.j == pytest.approx(average.reward, abs=1e-5)


def test_averages_of_a_periodic_chain_with_a_transient_state():
    mdp = exact.MDP(np.eye(3)[[1, 2, 1], None], [[100], [1], [3]], [1, 0, 0], 0.5)
    average = exact.average(mdp, np.ones((3, 1)))
    assert_close(average.stationary, [0, 0.5, 0.5])
    assert_close(average.reward, 2)


def test_averages_need_one_recurrent_class():
    with pytest.raises(UsageError, match="states 0 and 1 never reach each other"):
        exact.average(exact.MDP(np.eye(2)[:, None], [[0], [1]], [1, 0], 0.5), [[1], [1]])


@given(cases())
def test_shaping_shifts_the_return_and_keeps_the_advantages(case):
    mdp, logits, _, rng = case
    at, f = at_logits(mdp, logits), 5 * rng.normal(size=mdp.n_states)
    shaped = at_logits(mdp.replace(rewards=exact.shaped_rewards(mdp, f)), logits)
    assert_close(shaped.j + mdp.start @ f, at.j)
    assert_close(shaped.advantage, at.advantage)
    assert_close(exact.shaped_rewards(mdp, at.v), at.advantage)


@settings(max_examples=200)
@given(cases())
def test_the_performance_difference_and_every_bound(case):
    mdp, logits, new_logits, rng = case
    old, new = at_logits(mdp, logits), at_logits(mdp, new_logits)
    change = exact.compare(mdp, old.policy, new.policy)
    assert_close(change.difference, new.j - old.j)
    assert_close(change.surrogate, old.occupancy @ (new.policy * old.advantage).sum(1))

    before, after = chain(mdp, old.policy).T, chain(mdp, new.policy).T
    shift = np.linalg.solve(np.eye(len(after)) - mdp.gamma * after, (after - before) @ old.occupancy)
    assert_close(new.occupancy - old.occupancy, mdp.gamma * shift)
    assert_ascending(change.occupancy_shift, change.occupancy_shift_bound)
    assert_ascending(change.epsilon, change.epsilon_bound)

    b1, b2, b3, b4, b5 = (bound.radius for bound in change.bounds.values())
    assert_ascending(abs(change.gap), b1, b2, b3, b4)
    assert_ascending(b2, b5)
    critic = old.v + rng.normal(size=mdp.n_states) * rng.choice([0.1, 10])
    for bound in *change.bounds.values(), exact.return_bound(mdp, old.policy, new.policy, critic):
        assert_ascending(bound.lower, new.j - old.j, bound.upper)


@given(cases())
def test_the_new_policys_values_make_the_return_bound_exact(case):
    mdp, logits, new_logits, _ = case
    old, new = at_logits(mdp, logits), at_logits(mdp, new_logits)
    assert_close(exact.return_bound(mdp, old.policy, new.policy, new.v), [0, new.j - old.j, new.j - old.j])


@pytest.mark.parametrize("gamma", [0, 0.9])
def test_bounds_stay_true_when_the_kl_is_infinite(gamma):
    change = exact.compare(MDP.replace(gamma=gamma), POLICY, np.eye(2)[[0, 1, 0]])
    assert change.mean_kl == np.inf
    for bound in change.bounds.values():
        assert bound.lower - 1e-12 <= change.difference <= bound.upper + 1e-12


@fewer
@given(cases())
def test_the_surrogate_touches_the_return(case):
    mdp, logits, _, _ = case
    policy = mdp.softmax(logits)
    assert exact.compare(mdp, policy, policy).surrogate == 0
    slope = central_differences(lambda new: exact.compare(mdp, policy, mdp.softmax(new)).surrogate, logits)
    assert_slope(slope, (1 - mdp.gamma) * exact.gradient(mdp, logits))


@given(cases())
def test_the_fisher_matrix_is_the_curvature_of_the_kl(case):
    mdp, logits, _, rng = case
    fisher, step = exact.fisher(mdp, logits), 1e-3 * rng.normal(size=mdp.shape)
    kls = [exact.compare(mdp, mdp.softmax(logits), mdp.softmax(logits + s)).mean_kl for s in (step, -step)]
    assert sum(kls) == pytest.approx(step.ravel() @ fisher @ step.ravel(), rel=1e-4, abs=1e-14)
    solved = np.linalg.pinv(fisher, rtol=1e-12) @ exact.gradient(mdp, logits).ravel()
    assert_slope(exact.natural_gradient(mdp, logits).ravel(), solved)


def test_the_natural_gradient_leaves_unvisited_states_alone():
    mdp = exact.MDP(np.eye(2)[[[0, 0], [0, 1]]], [[1, 0], [0, 5]], [1, 0], 0.5)
    assert_close(exact.natural_gradient(mdp, np.zeros((2, 2))), [[1, -1], [0, 0]])


@given(cases())
def test_tilted_policies_maximise_their_objectives(case):
    mdp, logits, _, rng = case
    at, temperature = at_logits(mdp, logits), rng.uniform(0.5, 3)
    tilted, boltzmann = exact.tilted(at.policy, at.advantage, temperature), exact.boltzmann(at.q, temperature)
    # At a maximum over the simplex, the objective's slope is the same for every action.
    for slope in (
        at.advantage - temperature * np.log(tilted / at.policy),
        at.q - temperature * np.log(boltzmann),
    ):
        assert_close(np.ptp(slope, axis=1), 0)
    kl = special.rel_entr(at.policy, boltzmann).sum(1)
    assert_close(exact.kl_to_boltzmann(at.policy, at.q, temperature), kl)
    assert_close(exact.kl_to_boltzmann(boltzmann, at.q, temperature), 0)
