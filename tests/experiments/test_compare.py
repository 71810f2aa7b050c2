import argparse
import functools
import json
import shutil
import subprocess
import sys
import types

import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import policygrad as pg
from policygrad.cli import main
from policygrad.envs.classic import CartPole
from policygrad.experiments.compare import read
from policygrad.experiments.entrants import Task, variants_of
from policygrad.experiments.fingerprint import fingerprint
from policygrad.io.folders import locked

import toy_envs
from support import arrays, assert_identical, small, wait_until
from toy_envs import Toy

ENV = "jax:CartPole-v1"
A2C = small("a2c")
BUDGET = {"steps": 1200, "episodes": 4, "n_envs": 4}

pytestmark = pytest.mark.usefixtures("in_process")


def compare(out, algorithms=None, envs=ENV, **settings):
    return pg.compare(
        algorithms or {"a2c": A2C}, envs, out, progress=False, **BUDGET | {"seeds": 2} | settings
    )


def scores(comparison):
    return [run.score for run in comparison.runs]


def files(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.glob("runs/*/*/*/*")}


def test_a_run_is_what_train_and_evaluate_give_with_its_seed(tmp_path):
    run = compare(tmp_path).runs[1]
    agent = pg.Agent(A2C, ENV, 1, n_envs=4)
    rows = list(agent.iterate(1200))
    assert_identical(pg.load(run.folder).policy, agent.policy)
    assert (run.steps, run.score) == (agent.steps, pg.evaluate(agent, ENV, 4, seed=1).mean)
    assert run.curve.keys() == rows[0].keys()
    np.testing.assert_allclose(run.curve["return"], [row["return"] for row in rows], rtol=1e-6)
    assert variants_of(run.folder / "config.toml", None).popitem()[1] == (A2C, 4)


def test_more_seeds_algorithms_and_environments_join_a_folder_and_nothing_is_run_twice(tmp_path):
    first, before = compare(tmp_path), files(tmp_path)
    grown = compare(tmp_path, {"a2c": A2C, "twin": A2C}, {ENV: ENV, "<b>/..": CartPole()}, seeds=3)
    assert before.items() <= files(tmp_path).items()
    assert scores(grown)[:2] == scores(first)
    assert scores(grown) == scores(grown)[:3] * 4
    assert [(it.env, it.probability.value) for it in grown.improvements] == [
        (ENV, 0.5),
        ("<b>/..", 0.5),
        (None, 0.5),
    ]
    assert "Too few runs (3)" in str(grown)
    assert str(compare(tmp_path)) == str(first)
    assert read(tmp_path).runs == grown.runs
    (grown.runs[0].folder / "result.json").unlink()
    assert f"a2c on {ENV}: 1 of 3 runs are not done." in read(tmp_path).notes


class Heavier(CartPole):
    def step(self, state, action, key):
        return super().step(state, 1 - action, key)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 2000}, "steps was 1200, and is now 2000"),
        ({"episodes": 5, "algorithms": ["ppo"]}, "episodes was 4"),
        ({"n_envs": 8}, "n_envs was 4"),
        ({"algorithms": {"a2c": small("a2c", gamma=0.5)}, "envs": "jax:Acrobot-v1"}, "gamma was 0.9"),
        ({"envs": {ENV: Heavier()}}, "its code has changed"),
        ({"algorithms": {"A2C": A2C}}, "would share a folder"),
    ],
)
def test_changed_settings_are_refused_and_destroy_nothing(tmp_path, change, message):
    first, before = compare(tmp_path, seeds=1), files(tmp_path)
    with pytest.raises(pg.UsageError, match=message):
        compare(tmp_path, **change)
    assert files(tmp_path) == before
    assert read(tmp_path) == first


def test_an_environment_that_reads_a_changed_file_is_noticed(tmp_path):
    data = tmp_path / "reward.txt"
    env = functools.partial(toy_envs.Toy, reward=lambda env, action: float(data.read_text()))
    data.write_text("1")
    assert scores(compare(tmp_path, envs=env, seeds=1, steps=64)) == [5]
    data.write_text("2")
    with pytest.raises(pg.UsageError, match="behaves differently"):
        compare(tmp_path, envs=env, seeds=1, steps=64)


class Tweaked(CartPole):
    def step(self, state, action, key):
        state, observation, _, *rest = super().step(state, action, key)
        return state, observation, toy_envs.SLOW_REWARD, *rest


@pytest.mark.parametrize("env", [toy_envs.slow, Tweaked()], ids=["gymnasium", "jax"])
def test_a_module_that_a_script_has_changed_is_noticed_where_it_is_imported_afresh(env, monkeypatch):
    with monkeypatch.context() as script:
        script.setattr(toy_envs, "SLOW_REWARD", 2.0)
        task = Task.of(env)
        task.require_unchanged()
    with pytest.raises(pg.UsageError, match="differently in another process"):
        task.require_unchanged()


