"""The training loop: collect, update, count."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from policygrad import runtime
from policygrad.algorithms.common.base import Algorithm, Plan
from policygrad.batch import Batch
from policygrad.envs.seeds import Stream, env_seeds
from policygrad.envs.source import Source
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import PROGRAMS_KEPT, FlatPolicy
from policygrad.training.collecting import collect_episodes, open_collector
from policygrad.training.compiled_collector import CompiledCollector
from policygrad.training.devices import acting_device, learning_device
from policygrad.training.episodes import Episodes, Tally
from policygrad.training.interrupts import Shield
from policygrad.training.learner import Learned, Learner, Packed, unpack

# An iteration, which gives one row of metrics, joins short rollouts until it has this many steps.
ITERATION_STEPS = 1000


@dataclasses.dataclass
class Counts:
    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0


@functools.lru_cache(PROGRAMS_KEPT)
def initialiser(algorithm: Algorithm, spaces: Spaces, plan: Plan) -> Any:
    """`(weight_bits, update_bits, start) -> Learned`, compiled."""

    def init(weight_bits: Any, update_bits: Any, start: AbstractPolicy | None) -> Learned:
        policy_key, key = jax.random.split(runtime.as_key(weight_bits))
        policy = algorithm.init_policy(policy_key, spaces)
        return Learned(
            algorithm.init(key, policy if start is None else policy.adopt(start), plan), update_bits
        )

    return runtime.jit(init)


class Saved(NamedTuple):
    """A state to go on from."""

    fill: Callable[[Learned, Any], Learned]  # given its shapes and a device
    n_bytes: int  # of memory that it holds already


class Trainer:
    """Owns the environments and the learner."""

    def __init__(
        self,
        algorithm: Algorithm,
        source: Source,
        *,
        seed: int,
        n_envs: int | None,
        device: str | None,
        counts: Counts,
        spaces: Spaces | None = None,
        start: AbstractPolicy | None = None,
        saved: Saved | None = None,
        open_collector: Callable[..., Any] = open_collector,
        **collecting: Any,
    ) -> None:
        self.counts, self._seed, self._env, self._shield = counts, seed, source.env, Shield()
        self._algorithm, self._paused_at = algorithm, math.nan
        with contextlib.ExitStack() as stack:
            stack.enter_context(source.resources)
            if spaces is not None:
                spaces.require_match(source.spaces)
            if n_envs and source.n_envs and n_envs != source.n_envs:
                raise UsageError(
                    f"n_envs is {n_envs}, but this object holds {source.n_envs} and is never copied. "
                    "Pass an id, or a function that makes one environment."
                )
            self.plan = plan = algorithm.plan(source.spaces, n_envs or source.n_envs, source.time_limit)
            self.device = learning_device(device, algorithm, source, plan)
            self.collector = stack.enter_context(
                open_collector(source, plan, acting_device(source, self.device), **collecting)
            )
            self.episodes = Episodes(plan.episodes or plan.n_envs)
            self._restart()
            init = initialiser(algorithm, spaces or self.collector.anchored(source.spaces), plan)
            bits = jax.device_put(
                [runtime.key_data(s, seed) for s in (Stream.WEIGHTS, Stream.UPDATES)], self.device
            )
            template = jax.eval_shape(init, *bits, start)
            _require_memory(template, self.device, saved.n_bytes if saved else 0)
            if saved is None:
                learned = init(*bits, jax.device_put(start, self.device))
            else:
                learned = jax.device_put(saved.fill(template, self.device), self.device)

            self._rollout_size = plan.n_steps * (plan.episodes or plan.n_envs)
            large = self._rollout_size >= ITERATION_STEPS
            two_threads = algorithm.critic_is_independent and large and self.device.platform == "cpu"
            self._one_loop = isinstance(self.collector, CompiledCollector) and not (
                two_threads or plan.episodes
            )
            self.learner = stack.enter_context(contextlib.closing(Learner(algorithm, learned, two_threads)))
            self.close = stack.pop_all().close

    def iteration(self, most_steps: int) -> dict[str, float]:
        """Rollouts and updates until `most_steps` or `ITERATION_STEPS` is reached."""
        started, before = time.perf_counter(), self.counts.steps
        goal = before + min(most_steps, ITERATION_STEPS)
        tallies: list[Tally] = []
        self._collect_seconds, self._updates = math.nan if self._one_loop else 0.0, 0
        if self._cut_short:
            self._restart()
        with self._shield.watching():
            try:
                while self.counts.steps < goal:
                    packed = self._loop(goal, tallies) if self._one_loop else self._round(tallies)
                metrics = unpack(packed)  # waits for the update, which may still be running on other threads
            finally:
                if tallies:
                    self.counts.episodes += len(self.episodes.add(Tally.join(tallies)))
                seconds = time.perf_counter() - started
                self.counts.seconds += seconds
        pause, self._paused_at = started - self._paused_at, started + seconds
        return {
            **dataclasses.asdict(self.counts),
            **self.episodes.summary(self.plan.costs),
            **metrics,
            **self.collector.metrics(),
            "updates": self._updates,
            "steps_per_second": (self.counts.steps - before) / seconds,
            "collect_share": self._collect_seconds / seconds,
            "pause_seconds": pause,
        }

    def _round(self, tallies: list[Tally]) -> Packed:
        started, self._cut_short = time.perf_counter(), True
        batch, tally = self._collect()
        self._collect_seconds += time.perf_counter() - started
        with self._shield:
            packed = self.learner.update(batch)
            self._record(tally, tallies, 1)
        return packed

    def _loop(self, goal: int, tallies: list[Tally]) -> Packed:
        assert isinstance(self.collector, CompiledCollector)
        rounds, most = (
            math.ceil(steps / self._rollout_size) for steps in (goal - self.counts.steps, ITERATION_STEPS)
        )
        with self._shield:
            self._cut_short = True
            tally, packed = self.learner.collect_and_update(self.collector, rounds, most)
            self._record(tally, tallies, rounds)
        return packed

    def _collect(self) -> tuple[Batch, Tally]:
        plan = self.plan
        if plan.episodes is None:
            return self.collector.collect(self.learner.policy)
        seeds = np.repeat(self._seeds(plan.episodes // plan.episodes_per_seed), plan.episodes_per_seed)
        explorer = FlatPolicy.of(self._algorithm.explorer(self.learner.learned.state))
        batch = collect_episodes(self.collector, explorer, seeds.tolist())
        return batch, Tally.of(batch)

    def _record(self, tally: Tally, tallies: list[Tally], updates: int) -> None:
        tallies.append(tally)
        self._updates += updates
        self.counts.steps += int(np.count_nonzero(tally.mask))
        self._cut_short = False

    def _restart(self) -> None:
        """Begin new episodes: at the start, and after a rollout that an error or Ctrl-C cut short."""
        self.collector.reset(self._seeds(self.plan.n_envs))
        self.episodes.running[:] = 0
        self._cut_short = False

    def _seeds(self, count: int) -> list[int]:
        return env_seeds(self._seed, Stream.TRAINING, self.counts.steps, count)

    def lend(self, env: Any) -> None:
        """Someone else is about to step `env`. If it is the one in training, its episodes are lost."""
        if getattr(env, "unwrapped", None) is getattr(self._env, "unwrapped", self):
            self._cut_short = True

    def mid_episode(self) -> dict[str, Any] | None:
        """What is needed to go on with the present episodes, where that can be saved."""
        if not isinstance(self.collector, CompiledCollector) or self.plan.episodes or self._cut_short:
            return None
        return {"carry": self.collector.started(self.learner.policy), "totals": self.episodes.running}

    def continue_episodes(self, saved: dict[str, Any]) -> None:
        self.collector.carry = jax.device_put(saved["carry"], self.device)
        self.episodes.running[:] = saved["totals"]


def _require_memory(template: Learned, device: Any, held: int) -> None:
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(template))
    free = (device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().available + held
    if needed > free:
        raise UsageError(
            f"The replay and the networks need {needed / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB of memory is free. Lower buffer_size or hidden."
        )
