import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import optimize, special

from policygrad import exact

import worked_mdp as worked
from finite_mdps import cases
from worked_mdp import LOGITS, MDP, POLICY

NEVER_WORSE = [exact.line_search, exact.natural_ascent, exact.penalised_ascent]


@pytest.mark.parametrize("method", [*NEVER_WORSE, exact.gradient_ascent, exact.trpo])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_defaults_reach_the_optimum_at_any_reward_scale(method, scale):
    mdp = MDP.replace(rewards=scale * MDP.rewards)
    history = method(mdp, LOGITS, 100 if method is exact.penalised_ascent else 25)
    assert history.j[0] == pytest.approx(scale * worked.J)
    assert history.j[-1] == pytest.approx(exact.optimum(mdp).j, rel=1e-6)
    assert history.j[-1] == pytest.approx(exact.evaluate(mdp, history.policy).j)
    differences = [change.difference for change in history.comparisons]
    np.testing.assert_allclose(differences, np.diff(history.j), atol=1e-9 * scale)


@pytest.mark.parametrize("method", NEVER_WORSE)
@given(cases())
def test_the_return_never_falls(method, case):
    mdp, _, logits, _ = case
    assert (np.diff(method(mdp, logits, 4).j) >= -1e-10).all()


def test_a_given_rate_is_used_as_it_is():
    for method, slope in (
        (exact.gradient_ascent, worked.GRADIENT),
        (exact.natural_ascent, worked.NATURAL_GRADIENT),
    ):
        np.testing.assert_allclose(method(MDP, LOGITS, 1, rate=0.03).logits[1], LOGITS + 0.03 * slope)


def test_line_search_keeps_the_best_rate():
    # The second-best action has the steepest logit, so the largest rate commits to it.
    bandit, logits = exact.MDP(np.ones((1, 3, 1)), [[10, 9, 0]], [1], 0), np.log([[0.1, 0.5, 0.4]])
    history = exact.line_search(bandit, logits, 1, rates=[0.1, 2, 1000])
    np.testing.assert_allclose(history.logits[1], logits + 2 * exact.gradient(bandit, logits))


@given(cases())
def test_trpo_raises_the_surrogate_within_its_kl(case):
    mdp, _, logits, _ = case
    for change in exact.trpo(mdp, logits, 4, max_kl=0.05).comparisons:
        assert change.surrogate > 0
        assert change.mean_kl <= 0.05


def test_trpo_halves_a_step_that_goes_too_far():
    assert exact.compare(MDP, POLICY, MDP.softmax(LOGITS + worked.TRPO_FULL_STEP)).mean_kl > worked.TRPO_KL
    history = exact.trpo(MDP, LOGITS, 1, max_kl=worked.TRPO_KL)
    np.testing.assert_allclose(history.logits[1], LOGITS + worked.TRPO_FULL_STEP / 2, atol=1e-9)


@settings(max_examples=15)
@given(cases())
def test_the_penalised_update_maximises_the_lower_bound(case):
    mdp, _, logits, _ = case
    at = exact.evaluate(mdp, mdp.softmax(logits))
    size, sums = at.policy.size, np.kron(np.eye(mdp.n_states), np.ones(mdp.n_actions))
    gain = (at.occupancy[:, None] * at.advantage).ravel() / (1 - mdp.gamma)
    penalty = 4 * mdp.gamma * np.abs(at.advantage).max() / (1 - mdp.gamma) ** 2

    def loss(alpha):  # a linear programme in the probability that each action gains and loses
        limits = [(0, None)] * size + [(0, p) for p in at.policy.ravel()]
        moved = np.hstack([sums, 0 * sums]), np.full(mdp.n_states, alpha)
        balanced = np.hstack([sums, -sums]), np.zeros(mdp.n_states)
        return optimize.linprog([*-gain, *gain], *moved, *balanced, limits).fun + penalty * alpha**2

    best = -optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-7}).fun
    change = exact.compare(mdp, at.policy, exact.penalised_ascent(mdp, logits, 1).policy)
    assert change.b3.lower == pytest.approx(best, abs=1e-5)


@given(cases())
def test_soft_policy_iteration_reaches_the_soft_optimum(case):
    mdp, logits, _, _ = case
    at = exact.evaluate_soft(mdp, exact.soft_policy_iteration(mdp, logits, 8, temperature=0.7).policy, 0.7)
    np.testing.assert_allclose(at.q, mdp.rewards + mdp.gamma * mdp.transitions @ at.v, atol=1e-9)
    np.testing.assert_allclose(at.v, 0.7 * special.logsumexp(at.q / 0.7, axis=1), atol=1e-9)


def test_the_optimum_is_the_best_deterministic_policy():
    every = [
        exact.evaluate(MDP, np.eye(2)[list(actions)]).v for actions in itertools.product([0, 1], repeat=3)
    ]
    np.testing.assert_allclose(exact.optimum(MDP).v, np.max(every, 0))


@pytest.mark.parametrize("method", [*NEVER_WORSE, exact.gradient_ascent, exact.trpo])
def test_there_is_no_step_without_rewards(method):
    assert method(MDP.replace(rewards=np.zeros((3, 2))), LOGITS).j.tolist() == [0]
