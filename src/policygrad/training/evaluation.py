"""Measures a policy on episodes of their own seeds."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator

import jax
import numpy as np

from policygrad import runtime
from policygrad.algorithms.common.base import Plan
from policygrad.batch import Batch
from policygrad.envs.seeds import Stream, env_seeds
from policygrad.envs.source import Compiled, EnvLike, open_source
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import FlatPolicy
from policygrad.training.collecting import open_collector
from policygrad.training.episodes import Tally

MAX_EPISODE_STEPS = 100_000
CHUNK_STEPS = 250
MAX_COMPILED_ENVS = 256

Watcher = Callable[[int, Batch], None]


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


def play(
    policy: AbstractPolicy,
    env: EnvLike,
    episodes: int,
    seed: int,
    deterministic: bool,
    max_steps: int,
    costs: bool,
    raw: bool = False,
) -> Iterator[tuple[int, Batch, Tally]]:
    """Pieces of `episodes` episodes, one to a column, with the number of the episode in the first column.

    Every episode that starts is played out, so short ones are not favoured. With `raw`, observations are in
    the environment's own units.
    """
    source = open_source(env)
    with source.resources:
        policy.spaces.require_match(source.spaces)
        n_envs = source.n_envs or (min(episodes, MAX_COMPILED_ENVS) if isinstance(source, Compiled) else 1)
        plan = Plan(n_envs, min(CHUNK_STEPS, max_steps), episodes, costs=costs)
        flat = FlatPolicy.of(jax.device_put(policy, runtime.cpu()))
        seeds = env_seeds(seed, Stream.EVALUATION, 0, episodes)
        with open_collector(source, plan, runtime.cpu(), deterministic=deterministic, workers=0) as collector:
            collector.raw = raw
            for first in range(0, episodes, n_envs):
                collector.reset(seeds[first : first + n_envs])
                for elapsed in range(0, max_steps, plan.n_steps):
                    batch, tally = collector.collect(flat)
                    within_cap = np.arange(plan.n_steps)[:, None] < max_steps - elapsed
                    tally = tally._replace(mask=tally.mask & within_cap, done=tally.done & within_cap)
                    yield first, batch._replace(mask=tally.mask), tally
                    if not (tally.mask[-1] & ~tally.done[-1]).any():
                        break


def evaluate_policy(
    policy: AbstractPolicy,
    env: EnvLike,
    episodes: int,
    seed: int,
    deterministic: bool,
    max_steps: int,
    costs: bool,
    watch: Watcher | None,
) -> Evaluation:
    totals = np.zeros((4, episodes))
    for first, batch, tally in play(
        policy, env, episodes, seed, deterministic, max_steps, costs, bool(watch)
    ):
        if watch:
            watch(first, batch._replace(reward=tally.reward))
        for total, values in zip(totals, tally, strict=True):
            if values is not None:
                sums = np.where(tally.mask, values, 0).sum(0, np.float64)
                total[first : first + len(sums)] += sums[: episodes - first]
    returns, episode_costs, ended, lengths = totals
    capped = episodes - int(ended.sum())
    if capped:
        message = f"{capped} of {episodes} episodes had not ended, and were stopped at {max_steps=:,}."
        warnings.warn(message, stacklevel=3)
    return Evaluation(returns, lengths.astype(int), capped, episode_costs if costs else None)
