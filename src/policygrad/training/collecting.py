"""Chooses the collector for an environment, and gathers whole episodes with it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from policygrad.algorithms.common.base import Plan
from policygrad.batch import Batch
from policygrad.envs.pool import AbstractPool, Pool
from policygrad.envs.processes import Processes
from policygrad.envs.restarts import RestartingPool
from policygrad.envs.source import Copies, Source, Vector
from policygrad.envs.tape import Shape
from policygrad.envs.vector import VectorPool
from policygrad.training.acting import FlatPolicy
from policygrad.training.collector import Collector
from policygrad.training.compiled_collector import CompiledCollector, Rollout
from policygrad.training.host_collector import HostCollector
from policygrad.training.snapshot import Snapshot


def shape_of(plan: Plan) -> Shape:
    lags = tuple(column / plan.n_envs for column in range(plan.n_envs)) if plan.staggered else ()
    return Shape(plan.n_steps, plan.n_envs, plan.costs, plan.episodes is None, lags)


def open_collector(
    source: Source, plan: Plan, device: Any, *, deterministic: bool = False, **options: Any
) -> "contextlib.closing[Collector]":
    """`device` is where the policy acts if Python steps the environment. `options` are `Processes`'."""
    shape, processes = shape_of(plan), Processes(**options)
    pool: AbstractPool
    if processes.restarts:
        pool = RestartingPool(source, shape, processes)
    elif isinstance(source, Copies):
        pool = Pool(source, shape, processes)
    elif isinstance(source, Vector):
        pool = VectorPool(source, shape)
    else:
        env = Snapshot(source.env, source.spaces)
        rollout = Rollout(env, shape, deterministic)
        return contextlib.closing(CompiledCollector(rollout))
    return contextlib.closing(HostCollector(pool, deterministic, device))


def collect_episodes(collector: Collector, policy: FlatPolicy, seeds: Sequence[int]) -> Batch:
    """One column for each seed, holding one episode. An episode that outlasts the rollout is truncated."""
    waves = []
    for first in range(0, len(seeds), collector.n_envs):
        collector.reset(seeds[first : first + collector.n_envs], first)
        waves.append(collector.collect(policy)[0])
    batch = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1)[:, : len(seeds)], *waves)
    batch.truncated[-1] = batch.mask[-1] & ~batch.terminated[-1]
    return batch
