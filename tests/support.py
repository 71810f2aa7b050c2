"""What the tests share."""

import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import policygrad as pg
from policygrad import runtime
from policygrad.algorithms import ALGORITHMS, algorithm_named
from policygrad.algorithms.common.base import Plan
from policygrad.envs.classic import CartPole
from policygrad.envs.source import open_source
from policygrad.io.config import read_toml
from policygrad.training.acting import FlatPolicy
from policygrad.training.collecting import open_collector

# Each algorithm takes those of these that it has. They make tests quick, and learning too.
SMALL = {
    "hidden": (16,),
    "gamma": 0.9,
    "n_steps": 16,
    "batch_size": 32,
    "n_epochs": 4,
    "learning_rate": 0.01,
    "critic_learning_rate": 0.01,
    "learning_starts": 32,
    "buffer_size": 2000,
    "tau": 0.1,
}
# What one algorithm needs on top of those is in a TOML file of its name here.
SMALL_FOR = {path.stem: read_toml(path) for path in Path(__file__).with_name("small_settings").glob("*.toml")}

# Any algorithm in the registry joins every test that carries this mark.
every_algorithm = pytest.mark.parametrize("name", ALGORITHMS)


def small(name, **settings):
    kind = algorithm_named(name)
    values = SMALL | SMALL_FOR.get(name, {}) | settings
    return kind(**{key: value for key, value in values.items() if key in kind.describe()})


def agent_for(name, env, seed=0, n_envs=4, workers=0, **settings):
    return pg.Agent(small(name, **settings), env, seed, n_envs=n_envs, workers=workers, progress=False)


def last_metrics(agent, steps):
    return list(agent.iterate(steps))[-1]


def arrays(tree):
    return [np.array(leaf) for leaf in jax.tree.leaves(tree)]


def assert_identical(first, second):
    for one, other in zip(arrays(first), arrays(second), strict=True):
        np.testing.assert_array_equal(one, other)


def all_finite(tree):
    return all(np.isfinite(array).all() for array in arrays(tree))


def rollouts(env, n_envs, n_steps, count=1, algorithm=None, staggered=False, workers=0):
    """Batches that an untrained policy collects."""
    source = open_source(env)
    policy = (algorithm or small("ppo")).init_policy(jax.random.key(0), source.spaces)
    plan = Plan(n_envs, n_steps, staggered=staggered)
    with open_collector(source, plan, runtime.cpu(), workers=workers) as collector:
        collector.reset(list(range(n_envs)))
        return [collector.collect(FlatPolicy.of(policy))[0] for _ in range(count)]


class CostlyCartPole(CartPole):
    """Reports a cost, so that every algorithm can run on it."""

    def step(self, state, action, key):
        return *super().step(state, action, key)[:5], {"cost": 0.0}


COMPILED = CostlyCartPole()


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "policygrad", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def run_python(*arguments, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