def made_by(source):
    namespace = {"__name__": "__main__", "np": np, "functools": functools}
    exec(source, namespace)
    return namespace["make"]


def test_a_fingerprint_follows_what_code_does_and_not_where_it_stands():
    def of(source):
        return fingerprint(made_by(source))

    source = (
        "SCALE = np.array([2.0])\nclass Env:\n  mass = 3\n  def step(self): return helper(4)\n"
        "def helper(x, y=5): return SCALE * x + Env.mass\n"
        "make = functools.partial((lambda k: lambda **_: (Env(), k))(6), g=7)"
    )
    assert of(source) == of(f"# a comment\nUNUSED = 1\n\n{source}")
    changed = {of(source.replace(old, "9")) for old in "234567"} | {of(source), of(source.replace("+", "-"))}
    assert len(changed) == 8


@pytest.mark.parametrize(
    "source",
    [
        "class make:\n  @classmethod\n  def mass(cls): return 2",
        "class Slotted: __slots__ = 'mass'\nmake = Slotted()\nmake.mass = 2",
        "class make:\n  mass = 2\n  def step(self): self.mass += 1",
        "class make:\n  mass = 2\nmake.all = {make()}",
    ],
)
def test_a_fingerprint_sees_into_any_class(source):
    assert fingerprint(made_by(source)) != fingerprint(made_by(source.replace("2", "3")))


@pytest.mark.parametrize(
    "count", ["make.n += 1", "type(self).n += 1", "self.__class__.n += 1", "global n; n += 1"]
)
def test_a_counter_is_no_change_of_code(count):
    make = made_by(f"n = 0\nclass make:\n  n = 0\n  def __init__(self): {count}")
    before = fingerprint(make)
    make()
    assert fingerprint(make) == before


@pytest.mark.parametrize(
    "source",
    [
        "n = 2\nclass make:\n  n = 0\n  def step(self): make.n += 1; return n",
        "n = 0\nclass make:\n  n = 2\n  def step(self): global n; n += 1",
        "class Body: n = 2\nclass make:\n  n = 0\n  def step(self): type(self).n += 1; return Body.n",
    ],
)
def test_a_constant_counts_though_a_counter_has_its_name(source):
    assert fingerprint(made_by(source)) != fingerprint(made_by(source.replace("2", "3")))


def test_a_failed_run_is_listed_with_its_error_and_tried_again(tmp_path):
    fault = tmp_path / "fault"
    unlucky = pg.envs.seeds.env_seeds(1, pg.envs.seeds.Stream.TRAINING, 0, 1)

    def reward(env, action):
        return {}["the user's bug"] if env.seeds == unlucky and fault.exists() else 1.0

    fault.touch()
    broken = compare(tmp_path, envs=lambda: toy_envs.Toy(reward=reward), steps=64)
    assert scores(broken) == [5, None]
    assert "Failed: a2c on Toy, seed 1: KeyError" in str(broken)
    assert "1 of 2 runs failed" in str(broken)
    assert "in reward" in read(tmp_path).failures[0].error
    fault.unlink()
    assert scores(compare(tmp_path, envs=lambda: toy_envs.Toy(reward=reward), steps=64)) == [5, 5]


class Unlucky(CartPole):
    """Pays NaN in a few states, which only some seeds reach."""

    def step(self, state, action, key):
        state, observation, reward, *rest = super().step(state, action, key)
        return state, observation, jnp.where(jnp.abs(observation[0] - 0.01) < 4e-5, jnp.nan, reward), *rest


@pytest.mark.parametrize(
    ("name", "env"), [("a2c", Unlucky()), ("reinforce", ENV)], ids=["rollouts", "episodes"]
)
def test_vmapped_seeds_learn_as_they_would_alone_whichever_were_missing(tmp_path, name, env):
    run = functools.partial(compare, algorithms={name: small(name)}, envs=env, seeds=4, steps=300, n_envs=8)
    alone, together = run(tmp_path / "alone"), run(tmp_path / "together", vmap=3)
    assert [it.error for it in together.runs] == [it.error for it in alone.runs]
    assert 0 < len(alone.failures) < 4 or env == ENV
    for one, other in zip(alone.runs, together.runs, strict=True):
        if one.error is None:
            assert (one.steps, one.curve["return"].tolist()) == (other.steps, other.curve["return"].tolist())
            assert one.curve.keys() - {"collect_share"} == other.curve.keys()
            for weights in zip(*(arrays(pg.load(it.folder).policy) for it in (one, other)), strict=True):
                np.testing.assert_allclose(*weights, atol=1e-3)
    lost = next(it.folder for it in together.runs[1:] if it.error is None)
    policy = pg.load(lost).policy
    shutil.rmtree(lost)
    assert scores(run(tmp_path / "together", vmap=3)) == scores(together)
    assert_identical(pg.load(lost).policy, policy)


