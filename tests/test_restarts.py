import functools
import os

import gymnasium
import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import psutil
import pytest

import policygrad as pg
from policygrad import runtime
from policygrad.algorithms.common.base import Plan
from policygrad.envs.source import open_source
from policygrad.training.acting import FlatPolicy
from policygrad.training.collecting import open_collector
from policygrad.training.episodes import Episodes

from flaky_envs import fails_once, starts_a_server
from support import all_finite, assert_identical, every_algorithm, small, wait_until
from toy_envs import Toy, noisy


def agent_on(env, name="ppo", **options):
    return pg.Agent(small(name), env, progress=False, **({"n_envs": 4, "workers": 0} | options))


class Script:
    """Makes toys whose calls, counted over all of them, raise at the given numbers."""

    def __init__(self, failing, **options):
        self.failing, self.options, self.calls, self.made, self.good_steps = failing, options, 0, [], []
        self.armed = False

    def __call__(self):
        script = self

        class Flaky(Toy):
            def reset(self, **options):
                script.tick()
                return super().reset(**options)

            def step(self, action):
                script.tick()
                script.good_steps.append(self.t)
                return super().step(action)

        self.made.append(Flaky(**self.options))
        return self.made[-1]

    def tick(self):
        self.calls += self.armed
        if self.armed and self.calls in self.failing:
            raise OSError(f"call {self.calls} failed")


@hypothesis.settings(max_examples=60)
@hypothesis.given(st.sets(st.integers(1, 30), max_size=8))
def test_rollouts_hold_every_good_step_and_end_every_cut_episode(failing):
    script = Script(failing, length=3, end=(True, False))
    source, script.armed = open_source(script), True
    policy = FlatPolicy.of(small("ppo").init_policy(jax.random.key(0), source.spaces))
    with open_collector(source, Plan(1, 4), runtime.cpu(), workers=0, restarts=8) as collector:
        collector.reset([0])
        batches, tallies = zip(*(collector.collect(policy) for _ in range(10)), strict=True)
        assert collector.metrics() == {"restarts": len(failing)}
    rows = jax.tree.map(lambda *arrays: np.concatenate(arrays).ravel(), *batches)
    before, after = rows.observation[0][rows.mask], rows.next_observation[0][rows.mask]
    assert before.tolist() == script.good_steps and (after == before + 1).all()
    assert (rows.terminated[rows.mask] == (after == 3)).all()
    assert (rows.episode_start[rows.mask] == (before == 0)).all()

    # An episode's return is the count at which it stopped. A rollout's last row bootstraps with no flag.
    is_last = np.append(before[1:] == 0, after[-1] == 3)
    flagged = rows.done | (np.arange(40) % 4 == 3)
    assert flagged[rows.mask][is_last].all() and not rows.done[rows.mask][~is_last].any()
    episodes = Episodes(1)
    assert np.concatenate([episodes.add(it) for it in tallies])[:, 0].tolist() == after[is_last].tolist()
    assert len(script.made) == 1 + len(failing) and all(env.closed for env in script.made)


@every_algorithm
def test_every_algorithm_learns_through_failures(name, capsys):
    script = Script({5, 6, 7, 8, 23, 70, 71})  # the first four are all of a first row
    with agent_on(script, name, restarts=7) as agent:
        script.armed = True
        rows = list(agent.iterate(200))
    assert rows[-1]["restarts"] == 7 and agent.steps == len(script.good_steps)
    assert all_finite(agent.policy) and rows[-1]["return"] == rows[-1]["length"]
    assert "OSError: call 71 failed" in capsys.readouterr().err


def test_a_cut_episode_is_bootstrapped():
    """Every episode is cut before it can end, so the value of a reward of 1 is 1 / (1 - 0.9), not 1.9."""

    def reward(env, action):
        return 1.0 if env.t < 4 else 1 / 0

    def make():
        return Toy(observe=lambda env: [0], reward=reward, end=(True, False))

    with agent_on(make, restarts=10**4) as agent:
        last = list(agent.iterate(2000))[-1]
    assert last["value"] == pytest.approx(10, abs=1) and last["return"] == 3


