"""Measures a policy on episodes of their own seeds."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from policygrad import runtime
from policygrad.algorithms.common.base import Plan
from policygrad.batch import Batch
from policygrad.envs.masks import agree_on_mask
from policygrad.envs.restarts import another_seed, can_restart
from policygrad.envs.seeds import Stream, env_seeds
from policygrad.envs.source import Compiled, EnvLike, Vector, open_source
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import FlatPolicy
from policygrad.training.collecting import open_collector
from policygrad.training.collector import Collector
from policygrad.training.episodes import Tally

MAX_EPISODE_STEPS = 100_000
CHUNK_STEPS = 250
MAX_COMPILED_ENVS = 256
MAX_NATIVE_ENVS = 10

Watcher = Callable[[int, Batch], None]
Piece = tuple[Batch, Tally]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    lengths: np.ndarray
    capped: int  # how many episodes were stopped before they ended
    costs: np.ndarray | None = None

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __str__(self) -> str:
        return f"{self.mean:.6g} ± {self.std:.3g} over {len(self.returns)} episodes"


class Trial(NamedTuple):
    """Which episodes to play, and how."""

    episodes: int
    seed: int
    deterministic: bool = True
    max_steps: int = MAX_EPISODE_STEPS
    costs: bool = False
    recovery: dict[str, Any] | None = None  # the `Processes` of a run whose environment may be restarted


def play(policy: AbstractPolicy, env: EnvLike, trial: Trial, raw: bool) -> Iterator[tuple[int, Batch, Tally]]:
    """Pieces of episodes, one to a column, with the number of the episode in the first column.

    Every episode that starts is played out, so short ones are not favoured. With `raw`, observations are in
    the environment's own units.
    """
    source = open_source(env)
    with source.resources:
        # The user's own instance and a flaky simulator are spared a reset.
        policy = agree_on_mask(source, policy, may_reset=not (source.n_envs or trial.recovery))
        policy.spaces.require_match(source.spaces)
        side_by_side = {Compiled: MAX_COMPILED_ENVS, Vector: MAX_NATIVE_ENVS}
        most = next((count for kind, count in side_by_side.items() if isinstance(source, kind)), 1)
        n_envs = source.n_envs or min(trial.episodes, most)
        plan = Plan(n_envs, min(CHUNK_STEPS, trial.max_steps), trial.episodes, costs=trial.costs)
        flat = FlatPolicy.of(jax.device_put(policy, runtime.cpu()))
        seeds = env_seeds(trial.seed, Stream.EVALUATION, 0, trial.episodes)
        recovery = trial.recovery if can_restart(source) else None
        options = {"deterministic": trial.deterministic, **(recovery or {"workers": 0})}
        with open_collector(source, plan, runtime.cpu(), **options) as collector:
            collector.raw, wave = raw, _unbroken_wave if recovery else _wave
            for first in range(0, trial.episodes, n_envs):
                for batch, tally in wave(collector, flat, seeds[first : first + n_envs], trial.max_steps):
                    yield first, batch, tally


def _wave(collector: Collector, policy: FlatPolicy, seeds: list[int], max_steps: int) -> Iterator[Piece]:
    collector.reset(seeds)
    for elapsed in range(0, max_steps, collector.n_steps):
        batch, tally = collector.collect(policy)
        within_cap = np.arange(collector.n_steps)[:, None] < max_steps - elapsed
        tally = tally._replace(mask=tally.mask & within_cap, done=tally.done & within_cap)
        yield batch._replace(mask=tally.mask), tally
        if not (tally.mask[-1] & ~tally.done[-1]).any():
            break


def _unbroken_wave(
    collector: Collector, policy: FlatPolicy, seeds: list[int], max_steps: int
) -> Iterator[Piece]:
    """Episodes that a restart has cut are played again, since part of a return is no measure."""
    while True:
        before = collector.metrics()["restarts"]
        pieces = list(_wave(collector, policy, seeds, max_steps))
        if collector.metrics()["restarts"] == before:
            return iter(pieces)
        seeds = [another_seed(seed) for seed in seeds]


def evaluate_policy(
    policy: AbstractPolicy, env: EnvLike, trial: Trial, watch: Watcher | None = None
) -> Evaluation:
    totals = np.zeros((4, trial.episodes))
    for first, batch, tally in play(policy, env, trial, raw=bool(watch)):
        if watch:
            watch(first, batch._replace(reward=tally.reward))
        for total, values in zip(totals, tally, strict=True):
            if values is not None:
                sums = np.where(tally.mask, values, 0).sum(0, np.float64)
                total[first : first + len(sums)] += sums[: trial.episodes - first]
    returns, costs, ended, lengths = totals
    if capped := trial.episodes - int(ended.sum()):
        warnings.warn(
            f"{capped} of {trial.episodes} episodes had not ended, "
            f"and were stopped at max_steps={trial.max_steps:,}.",
            stacklevel=3,
        )
    return Evaluation(returns, lengths.astype(int), capped, costs if trial.costs else None)
