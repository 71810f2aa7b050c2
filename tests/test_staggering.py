"""Episodes of one fixed length are put out of step, so that a rollout sees every part of them."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import policygrad as pg
from policygrad.algorithms.common.base import Plan
from policygrad.cluster.share import Job, ShareCollector
from policygrad.envs.processes import Processes
from policygrad.envs.source import open_source
from policygrad.training.acting import FlatPolicy
from policygrad.training.collecting import shape_of

from support import agent_for, assert_identical, rollouts, small
from toy_envs import Toy

LENGTH, N_ENVS, N_STEPS = 20, 4, 5


class Clock(pg.JaxEnv):
    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, length=LENGTH):
        self.length = length

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, t, action, key):
        return t + 1, t + 1, 1.0, t[0] + 1 >= self.length, False, {}


every_kind = pytest.mark.parametrize(
    "env",
    [lambda: Toy(length=LENGTH), lambda: Toy(length=LENGTH, end=(True, False)), Clock()],
    ids=["truncated", "terminated", "compiled"],
)


def collect(env, **options):
    batches = rollouts(env, N_ENVS, N_STEPS, count=20, staggered=True, **options)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)


@every_kind
def test_each_copy_rests_once_and_then_a_rollout_holds_each_step_of_an_episode(env):
    batch = collect(env)
    assert (~batch.mask).sum(0).tolist() == [0, 5, 10, 15]
    assert sorted(batch.observation[0][-N_STEPS:].ravel()) == list(range(LENGTH))


@every_kind
def test_no_episode_is_cut_and_no_step_is_lost(env):
    batch = collect(env)
    for column, mask in enumerate(batch.mask.T):
        kept, clock = jax.tree.map(lambda array, c=column, m=mask: array[m, c], batch), np.arange(mask.sum())
        np.testing.assert_array_equal(kept.observation[0][:, 0], clock % LENGTH)
        np.testing.assert_array_equal(kept.next_observation[0][:, 0], clock % LENGTH + 1)
        np.testing.assert_array_equal(kept.episode_start, clock % LENGTH == 0)
        np.testing.assert_array_equal(kept.done, clock % LENGTH == LENGTH - 1)


@pytest.mark.parametrize(
    "env", [lambda: Toy(length=N_STEPS), Clock(N_STEPS), lambda: Toy(length=lambda env: 8 + env.total_steps)]
)
def test_short_or_varied_episodes_never_rest(env):
    assert collect(env).mask.all()


def test_workers_rest_as_the_calling_process_does():
    env = functools.partial(Toy, length=LENGTH)
    assert_identical(collect(env, workers=1), collect(env))


def test_a_clusters_actor_rests_its_columns_as_they_would_among_all():
    source = open_source(lambda: Toy(length=LENGTH))
    job = Job(source.make, source.spaces, shape_of(Plan(N_ENVS, N_STEPS, staggered=True)), Processes())
    policy = FlatPolicy.of(small("ppo").init_policy(jax.random.key(0), source.spaces))
    with contextlib.closing(ShareCollector(source, job, range(2, 4))) as share:
        share.reset(range(N_ENVS))
        assert sum((~share.collect(policy)[0].mask).sum(0) for _ in range(20)).tolist() == [10, 15]


@every_kind
def test_an_agent_counts_only_real_steps_and_whole_episodes(env):
    (row,) = agent_for("ppo", env, n_steps=N_STEPS).iterate(370)
    assert (row["steps"], row["updates"], row["return"], row["length"]) == (370, 20, LENGTH, LENGTH)


def test_a_compiled_run_saved_during_the_rest_resumes_bit_for_bit(tmp_path):
    unbroken = agent_for("ppo", Clock(), n_steps=N_STEPS).learn(85)
    unbroken.save(tmp_path / "resting.safetensors")
    resumed = pg.load(tmp_path / "resting.safetensors", Clock(), progress=False)
    assert_identical(resumed.learn(100).policy, unbroken.learn(100).policy)
