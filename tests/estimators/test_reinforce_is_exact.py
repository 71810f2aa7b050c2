"""The mean of `Reinforce.gradient`, which `update` calls, over every episode that can happen."""

import functools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

import policygrad as pg
from policygrad.algorithms.common.episodic import distribution_of, policy_gradient
from policygrad.batch import Batch
from policygrad.envs.spaces import Spaces
from policygrad.maths import advantages, baselines, estimators
from policygrad.maths.distributions import Categorical, Distribution, Gaussian

import worked_mdp as worked
from all_episodes import (
    TABULAR,
    assert_exact,
    episodes,
    groups,
    random_problem,
    random_state,
    table,
    tabular_state,
)

pytestmark = pytest.mark.usefixtures("float64")
ALONE = [(returns, baseline) for returns in ("full", "reward-to-go") for baseline in ("none", "value")]
ALONE.append(("reward-to-go", "action-dependent"))
FROM_OTHERS = [
    (returns, baseline)
    for returns in ("full", "reward-to-go")
    for baseline in ("mean", "optimal", "optimal-per-coordinate")
]


@functools.cache
def estimator(returns, baseline, outer_discount=True):
    settings = TABULAR | {"returns": returns, "baseline": baseline, "outer_discount": outer_discount}
    return jax.jit(jax.vmap(pg.Reinforce(**settings).gradient, (None, 0)))


def estimates(options, mdp=worked.MDP, logits=worked.LOGITS, horizon=worked.HORIZON, size=1):
    batches, probability = groups(*episodes(mdp, mdp.softmax(logits), horizon), size)
    return np.asarray(table(estimator(*options)(tabular_state(logits), batches))), probability


def mean(values, probability):
    return np.tensordot(probability, values, 1)


def trace(values, probability):
    return mean((values - mean(values, probability)) ** 2, probability).sum()


@pytest.mark.parametrize("options", ALONE)
def test_one_episode_is_unbiased(options):
    assert_exact(mean(*estimates(options)), worked.HORIZON_GRADIENT)


@pytest.mark.parametrize("options", FROM_OTHERS)
def test_a_baseline_from_the_other_episode_of_a_pair_is_unbiased(options):
    for mdp, logits in [(worked.MDP, worked.LOGITS), random_problem(0)[:2]]:
        assert_exact(mean(*estimates(options, mdp, logits, 3, size=2)), pg.exact.gradient(mdp, logits, 3))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(ALONE))
def test_episodes_of_any_length_are_unbiased(seed, options):
    mdp, logits, _ = random_problem(seed)
    assert_exact(mean(*estimates(options, mdp, logits)), pg.exact.gradient(mdp, logits, worked.HORIZON))


def test_dropping_the_outer_discount_is_biased():
    error = mean(*estimates(("reward-to-go", "none", False))) - worked.HORIZON_GRADIENT
    assert np.linalg.norm(error) / np.linalg.norm(worked.HORIZON_GRADIENT) == pytest.approx(0.162, abs=5e-4)


def test_the_optimal_baselines_have_the_least_variance():
    x, probability = estimates(("full", "none"))
    batches, _ = groups(*episodes(worked.MDP, worked.POLICY, worked.HORIZON), 1)
    score = functools.partial(policy_gradient, tabular_state(worked.LOGITS).policy)
    y = np.asarray(table(jax.jit(jax.vmap(score))(batches, np.ones(batches.mask.shape))))
    x, y = x.reshape(-1, 6), y.reshape(-1, 6)
    scalar, each = (
        np.asarray(baselines.optimal(x, y, it, lambda v: probability @ v)) for it in (False, True)
    )
    traces = [trace(x - baseline * y, probability) for baseline in (0, worked.HORIZON_J, scalar, each)]
    np.testing.assert_allclose(traces, [7.015271, 5.187701, 5.025641, 4.901946], atol=1e-6)


@pytest.mark.parametrize("baseline", ["mean", "optimal", "optimal-per-coordinate"])
def test_each_episode_gets_the_baseline_that_the_others_suggest(baseline):
    batch, _ = episodes(worked.MDP, worked.POLICY, 3)
    batch = jax.tree.map(lambda array: array[:, [5, 100, 131, 200]], batch)
    visits = np.eye(3)[batch.observation[0]]
    surprise = np.eye(2)[batch.action[..., 0].astype(int)] - worked.POLICY[batch.observation[0]]
    in_table = np.einsum("tes,tea->esa", visits, surprise).reshape(4, 6)
    scores = np.hstack([in_table, surprise.sum(0)])  # the head's weights, and then its bias
    returns = 0.9 ** np.arange(3) @ batch.reward
    says = {"mean": 1, "optimal": (scores**2).sum(1, keepdims=True)}.get(baseline, scores**2) * np.ones(
        (4, 8)
    )
    others = 1 - np.eye(4)
    expected = scores * (returns[:, None] - others @ (says * returns[:, None]) / (others @ says + 1e-300))
    gradient = estimator("full", baseline)(
        tabular_state(worked.LOGITS), jax.tree.map(lambda it: it[None], batch)
    )
    assert_exact(ravel_pytree(gradient)[0], expected.mean(0))


