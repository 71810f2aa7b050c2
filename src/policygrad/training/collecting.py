"""Chooses the collector for an environment, and gathers whole episodes with it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from policygrad.algorithms.common.base import Plan
from policygrad.batch import Batch
from policygrad.envs.pool import AbstractPool, Pool
from policygrad.envs.restarts import RestartingPool
from policygrad.envs.source import Copies, Source, Vector
from policygrad.envs.tape import Tape
from policygrad.envs.vector import VectorPool
from policygrad.training.acting import FlatPolicy
from policygrad.training.collector import Collector
from policygrad.training.compiled_collector import CompiledCollector, Rollout
from policygrad.training.host_collector import HostCollector
from policygrad.training.snapshot import Snapshot

TIMEOUT_SECONDS = 300.0


def open_collector(
    source: Source,
    plan: Plan,
    device: Any,
    *,
    deterministic: bool = False,
    workers: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    restarts: int = 0,
) -> "contextlib.closing[Collector]":
    """`device` is where the policy acts for environments that Python steps."""
    autoreset = plan.episodes is None
    shape = {"n_steps": plan.n_steps, "n_envs": plan.n_envs, "costs": plan.costs, "autoreset": autoreset}
    options: dict[str, Any] = {**shape, "workers": workers, "timeout": timeout}
    pool: AbstractPool
    if restarts:
        pool = RestartingPool(source, restarts=restarts, **options)
    elif isinstance(source, Copies):
        pool = Pool(source, **options)
    elif isinstance(source, Vector):
        pool = VectorPool(
            source, Tape(source.spaces, plan.n_steps, plan.n_envs, plan.costs, bytearray), autoreset
        )
    else:
        rollout = Rollout(
            Snapshot(source.env, source.spaces), plan.n_steps, plan.costs, autoreset, deterministic
        )
        return contextlib.closing(CompiledCollector(rollout, plan.n_envs))
    return contextlib.closing(HostCollector(pool, autoreset, deterministic, device))


def collect_episodes(collector: Collector, policy: FlatPolicy, seeds: Sequence[int]) -> Batch:
    """One column for each seed, holding one episode. An episode that outlasts the rollout is truncated."""
    waves = []
    for first in range(0, len(seeds), collector.n_envs):
        collector.reset(seeds[first : first + collector.n_envs], first)
        waves.append(collector.collect(policy)[0])
    batch = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1)[:, : len(seeds)], *waves)
    batch.truncated[-1] = batch.mask[-1] & ~batch.terminated[-1]
    return batch
