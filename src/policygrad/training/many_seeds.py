"""Trains many seeds at once on a JAX environment: the usual rollout and update, vmapped over seeds."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad import runtime
from policygrad.algorithms.common.base import Algorithm, Plan
from policygrad.envs.seeds import Stream, env_seeds
from policygrad.envs.source import Source
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import PROGRAMS_KEPT
from policygrad.training.collecting import shape_of
from policygrad.training.compiled_collector import Rollout
from policygrad.training.episodes import Episodes, Tally
from policygrad.training.faults import NO_FAULT, fault_error, first_fault
from policygrad.training.learner import Learned, Programs, unpack
from policygrad.training.snapshot import Snapshot
from policygrad.training.trainer import ITERATION_STEPS, Counts, initialiser


class Lane:
    """One seed's share of the work. It ends with a `policy` or an `error`."""

    def __init__(self, seed: int, plan: Plan) -> None:
        self.seed, self.counts, self._plan = seed, Counts(), plan
        self.rows: list[dict[str, float]] = []  # of metrics
        self.policy: AbstractPolicy | None = None
        self.error: UsageError | None = None
        self._episodes, self._steps_at_row = Episodes(plan.n_envs), 0
        self._tallies: list[Tally] = []

    def result(self) -> AbstractPolicy:
        if self.policy is None:
            raise self.error or AssertionError("still training")
        return self.policy

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """The seeds of new episodes and the policy's random stream, as a `Trainer` would choose them."""
        shared = self._plan.episodes_per_seed
        seeds = env_seeds(self.seed, Stream.TRAINING, self.counts.steps, self._plan.n_envs // shared)
        repeated = np.repeat(seeds, shared)
        return repeated.astype(np.uint32), runtime.key_data(*repeated.tolist())

    def record(self, tally: Tally, metrics: dict[str, float], seconds: float, goal: int) -> None:
        counts = self.counts
        self._tallies.append(tally)
        counts.steps += int(np.count_nonzero(tally.mask))
        if counts.steps < min(goal, self._steps_at_row + ITERATION_STEPS):
            return
        counts.episodes += len(self._episodes.add(Tally.join(self._tallies)))
        speed = (counts.steps - self._steps_at_row) / (seconds - counts.seconds)
        pace = {"updates": len(self._tallies), "steps_per_second": speed, "pause_seconds": 0.0}
        counts.seconds, self._steps_at_row, self._tallies = seconds, counts.steps, []
        episodes = self._episodes.summary(self._plan.costs)
        self.rows.append(dataclasses.asdict(counts) | episodes | metrics | pace)


def state_shapes(algorithm: Algorithm, spaces: Spaces, plan: Plan) -> Learned:
    return jax.eval_shape(initialiser(algorithm, spaces, plan), *[runtime.key_data(0)] * 2, None)


def train_together(
    algorithm: Algorithm, source: Source, plan: Plan, seeds: Sequence[int], steps: int, device: Any
) -> list[Lane]:
    """Each seed draws the random numbers that it would alone, and is charged an equal share of the time.

    Where the plan asks for whole episodes, it must have one environment for each.
    """
    started = time.perf_counter()
    rollout = Rollout(Snapshot(source.env, source.spaces), shape_of(plan), deterministic=False)
    init, start, one_round, structure = _programs(algorithm, source.spaces, plan, rollout)
    lanes = [Lane(seed, plan) for seed in seeds]
    bits = [[runtime.key_data(stream, seed) for seed in seeds] for stream in (Stream.WEIGHTS, Stream.UPDATES)]
    leaves, carry = init(*jax.device_put([np.stack(rows) for rows in bits], device)), None
    active, rounds = dict(enumerate(lanes)), 0
    while active:
        if carry is None or plan.episodes:
            carry = start(leaves, *map(np.stack, zip(*(lane.start() for lane in lanes), strict=True)))
        leaves, carry, *results = one_round(leaves, carry)
        tally, faults, packed = jax.device_get(results)
        seconds, policies = (time.perf_counter() - started) / len(lanes), None
        for index, lane in list(active.items()):
            if faults[index] != NO_FAULT:
                steps_before = 0 if plan.episodes else rounds * plan.n_steps
                active.pop(index).error = fault_error(int(faults[index]), plan.n_envs, steps_before)
                continue
            own = Tally(*(None if rows is None else rows[index] for rows in tally))
            lane.record(own, unpack({names: rows[index] for names, rows in packed.items()}), seconds, steps)
            if lane.counts.steps >= steps:
                policies = policies or jax.tree.map(np.array, structure.unflatten(leaves).state.policy)
                active.pop(index).policy = jax.tree.map(lambda rows, i=index: rows[i].copy(), policies)
        rounds += 1
    return lanes


@functools.lru_cache(PROGRAMS_KEPT)
def _programs(algorithm: Algorithm, spaces: Spaces, plan: Plan, rollout: Rollout) -> tuple[Any, ...]:
    structure: Any = jax.tree.structure(state_shapes(algorithm, spaces, plan))
    update, columns = Programs(algorithm, structure).traced, np.arange(plan.n_envs)

    def init(weight_bits: Any, update_bits: Any) -> list[Any]:
        return jax.tree.leaves(
            initialiser(algorithm, spaces, plan).__wrapped__(weight_bits, update_bits, None)
        )

    def actor(leaves: list[Any]) -> AbstractPolicy:
        state = structure.unflatten(leaves).state
        return algorithm.explorer(state) if plan.episodes else state.policy

    def start(leaves: list[Any], seeds: Any, stream: Any) -> Any:
        return rollout.start(actor(leaves), seeds, jnp.ones(plan.n_envs, bool), jnp.asarray(columns), stream)

    def one_round(leaves: list[Any], carry: Any) -> tuple[Any, ...]:
        carry, batch = rollout.run(actor(leaves), carry)
        if plan.episodes:  # an episode that outlasts the rollout is cut short
            batch = batch._replace(
                truncated=batch.truncated.at[-1].set(batch.mask[-1] & ~batch.terminated[-1])
            )
        leaves, metrics = update(leaves, batch)
        return leaves, carry, Tally.of(batch), first_fault(batch, jnp), metrics

    return (
        runtime.jit(jax.vmap(init)),
        runtime.jit(jax.vmap(start)),
        runtime.jit(jax.vmap(one_round), donate_argnums=0),
        structure,
    )