@pytest.mark.parametrize(
    ("how", "cause"),
    [("raise", "ZeroDivisionError"), ("segfault", "Segmentation fault"), ("hang", "no answer for 2 s")],
)
def test_a_process_is_replaced_and_its_neighbour_goes_on(how, cause, tmp_path, capsys):
    before = set(psutil.Process().children())
    make = functools.partial(fails_once, how, tmp_path / "failed")
    with agent_on(make, n_envs=2, workers=None, restarts=1, timeout=2) as agent:
        (row,) = agent.iterate(31)
        assert (row["restarts"], row["steps"], row["episodes"]) == (1, 31, 6)
        assert sorted(agent._trainer.episodes.recent[:, 0]) == [2, 5, 5, 5, 5, 5]
        assert cause in capsys.readouterr().err
        (tmp_path / "failed").unlink()
        with pytest.raises(pg.WorkerError, match=rf"(?s){cause}.*restarts=1"):
            agent.learn(1000)
    assert set(psutil.Process().children()) <= before


def test_a_shared_process_takes_its_copies_and_their_servers_with_it(tmp_path):
    with agent_on(functools.partial(starts_a_server, tmp_path), n_envs=2, workers=1, restarts=1) as agent:
        (worker,) = (
            psutil.Process(it._process.pid) for it in agent._trainer.collector._pool._runners.values()
        )
        servers = worker.children()
        (row,) = agent.iterate(30)
        assert row["restarts"] == 1 and sorted(agent._trainer.episodes.recent[:, 0])[:3] == [2, 2, 5]
    assert len(servers) == 2
    wait_until(lambda: not any(it.is_running() and it.status() != "zombie" for it in servers), 10)


def test_a_crash_that_ends_the_run_leaves_no_server_either(tmp_path):
    make = functools.partial(starts_a_server, tmp_path)
    with agent_on(make, n_envs=1, workers=1, restarts=1, timeout=20) as agent:
        agent.learn(1)
        (tmp_path / "failed").unlink()
        (worker,) = agent._trainer.collector._pool._runners.values()
        (server,) = psutil.Process(worker._process.pid).children()
        with pytest.raises(pg.WorkerError, match="Segmentation fault"):
            agent.learn(1)
    wait_until(lambda: not server.is_running() or server.status() == "zombie", 10)


def test_evaluation_plays_a_cut_episode_again(tmp_path, capsys):
    make = functools.partial(fails_once, "segfault", tmp_path / "failed")
    settings = {"steps": 16, "n_envs": 1, "restarts": 1, "eval_every": 16, "eval_episodes": 2}
    agent = pg.train(small("ppo"), make, tmp_path / "run", progress=False, **settings)
    (tmp_path / "failed").unlink()
    assert pg.evaluate(agent, make, 3).returns.tolist() == [5, 5, 5]
    assert capsys.readouterr().err.count("Segmentation fault") == 2


def test_without_failures_restarts_change_nothing():
    with agent_on(noisy, restarts=3, workers=2) as guarded, agent_on(noisy) as plain:
        assert_identical(guarded.learn(128).state, plain.learn(128).state)


def test_a_restart_has_a_seed_of_its_own_that_evaluation_never_uses():
    script = Script({3, 9, 14})
    with agent_on(script, restarts=3) as agent:
        script.armed = True
        agent.learn(64)
    seeds = [seed for env in script.made for seed in env.seeds]
    assert len(set(seeds)) == 7 and not any(seed % 2 for seed in seeds)


def test_a_misuse_is_not_restarted():
    with pytest.raises(pg.UsageError, match="reward must be one number"):
        agent_on(lambda: Toy(reward=lambda env, action: [1, 2]), restarts=1000).learn(64)


def test_the_first_copy_is_closed_before_a_worker_needs_its_port(tmp_path):
    def make():
        (tmp_path / "port").mkdir()
        env = Toy()
        env.close = functools.partial(os.rmdir, tmp_path / "port")
        return env

    with agent_on(make, n_envs=1, workers=None, restarts=1) as agent:
        assert agent.learn(16).steps == 16


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (Toy, "instance is never copied"),
        (lambda: gymnasium.vector.SyncVectorEnv([Toy]), "vector environment"),
        (lambda: "jax:CartPole-v1", "JAX environment"),
    ],
)
def test_what_cannot_restart_is_refused(make, reason):
    with pytest.raises(pg.UsageError, match=reason):
        agent_on(make(), n_envs=None, restarts=1)
