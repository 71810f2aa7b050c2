import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import policygrad as pg
from policygrad.algorithms.common.episodic import policy_gradient
from policygrad.algorithms.off_policy_pg import Played
from policygrad.maths import advantages, estimators, importance

import worked_mdp as worked
from all_episodes import (
    TABULAR,
    assert_exact,
    episodes,
    groups,
    random_problem,
    table,
    tabular_state,
    with_logits,
)

pytestmark = pytest.mark.usefixtures("float64")
v_trace = jax.jit(importance.v_trace)


@functools.cache
def estimator(weights):
    algorithm = pg.OffPolicyPG(**TABULAR, weights=weights, trace_lambda=1)

    def gradient(state, behaviour, batch):
        values = state.critic.values(state.policy, batch)
        return table(algorithm.gradient(state.policy, Played.by(behaviour, batch), values)[0])

    return jax.jit(jax.vmap(gradient, (None, None, 0)))


def mean_gradient(weights, mdp, behaviour, target):
    batches, probability = groups(*episodes(mdp, mdp.softmax(behaviour), worked.HORIZON), 1)
    state = tabular_state(target)
    return np.tensordot(
        probability, estimator(weights)(state, with_logits(state.policy, behaviour), batches), 1
    )


def at_actions(values, batch):
    return values[batch.observation[0], batch.action[..., 0].astype(int)]


def log_ratios(batch, target=worked.NEW_POLICY, behaviour=worked.POLICY):
    return at_actions(np.log(target / behaviour), batch)


@pytest.mark.parametrize("weights", ["trajectory", "per-decision"])
def test_another_policys_episodes_give_the_exact_gradient(weights):
    gradient = mean_gradient(weights, worked.MDP, worked.LOGITS, worked.NEW_LOGITS)
    assert_exact(gradient, worked.NEW_HORIZON_GRADIENT)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(["trajectory", "per-decision"]))
def test_any_behaviour_and_any_episode_length_do(seed, weights):
    mdp, behaviour, target = random_problem(seed)
    assert_exact(
        mean_gradient(weights, mdp, behaviour, target), pg.exact.gradient(mdp, target, worked.HORIZON)
    )


def test_v_trace_is_exact_only_on_its_own_episodes():
    assert_exact(mean_gradient("v-trace", worked.MDP, worked.LOGITS, worked.LOGITS), worked.HORIZON_GRADIENT)
    capped = mean_gradient("v-trace", worked.MDP, worked.LOGITS, worked.NEW_LOGITS)
    assert np.abs(capped - worked.NEW_HORIZON_GRADIENT).max() > 0.01


def test_plain_rewards_need_the_ratios_up_to_their_own_time():
    @functools.partial(jax.vmap, in_axes=(None, 0, 0))
    def gradients(policy, batch, logs):
        discount, to_go = estimators.outer_discount(batch, 0.9), estimators.reward_to_go(batch, 0.9)
        return [
            table(policy_gradient(policy, batch, weights))
            for weights in (
                importance.trajectory_weights(logs, batch.mask) * estimators.full_return(batch, 0.9),
                discount * importance.per_decision(batch, batch.reward, logs, 0.9),
                discount * importance.cumulative_weights(logs, batch.mask) * to_go,
            )
        ]

    batches, probability = groups(*episodes(worked.MDP, worked.POLICY, worked.HORIZON), 1)
    each = jax.jit(gradients)(tabular_state(worked.NEW_LOGITS).policy, batches, log_ratios(batches))
    *right, wrong = np.einsum("e,kesa->ksa", probability, each) - worked.NEW_HORIZON_GRADIENT
    assert_exact(right, 0)
    assert np.linalg.norm(wrong) / np.linalg.norm(worked.NEW_HORIZON_GRADIENT) == pytest.approx(
        0.0229, abs=5e-5
    )


