import functools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import policygrad as pg
from policygrad.algorithms.common.replay import Replay

from support import agent_for, arrays, every_algorithm, last_metrics, rollouts
from toy_envs import Toy


def constant(end):
    return Toy(action_space=Discrete(1), observe=lambda env: [1.0], end=end)


@every_algorithm
def test_a_time_limit_bootstraps_and_a_termination_does_not(name):
    cut = last_metrics(agent_for(name, functools.partial(constant, (False, True))), 12_000)
    assert cut["return"] == 5
    if "value" in cut:
        assert cut["value"] == pytest.approx(10, abs=0.3)
        both = last_metrics(agent_for(name, functools.partial(constant, (True, True))), 6000)
        assert 2 < both["value"] < 4.2  # at most 1 + 0.9 + ... + 0.9^4


def test_termination_wins_when_both_flags_are_set():
    (batch,) = rollouts(functools.partial(constant, (True, True)), 1, 10)
    assert np.flatnonzero(batch.terminated).tolist() == [4, 9]
    assert not batch.truncated.any()


@pytest.mark.parametrize("n_steps", [1, 3, 10])
def test_a_replay_of_seven_slots_keeps_true_pairs(n_steps):
    agent = agent_for("sac", lambda: Toy(length=3), n_envs=1, buffer_size=7, n_steps=n_steps).learn(40)
    rows = agent.state.replay.rows
    assert rows.mask.shape == (7, 1) and rows.mask.all()
    np.testing.assert_array_equal(rows.next_observation[0], rows.observation[0] + 1)


def counting_vector(mode):
    def make():
        return Toy(length=3, reward=lambda env, action: 10.0 * env.t)

    return SyncVectorEnv([make] * 4, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(mode):
    batch = jax.tree.map(
        lambda *rows: np.concatenate(rows)[:, 1], *rollouts(counting_vector(mode), 4, 3, count=4)
    )
    fields = batch.observation[0][:, 0], batch.next_observation[0][:, 0], batch.reward
    rows = np.stack([*fields, batch.truncated, batch.episode_start], -1)[batch.mask]
    assert rows[:9].tolist() == 3 * [[0, 1, 10, 0, 1], [1, 2, 20, 0, 0], [2, 3, 30, 1, 0]]


@every_algorithm
@pytest.mark.parametrize("mode", AutoresetMode)
def test_only_real_transitions_are_counted(name, mode):
    env = counting_vector(mode)
    agent = agent_for(name, env)
    metrics = last_metrics(agent, 200)
    assert (metrics["return"], metrics["length"]) == (60, 3)
    assert 0 <= agent.steps - 3 * metrics["episodes"] <= 2 * 4
    if moments := getattr(agent.policy, "moments", None):
        assert moments.mean[0] == pytest.approx(1, abs=0.07)  # the final observation, 3, is never acted on


@every_algorithm
def test_masked_rows_enter_no_loss_or_statistic(name):
    agent = agent_for(name, counting_vector(AutoresetMode.NEXT_STEP)).learn(100)
    batch, _ = agent._trainer._collect()
    assert not batch.mask.all()

    def poison(array):
        return np.where(batch.mask.reshape(batch.mask.shape + (1,) * (array.ndim - 2)), array, 777).astype(
            "f4"
        )

    fields = {key: getattr(batch, key) for key in ("observation", "next_observation", "reward")}
    update = jax.jit(lambda batch: agent.algorithm.update(agent.state, batch, jax.random.key(0)))
    results = [update(it) for it in (batch, batch._replace(**jax.tree.map(poison, fields)))]
    kept = [
        jax.tree.map(lambda it: None if isinstance(it, Replay) else it, r, is_leaf=is_replay) for r in results
    ]
    for clean, poisoned in zip(*map(arrays, kept), strict=True):
        if not (poisoned == 777).any():  # an algorithm may store the batch as it came
            np.testing.assert_allclose(poisoned, clean, rtol=1e-5, atol=1e-6)


def is_replay(node):
    return isinstance(node, Replay)


@every_algorithm
def test_logged_returns_are_in_raw_units(name):
    def make():
        return Toy(length=3, reward=lambda env, action: 100 if env.t == 1 else 1)

    agent = agent_for(name, make)
    assert {metrics["return"] for metrics in agent.iterate(3000)} == {102}
    assert pg.evaluate(agent, make, 3).returns.tolist() == [102] * 3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_evaluation_does_not_favour_short_episodes(mode):
    def make():
        return Toy(length=lambda env: env.np_random.choice([1, 100]))

    agent = agent_for("ppo", Toy)
    result = pg.evaluate(agent, SyncVectorEnv([make] * 16, autoreset_mode=mode), episodes=300)
    assert result.lengths.mean() == pytest.approx(50.5, abs=8)  # the standard error is 2.9
    assert result.lengths.tolist() == pg.evaluate(agent, make, episodes=300).lengths.tolist()


def test_an_endless_episode_stops_at_the_cap_and_says_so():
    with pytest.warns(UserWarning, match="2 of 2 episodes had not ended.*max_steps=620"):
        result = pg.evaluate(agent_for("ppo", Toy), Toy(length=np.inf), episodes=2, max_steps=620)
    assert (result.lengths.tolist(), result.returns.tolist(), result.capped) == ([620] * 2, [620] * 2, 2)
