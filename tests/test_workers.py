import functools
import os
import subprocess
import sys
import threading

import psutil
import pytest

import policygrad as pg

from support import agent_for, assert_identical, run_python, small, wait_until
from toy_envs import Toy, breaks_in_workers, noisy


def children():
    return set(psutil.Process().children())


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"(?s)toy_envs\.py.*ZeroDivisionError"),
        ("exit", "exited with code 7"),
        ("hang", "no answer for 1 s"),
    ],
)
def test_a_broken_worker_gives_a_timely_error_and_leaves_no_orphan(how, message):
    before = children()
    env = functools.partial(breaks_in_workers, how, os.getpid())
    agent = pg.Agent(small("ppo"), env, n_envs=4, workers=1, timeout=1, progress=False)
    with agent, pytest.raises(pg.WorkerError, match=message):
        agent.learn(1000)
    assert children() <= before


def test_a_hung_worker_dies_with_its_parent():
    script = (
        "import functools, os, policygrad as pg, support, toy_envs\n"
        "env = functools.partial(toy_envs.breaks_in_workers, 'hang', os.getpid())\n"
        "agent = support.agent_for('ppo', env, workers=1)\n"
        "for t in range(2): agent._trainer.collector._pool.step(t)\n"
        "print(flush=True); agent._trainer.collector._pool.step(2)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        assert not any("jaxlib" in mapped.path for mapped in worker.memory_maps())
        parent.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 20)


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium, support, toy_envs\n"
        "print('top level')\n"
        "class Mine(toy_envs.Toy): pass\n"
        "gymnasium.register('Mine-v0', '__main__:Mine')\n"
        "for env in (lambda: Mine(), 'Mine-v0'):\n"
        "    print(support.agent_for('ppo', env, workers=1).learn(64).steps)\n"
    )
    assert run_python(tmp_path / "script.py").split("\n") == ["top level", "64", "64", ""]


def test_workers_start_only_where_they_pay():
    before = children()
    with pg.Agent(small("ppo"), noisy, n_envs=2):
        assert children() <= before
    with pg.Agent(small("ppo"), "toy_envs:Slow-v0", n_envs=2):
        assert len(children() - before) == (pg.envs.pool.loky.cpu_count() > 1)


def test_workers_are_not_used_where_they_would_miss_a_changed_global(monkeypatch):
    monkeypatch.setattr("toy_envs.SLOW_REWARD", 3.0)
    with agent_for("ppo", "toy_envs:Slow-v0", workers=None) as agent:
        assert next(agent.iterate(64))["return"] == 15


def test_an_environment_that_cannot_travel_stays_in_the_calling_process():
    lock = threading.Lock()

    def make():
        with lock:
            return Toy(reward=lambda env, action: threading.Event().wait(2e-4) + float(action))

    assert_identical(
        agent_for("ppo", make, workers=None).learn(64).state, agent_for("ppo", make).learn(64).state
    )
    with pytest.raises(pg.UsageError, match="workers=0"):
        agent_for("ppo", make, workers=1)


def test_learning_goes_on_after_ctrl_c_in_mid_step():
    parent = os.getpid()

    def reward(env, action):
        if os.getpid() == parent and sum(it.total_steps for it in made) == 41:
            raise KeyboardInterrupt
        return 1.0

    made = []
    with agent_for("ppo", lambda: made.append(Toy(reward=reward)) or made[-1], workers=1) as agent:
        with pytest.raises(KeyboardInterrupt):
            agent.learn(1000)
        assert agent.steps == 64
        assert {metrics["return"] for metrics in agent.iterate(200)} == {5}


def test_closing_closes_what_the_agent_made():
    made = []
    pg.Agent(small("ppo"), lambda: made.append(Toy()) or made[-1], n_envs=3).close()
    assert len(made) >= 3 and all(env.closed for env in made)