@given(st.sampled_from([0.5, 1.0, 1.05, 100.0]), st.floats(0, 1), st.floats(0, 1))
def test_v_traces_fixed_point_is_the_value_of_the_capped_policy(rho_cap, share, trace_lambda):
    batch, probability = episodes(worked.MDP, worked.POLICY, 3, truncated=True)
    capped = np.minimum(rho_cap * worked.POLICY, worked.NEW_POLICY)

    def movement(u):
        values = u[batch.observation[0]], u[batch.next_observation[0]]
        targets = v_trace(
            batch, *values, 0.9, log_ratios(batch), rho_cap, share * rho_cap, trace_lambda
        ).targets
        return np.bincount(batch.observation[0][0], probability * (targets - values[0])[0])

    assert_exact(movement(pg.exact.evaluate(worked.MDP, capped / capped.sum(1, keepdims=True)).v), 0)
    assert (np.abs(movement(worked.NEW_V)).max() > 1e-3) == (rho_cap < 100)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.floats(0, 1))
def test_v_trace_matches_its_definition_and_is_gae_on_policy(seed, trace_lambda):
    mdp, behaviour, target = random_problem(seed)
    batch, probability = episodes(mdp, mdp.softmax(behaviour), 3, truncated=True)
    logs, u = log_ratios(batch, mdp.softmax(target), mdp.softmax(behaviour)), np.array([1.0, -2.0, 3.0])
    values, following = u[batch.observation[0]], u[batch.next_observation[0]]
    kept = batch.mask & (probability > 0)
    targets, weights, later = np.zeros((3, *logs.shape))
    for t in reversed(range(3)):
        rho, bootstrap = np.exp(logs[t]), following[t] * ~batch.terminated[t]
        later = np.where(batch.done[t], bootstrap, targets[(t + 1) % 3])
        delta, c = batch.reward[t] + 0.9 * bootstrap - values[t], trace_lambda * np.minimum(1.1, rho)
        targets[t] = values[t] + np.minimum(1.5, rho) * delta + 0.9 * c * (later - bootstrap)
        weights[t] = np.minimum(1.5, rho) * (batch.reward[t] + 0.9 * later - values[t])
    result = v_trace(batch, values, following, 0.9, logs, 1.5, 1.1, trace_lambda)
    assert_exact(np.array(result)[:, kept], np.array([targets, weights])[:, kept])

    on_policy = v_trace(batch, values, following, 0.9, 0 * logs, 1.0, 1.0, trace_lambda).targets - values
    assert_exact(on_policy[kept], jax.jit(advantages.gae)(batch, values, following, 0.9, trace_lambda)[kept])


def test_the_line_searchs_estimate_of_the_gain_is_unbiased():
    pairs, probability = groups(*episodes(worked.MDP, worked.POLICY, 3), 2)
    gains = jax.jit(jax.vmap(importance.estimated_gain, (0, 0, None)))(pairs, log_ratios(pairs), 0.9)
    old, new = (pg.exact.evaluate_horizon(worked.MDP, it, 3).j for it in (worked.POLICY, worked.NEW_POLICY))
    assert_exact(probability @ gains, new - old)


def test_the_line_search_keeps_the_best_length_and_stays_put_if_none_gains():
    batch, _ = episodes(worked.MDP, worked.POLICY, 1)
    batch, state = jax.tree.map(lambda array: array[:, :2], batch), tabular_state(worked.LOGITS)
    algorithm = pg.Reinforce(**TABULAR, line_search=True)
    search = jax.jit(lambda direction: algorithm.search(state.policy, batch, direction, 0.01))
    uphill = jax.jit(policy_gradient)(state.policy, batch, batch.reward)  # toward the action that pays 1
    actor, metrics = search(uphill)
    new = worked.MDP.softmax(table(actor) + actor.network.head.bias)
    assert metrics["step_length"] == pytest.approx(1.28)
    assert_exact(metrics["estimated_gain"], (new / worked.POLICY)[0] @ [0.5, -0.5])
    actor, metrics = search(jax.tree.map(np.negative, uphill))
    assert metrics["step_length"] == 0 and (table(actor) == worked.LOGITS).all()


@pytest.mark.parametrize(
    ("weights", "size"),
    [([2, 2, 2, 9], 3), ([1, 0, 0, 9], 1), ([1e-30, 3e-30, 0, 9], 1.6), ([0, 0, 0, 9], 0)],
)
def test_the_effective_sample_size(weights, size):
    assert importance.effective_sample_size(np.float32(weights), np.arange(4) < 3) == pytest.approx(size)


def test_a_long_product_of_ratios_stays_finite():
    weights = importance.cumulative_weights(np.ones((1000, 1), "float32"), np.ones((1000, 1), bool))
    assert np.isfinite(weights**2).all()
