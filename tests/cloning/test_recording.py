import json
import tomllib

import gymnasium
import minari
import numpy as np
import polars as pl
import pytest
from gymnasium.spaces import Box

import policygrad as pg
from policygrad.cli import main

from support import agent_for, run_python
from toy_envs import Toy


@pytest.fixture(scope="module")
def heater():
    """An untrained agent, and an environment that shows 1e9 ± 1 and notes all that happens in it."""
    seen, taken = [], []

    def observe(env):
        seen.append([1e9 + env.np_random.normal(), 1e9 * env.t + env.np_random.normal()])
        return seen[-1]

    def make():
        spaces = Box(-np.inf, np.inf, (2,), np.float64), Box(300, 500, (1,))
        return Toy(*spaces, observe, lambda env, action: taken.append(action[0]) or 0.1, 260, (True, False))

    with agent_for("ppo", make, n_envs=1) as agent:
        yield agent, make, seen, taken


def test_a_recording_is_exactly_what_the_environment_showed_and_got(heater, tmp_path):
    agent, make, seen, taken = heater
    seen.clear()
    result = pg.record(agent, make, tmp_path / "log.csv", 2, deterministic=False)
    table = pl.read_csv(tmp_path / "log.csv")
    np.testing.assert_array_equal(table.select("obs_0", "obs_1"), seen[:260] + seen[261:521])
    np.testing.assert_array_equal(table["action_0"].cast(pl.Float32), taken)
    assert {300, 500} <= set(taken)
    assert table["step"].to_list() == 2 * list(range(260)) and set(table["reward"]) == {0.1}
    assert table["terminated"].arg_max() == 259 and table["truncated"].sum() == 0
    np.testing.assert_array_equal(result.returns, pg.evaluate(agent, make, 2, deterministic=False).returns)


def test_minari_opens_a_recording_with_its_last_observation(heater, tmp_path, monkeypatch):
    agent, make, seen, _ = heater
    seen.clear()
    monkeypatch.chdir(tmp_path)
    pg.record(agent, make, "heater/log-v1", 1)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (episode,) = minari.load_dataset("heater/log-v1")
    np.testing.assert_array_equal(episode.observations, seen[:261])
    assert episode.actions.shape == (260, 1) and episode.terminations[-1]


def test_a_stopped_episode_is_recorded_as_truncated(heater, tmp_path):
    agent, make, *_ = heater
    with pytest.warns(UserWarning, match="stopped"):
        pg.record(agent, make, tmp_path / "log.npz", 1, max_steps=3)
    assert np.load(tmp_path / "log.npz")["truncated"].tolist() == [False, False, True]


def test_nothing_is_overwritten_or_played_in_vain(heater, tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    for name, message in (("mine.csv", "already exists"), ("", "already exists"), ("a.xlsx", ".csv or .npz")):
        with pytest.raises(pg.UsageError, match=message):
            pg.record(heater[0], pytest.fail, tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine.csv", "mine")]


def test_a_controller_is_cloned_evaluated_and_recorded_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    env, lines = gymnasium.make("CartPole-v1"), ["Run;x;v;Angle;Spin;Push"]
    for episode in range(6):
        observation, _ = env.reset(seed=episode)
        for _ in range(300):
            action = int(observation @ [0.1, 0.5, 10, 2] > 0)
            lines.append(";".join(map(str, [episode, *observation, action])).replace(".", ","))
            observation, *_ = env.step(action)
    (tmp_path / "log.csv").write_text("\n".join(lines))
    command = "clone log.csv --env jax:CartPole-v1 --obs x,v angle spin --action push --episode run"
    command += " --hidden 8 --max-updates 2000"
    assert main(command.split()) == 0
    assert "% wrong" in capsys.readouterr().out
    (run,) = (tmp_path / "runs").iterdir()
    assert tomllib.loads((run / "config.toml").read_text())["hidden"] == [8]

    assert main(["eval", str(run), "--episodes", "3", "--record", "again.npz", "--json"]) == 0
    result, again = json.loads(capsys.readouterr().out), np.load("again.npz")
    assert result["mean"] >= 475 and np.bincount(again["episode"]).tolist() == result["lengths"]
    np.testing.assert_array_equal(pg.load(run).predict(again["obs"], deterministic=True)[0], again["action"])

    before = {path: path.read_bytes() for path in run.iterdir()}
    assert main([*command.split(), "--out", str(run)]) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in run.iterdir()}


def test_help_does_not_import_jax():
    script = "import sys, policygrad.cli as cli\ntry: cli.main(['clone', '-h'])\n"
    assert "--obs" in run_python("-c", script + "finally: assert 'jax' not in sys.modules")