def test_a_large_score_does_not_leak_into_its_own_baseline():
    scores = np.float32([[1e6, 0], [1e-3, 0], [1e-3, 0]])
    baseline = baselines.optimal(scores * np.float32([[100], [1], [3]]), scores, per_coordinate=True)
    np.testing.assert_allclose(baseline, [[2, 0], [100, 0], [100, 0]], rtol=1e-5)


def bandit(action):
    """One step from state 0 for each row of `action`. The reward ties every factor to the others."""
    reward = ((action + np.arange(action.shape[1]) + 1).prod(1) + action[:, 0] ** 2)[None]
    yes, state = np.ones(reward.shape, bool), (np.zeros(reward.shape, int),)
    return Batch(state, action[None], reward, state, yes, ~yes, yes, yes)


@pytest.mark.parametrize("space", [MultiDiscrete([2, 2]), Tuple([Box(-1, 1, (2,)), MultiDiscrete([2, 3])])])
def test_an_action_dependent_baseline_is_unbiased_on_a_bandit(space):
    algorithm, spaces = pg.Reinforce(hidden=(4,), baseline="action-dependent"), Spaces(Discrete(1), space)
    state, n = random_state(algorithm, spaces), spaces.n_continuous
    nodes, masses = np.polynomial.hermite_e.hermegauss(4)  # exact for a polynomial of a Gaussian
    grid = np.indices([4] * n + list(spaces.choices)).reshape(spaces.action_size, -1).T
    blank = bandit(0.0 * grid)

    def outcomes(actor):
        gaussian, categorical = distribution_of(state.policy.with_actor(actor), blank)
        drawn = [gaussian.mean[0] + jax.numpy.exp(gaussian.log_std[0]) * nodes[grid[:, :n]]] if n else []
        chance = jax.numpy.exp(categorical.log_probs(grid[:, n:]).sum(-1)[0])
        action = jax.numpy.concatenate([*drawn, 1.0 * grid[:, n:]], 1)
        return bandit(action), chance * (masses / masses.sum())[grid[:, :n]].prod(1)

    def j(actor):
        batch, probability = outcomes(actor)
        return probability @ batch.reward[0]

    @jax.jit
    def both(state):
        batch, probability = outcomes(state.policy.actor)
        singles = jax.tree.map(lambda array: array[:, :, None], batch)
        each = jax.vmap(lambda one: ravel_pytree(algorithm.gradient(state, one))[0], 1)(singles)
        return probability @ each, ravel_pytree(jax.grad(j)(state.policy.actor))[0]

    assert_exact(*both(state))


def test_each_factor_is_taken_out_of_q_in_turn():
    distribution = Distribution(
        Gaussian(np.array([10.0, 20]), np.zeros(2)), Categorical(np.log([[1, 3], [1, 1]]))
    )
    baseline = baselines.action_dependent(
        lambda a: np.array([[0, 400], [0, 6000]]) + a[0] * a[1] / 2, distribution, np.array([2.0, 3, 1, 0])
    )
    assert_exact(baseline, [10 * 3 + 400, 2 * 20 + 400, 6 + 300, 6 + 400 + 3000])


def test_the_factors_of_an_action_are_drawn_independently():
    zeros = np.zeros((20_000, 2))
    action = Distribution(Gaussian(zeros, zeros), Categorical(np.zeros((20_000, 2, 2)))).sample(
        jax.random.key(0)
    )
    np.testing.assert_allclose(np.corrcoef(action.T), np.eye(4), atol=0.03)


def test_the_likelihood_loss_refuses_weights_that_would_broadcast():
    with pytest.raises(ValueError, match=r"\(4, 1\) do not fit"):
        estimators.likelihood_loss(np.zeros(4), np.ones((4, 1)), np.ones(4, bool))


def test_the_likelihood_loss_sums_steps_averages_episodes_and_holds_its_weights_still():
    mask, log_probs = np.array([[1, 1, 0], [1, 0, 0]], bool), np.array([[1, 2, np.nan], [3, np.inf, 0]])
    gradient = jax.grad(lambda it: estimators.likelihood_loss(it, it, mask))(log_probs)
    assert_exact(gradient, [[-0.5, -1, 0], [-1.5, 0, 0]])


def test_unit_weights_pull_a_table_toward_the_frequencies_of_the_actions():
    batch, _ = episodes(worked.MDP, worked.POLICY, 1)
    batch = jax.tree.map(lambda array: array[:, [0, 0, 0, 1, 2, 3, 4, 5, 5]], batch)
    counts = np.array([[3, 1], [1, 1], [1, 2]])
    gradient = policy_gradient(tabular_state(worked.LOGITS).policy, batch, np.ones((1, 9)))
    assert_exact(9 * table(gradient), counts - counts.sum(1, keepdims=True) * worked.POLICY)


def test_a_critic_completes_an_episode_that_was_cut_short():
    batch, probability = episodes(worked.MDP, worked.POLICY, 2, truncated=True)
    values, next_values = worked.V[batch.observation[0]], worked.V[batch.next_observation[0]]
    returns = estimators.reward_to_go(batch, 0.9, next_values)
    assert_exact(probability @ returns[0], worked.J)
    assert_exact(returns - values, advantages.monte_carlo(batch, values, next_values, 0.9))
