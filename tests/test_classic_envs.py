import dataclasses

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import policygrad as pg
from policygrad.envs.classic import BUILT_IN

from support import agent_for, rollouts
from toy_envs import Toy


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_step_matches_gymnasium(name):
    ours, theirs = BUILT_IN[name], gymnasium.make(name)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    step, endings = jax.jit(ours.step), 0
    theirs.action_space.seed(0)
    observation, _ = theirs.reset(seed=0)
    for _ in range(1500):
        state, action = np.float32(theirs.unwrapped.state), theirs.action_space.sample()
        if name == "Acrobot-v1":  # random torques would never reach the line
            action = 2 * int(observation[5] > 0)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        _, our_observation, our_reward, our_terminated, _, _ = step(state, action, None)
        np.testing.assert_allclose(our_observation, observation, atol=1e-4, rtol=1e-4)
        assert (our_reward, our_terminated) == (pytest.approx(reward, abs=1e-4), terminated)
        if terminated or truncated:
            endings += terminated
            observation, _ = theirs.reset()
    assert endings or name == "Pendulum-v1"


@pytest.mark.parametrize("name", BUILT_IN)
def test_starts_match_gymnasium(name):
    theirs = gymnasium.make(name)
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
    _, ours = jax.vmap(BUILT_IN[name].reset)(jax.random.split(jax.random.key(0), 2000))
    difference = np.quantile(ours, [0, 0.25, 0.75, 1], axis=0) - np.quantile(
        expected, [0, 0.25, 0.75, 1], axis=0
    )
    assert (np.abs(difference) < 0.06 * np.ptp(expected, axis=0)).all()


def test_the_time_limit_truncates_and_keeps_the_final_observation():
    (batch,) = rollouts("jax:Pendulum-v1", 2, 401)
    assert np.flatnonzero(batch.truncated[:, 0]).tolist() == [199, 399] and not batch.terminated.any()
    follows = (batch.next_observation[0][:-1] == batch.observation[0][1:]).all(-1)
    np.testing.assert_array_equal(follows, ~batch.truncated[:-1])
    np.testing.assert_array_equal(batch.episode_start[1:], batch.truncated[:-1])


def test_a_changed_environment_is_compiled_again():
    @dataclasses.dataclass
    class Pays(pg.JaxEnv):
        observation_space, action_space, max_episode_steps = Box(-1, 1, (1,)), Discrete(2), 4
        amounts: np.ndarray

        def reset(self, key):
            return 0, np.zeros(1)

        def step(self, state, action, key):
            return state + 1, np.zeros(1), jax.numpy.asarray(self.amounts)[state], False, False, {}

    env, agent = Pays(np.ones(1000)), agent_for("ppo", Toy)
    assert pg.evaluate(agent, env, 1).mean == 4
    env.amounts = np.arange(1000.0)
    assert pg.evaluate(agent, env, 1).mean == 6


def test_a_policy_from_the_compiled_task_works_on_the_real_one():
    agent = agent_for("ppo", "jax:CartPole-v1", gamma=0.99, n_steps=256, learning_rate=2e-3).learn(30_000)
    assert pg.evaluate(agent, "CartPole-v1", 5).mean > 200
    few, many = (pg.evaluate(agent, "jax:CartPole-v1", episodes) for episodes in (3, 300))
    assert many.mean > 200 and few.lengths.tolist() == many.lengths[:3].tolist()