SCRIPT = f"""
import pathlib, sys, time
import gymnasium, policygrad as pg, toy_envs
from support import small
from toy_envs import Toy
print("top level")

def reward(env, action):
    while pathlib.Path("hang").exists() and list(pathlib.Path().glob("out/runs/*/*/seed-1/result.json")):
        time.sleep(1)
    return float((env.observation[0] > 0) == action)

gymnasium.register("Own-v0", lambda: toy_envs.Toy(observe=toy_envs.noisy().observe, reward=reward))
pg.compare({{"a2c": small("a2c")}}, "Own-v0", "out", seeds=4, processes=1, **{BUDGET | {"steps": 64}})
"""


def test_a_plain_script_that_is_killed_leaves_no_worker_and_is_finished_by_the_next(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "hang").touch()
    start = functools.partial(
        subprocess.Popen, [sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE
    )
    with start() as first:
        wait_until(lambda: first.poll() is not None or list(tmp_path.glob("out/runs/*/*/seed-1/result.json")))
        children = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    assert children
    wait_until(lambda: not any(it.is_running() and it.status() != "zombie" for it in children), 20)
    assert scores(read(tmp_path / "out"))[2:] == [None, None]

    (tmp_path / "hang").unlink()
    assert start().communicate()[0] == b"top level\n"
    expected = compare(tmp_path / "whole", envs=toy_envs.noisy, seeds=4, steps=64)
    assert scores(read(tmp_path / "out")) == scores(expected)


def test_the_command_takes_a_file_of_variants_and_prints_json(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shared = (
        "algorithm = 'a2c'\nhidden = [16]\nGamma = 0.9\nn-steps = 16\nbatch_size = 32\nlearning_rate = 0.01\n"
    )
    tables = "[My-Own]\ncritic_learning_rate = 0.01\n[anchored]\nanchor_coef = 1\n"
    (tmp_path / "v.toml").write_text(shared + tables, "utf-8-sig", newline="\r\n")
    flags = ["--seeds", "2", "--steps", "1.2e3", "--episodes", "4", "--n-envs", "4", "--json"]
    assert main(["compare", "v.toml", "--envs", ENV, *flags]) == 1
    printed = capsys.readouterr()
    result = json.loads(printed.out, parse_constant=pytest.fail)
    own, anchored = result["summaries"]
    assert (own["variant"], own["scores"]) == ("My-Own", scores(compare(tmp_path / "python")))
    assert own["mean"] == {"value": np.mean(own["scores"]), "low": None, "high": None}
    assert anchored["failed"] == 2
    assert "2 of 4 runs failed" in printed.err
    assert read("runs/compare-1200").variants == ["My-Own", "anchored"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithms": ["a2c", "poo"]}, "Did you mean ppo"),
        ({"algorithms": ["a2c", pg.A2C()]}, "both called a2c"),
        ({"algorithms": [pg.A2C]}, "an object such as"),
        ({"algorithms": {"mine": {"gamma": 0.5}}}, "In mine: It needs a line"),
        ({"algorithms": {"ppo": {"gama": 0.5}}}, "Did you mean gamma"),
        ({"algorithms": {"ppo": {"steps": 5}}}, "all are run alike"),
        ({"algorithms": [pg.SAC(recurrent=True)]}, "sac recurrent=True cannot run on jax:CartPole-v1"),
        ({"envs": [ENV, "CartPole-v9"]}, "Did you mean CartPole-v1"),
        ({"envs": toy_envs.Toy()}, "never copied"),
        ({"envs": []}, "at least one environment"),
        ({"seeds": 10**9}, "seeds cannot be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(pg.UsageError, match=message):
        compare(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_is_refused(tmp_path):
    with locked(tmp_path), pytest.raises(pg.UsageError, match="Another process"):
        compare(tmp_path)
    (tmp_path / "checkpoint.safetensors").touch()
    with pytest.raises(pg.UsageError, match="is in use"):
        compare(tmp_path)


def test_a_run_is_not_written_into_a_comparison(tmp_path):
    (tmp_path / "comparison.json").touch()
    with pytest.raises(pg.UsageError, match="is in use"):
        pg.train(pg.PPO(), "CartPole-v1", tmp_path)


@pytest.mark.parametrize("holder", [types.SimpleNamespace, argparse.Namespace])
def test_a_fingerprint_sees_a_namespaces_values(holder):
    assert fingerprint(holder(bonus=1)) == fingerprint(holder(bonus=1)) != fingerprint(holder(bonus=2))


def test_a_flaky_simulator_is_restarted_in_training_and_in_scoring(tmp_path):
    def make():
        return Toy(reward=lambda env, action: 1 / 0 if env.total_steps == 40 else 1.0)

    options = {"seeds": 1, "steps": 64, "episodes": 10, "n_envs": 1, "progress": False}
    (run,) = pg.compare(small("a2c"), make, tmp_path, restarts=3, **options).runs
    assert run.score == 5 and run.curve["restarts"][-1] == 2
