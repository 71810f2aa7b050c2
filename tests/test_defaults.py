"""What adapts by itself, so that nobody need tune it."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import policygrad as pg

from support import agent_for
from toy_envs import Toy, noisy


def aim():
    return Toy(action_space=Box(-1, 1, (1,)), reward=lambda env, action: -abs(float(action[0]) - 0.3))


def test_ppos_rate_falls_until_the_kl_is_near_its_target():
    def late_kl(adaptive_kl):
        return np.median(
            [row["kl"] for row in agent_for("ppo", aim, adaptive_kl=adaptive_kl).iterate(8000)][2:]
        )

    assert 0.0005 < late_kl(0.001) < 0.002 < late_kl(None)


def test_ppos_rate_rises_only_so_far():
    *_, last = agent_for("ppo", noisy, learning_rate=3e-9).iterate(1000)
    assert last["learning_rate"] == pytest.approx(1e-8)


@pytest.mark.parametrize(("joints", "deviation"), [(1, np.exp(-0.5)), (8, 3 / 8), (100, np.exp(-2))])
def test_many_joints_start_with_less_noise_in_each(joints, deviation):
    agent = agent_for("ppo", lambda: Toy(action_space=Box(-1, 1, (joints,))))
    np.testing.assert_allclose(np.exp(agent.policy.actor.log_std), deviation, rtol=1e-6)


def test_settings_are_named():
    with pytest.raises(pg.UsageError, match="PPO takes only named settings, and was given 'MlpPolicy'"):
        pg.PPO("MlpPolicy", "CartPole-v1")


@pytest.mark.parametrize("algorithm", [pg.PPO, pg.TRPO, pg.NPG, pg.A2C, pg.CPO, pg.Reinforce, pg.OffPolicyPG])
def test_a_rollout_that_cannot_fit_is_refused(algorithm):
    with pytest.raises(pg.UsageError, match="the limit is 8 GB"):
        pg.Agent(algorithm(n_steps=10**9), "CartPole-v1")


@pytest.mark.parametrize(("squash", "expected"), [(False, [4, 0.25, 0]), (True, [0, 0, 0])])
def test_only_an_element_that_is_clipped_can_overshoot(squash, expected):
    half_bounded = Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    actor = agent_for("a2c", lambda: Toy(action_space=half_bounded), squash=squash).policy.actor
    means = np.float32([[3, 5], [-1.5, -5], [0.9, 0]])
    np.testing.assert_allclose(actor.overshoot(actor.distribution(means, None)), expected)


def test_a2cs_penalty_holds_a_mean_action_near_the_bound_that_the_reward_pushes_it_past():
    def push():
        return Toy(action_space=Box(-1, 1, (1,)), reward=lambda env, action: float(action[0]))

    def final_mean(bound_coef):
        policy = agent_for("a2c", push, learning_rate=0.03, bound_coef=bound_coef).learn(6000).policy
        return policy.actor(policy.inputs((np.zeros((1, 1), "float32"),))).gaussian.mean.item()

    assert 0.8 < final_mean(1.0) < 1.5 < final_mean(0.0)


def test_a2cs_rate_falls_as_one_over_t_to_a_twentieth():
    agent = agent_for("a2c", noisy, learning_rate=0.01, halving_updates=2)
    rates = [next(agent.iterate(1))["learning_rate"] for _ in range(45)]
    np.testing.assert_allclose(rates, 0.01 * np.maximum(2 / (2 + np.arange(45)), 0.05), rtol=1e-5)
