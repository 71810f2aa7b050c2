import dataclasses
import io
import sys

import gymnasium
import numpy as np
import pytest

import policygrad as pg

from support import agent_for, last_metrics, small
from toy_envs import Toy, noisy


def test_steps_are_rounded_up_to_a_rollout():
    agent = agent_for("ppo", noisy)
    assert [agent.learn(steps).steps for steps in (0, 1, 64, 1e3)] == [0, 64, 128, 1152]


def test_a_callback_and_a_target_stop_learning():
    agent = agent_for("ppo", noisy)
    assert agent.learn(10**6, [lambda agent, metrics: metrics["steps"] > 2000]).steps == 2048
    assert agent.learn(10**6, target_return=4.7).steps < 20_000


@pytest.mark.parametrize(
    "settings",
    [
        {"advantage": "td"},
        {"advantage": "n-step"},
        {"advantage": "monte-carlo"},
        {"shared_backbone": True},
        {"n_steps": 256},  # actor and critic on two threads
    ],
    ids=str,
)
def test_ppo_learns_with_each_option(settings):
    assert pg.evaluate(agent_for("ppo", noisy, **settings).learn(6000), noisy).mean > 4.5


def test_target_kl_ends_an_update_early():
    free, held = (
        last_metrics(agent_for("ppo", noisy, n_epochs=50, learning_rate=1e-3, target_kl=kl), 64)["kl"]
        for kl in (None, 1e-4)
    )
    assert held < free / 5


def test_trpo_keeps_to_its_limit():
    agent = agent_for("trpo", noisy, target_kl=0.01)
    metrics = [last_metrics(agent, 64) for _ in range(20)]
    assert all(row["kl"] <= 0.01 + 1e-6 and row["predicted_improvement"] >= 0 for row in metrics)
    assert np.median([row["kl"] for row in metrics]) > 0.003


def test_gymnasiums_own_vectorised_environment_trains():
    agent = pg.Agent(small("ppo", gamma=0.99), gymnasium.make_vec("CartPole-v1", 8), progress=False)
    assert pg.evaluate(agent.learn(8000), "CartPole-v1", 5).mean > 100


def test_evaluating_on_the_training_instance_does_not_corrupt_an_episode():
    env = Toy(length=7)
    agent = agent_for("ppo", env, n_envs=1).learn(16)
    pg.evaluate(agent, env, 2)
    assert last_metrics(agent, 16)["return"] == 7 and len(agent._trainer.episodes.recent) == 4


def test_a_target_needs_twenty_episodes_after_a_move_too(tmp_path):
    agent_for("ppo", Toy).learn(128).save(tmp_path / "agent")
    agent = pg.load(tmp_path / "agent", lambda: Toy(length=512), n_envs=1, progress=False)
    assert agent.learn(2016, target_return=1).steps == 128 + 2016


@pytest.mark.parametrize("observation", [[1.0, 2.0], [[[1.0]]], [np.nan], "text", {"a": 1}], ids=str)
def test_predict_refuses_what_is_not_an_observation(observation):
    with pytest.raises(pg.UsageError, match="observation"):
        agent_for("ppo", noisy).predict(observation)


def test_the_old_gym_interface_is_named():
    env = Toy()
    env.step = lambda action: ([0.0], 1.0, False, {})
    with pytest.raises(pg.UsageError, match="returned 4 values"):
        agent_for("ppo", env, n_envs=1).learn(1)


def test_a_closed_agent_predicts_and_saves_but_does_not_learn(tmp_path):
    with agent_for("sac", noisy) as agent:
        agent.learn(64)
    agent.save(tmp_path / "agent")
    assert agent.predict([0.0])[0] in (0, 1)
    with pytest.raises(pg.UsageError, match="closed"):
        agent.learn(1)
    with pytest.raises(pg.UsageError, match="env="):
        pg.load(tmp_path / "agent").learn(1)


def test_settings_are_frozen_checked_and_converted():
    assert pg.PPO(hidden=[8, 8], n_steps=1e3, gamma=np.float32(0.5)) == pg.PPO(
        hidden=(8, 8), n_steps=1000, gamma=0.5
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        pg.PPO().gamma = 0.5
    with pytest.raises(pg.UsageError, match=r"batch_size cannot be 0\. Expected int >= 1"):
        pg.SAC(batch_size=0)
    with pytest.raises(pg.UsageError, match=r"pg\.PPO\(\)"):
        pg.Agent(pg.PPO, "CartPole-v1")


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_goes_to_standard_error(terminal, monkeypatch, capsys):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    pg.Agent(small("ppo"), Toy, n_envs=4).learn(128)
    assert "128/128 steps  return 5" in stream.getvalue() and "left" in stream.getvalue()
    assert ("\x1b" in stream.getvalue()) == terminal and not capsys.readouterr().out
