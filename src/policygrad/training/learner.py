"""Holds an algorithm's state and runs its compiled update."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import loky
import numpy as np

from policygrad import runtime
from policygrad.algorithms.common.base import Algorithm
from policygrad.batch import Batch, Metrics
from policygrad.maths.statistics import masked_mean
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import PROGRAMS_KEPT, FlatPolicy
from policygrad.training.compiled_collector import CompiledCollector, Rollout
from policygrad.training.episodes import Tally
from policygrad.training.faults import NO_FAULT, first_fault

# Metrics leave a compiled call as one array under the tuple of their names, since each output costs time.
Packed = dict[tuple[str, ...], Any]
LARGE_IMAGE = 10_000  # elements; the copies between such a CNN's products are worth spreading over cores


class Learned(NamedTuple):
    state: Any
    stream: Any


def unpack(packed: Packed) -> dict[str, float]:
    ((names, values),) = packed.items()
    return dict(zip(names, np.asarray(values).tolist(), strict=True))


def action_metrics(policy: AbstractPolicy, batch: Batch) -> Metrics:
    """The share of the bounded elements of actions that are on a bound, or within 1% of it."""
    bounded = np.flatnonzero(policy.spaces.bounded)
    if not len(bounded):
        return {}
    edge = np.arctanh(0.99).item() if policy.squash else 0.99
    return {"on_bounds": masked_mean(jnp.abs(batch.action[..., bounded]) >= edge, batch.mask).mean()}


class Learner:
    def __init__(self, algorithm: Algorithm, learned: Learned, two_threads: bool) -> None:
        self._leaves = jax.tree.leaves(learned)
        self._structure: Any = jax.tree.structure(learned)
        self._algorithm = algorithm
        self._policy_structure: Any = jax.tree.structure(learned.state.policy)
        self._programs = _programs(algorithm, self._structure)
        self._thread = ThreadPoolExecutor(1, "critic") if two_threads else None
        self._traced, self._one_core = False, loky.cpu_count() == 1

    @property
    def learned(self) -> Learned:
        return self._structure.unflatten(self._leaves)

    @property
    def policy(self) -> FlatPolicy:
        """Valid until the next update, which may reuse its memory."""
        return FlatPolicy(self._leaves[: self._policy_structure.num_leaves], self._policy_structure)

    def update(self, batch: Batch) -> Packed:
        programs = self._programs
        if self._thread is None:
            self._leaves, metrics = programs.whole(self._leaves, batch)
            return metrics
        if not self._traced:  # or else both threads would trace it
            jax.eval_shape(programs.traced, self._leaves, batch)
            self._traced = True
        critic = self._thread.submit(lambda: jax.block_until_ready(programs.critic_half(self._leaves, batch)))
        if self._one_core:  # still as two halves, so that the number of cores changes no result
            critic.result()
        leaves, metrics = programs.actor_half(self._leaves, batch)
        leaves[programs.critic] = critic.result()
        self._leaves = leaves
        return metrics

    def collect_and_update(
        self, collector: CompiledCollector, rounds: int, most: int
    ) -> tuple[Tally, Packed]:
        """Several rollouts and their updates in one compiled loop."""
        loop = _loop_program(self._algorithm, self._structure, collector.rollout, most)
        done, fault, self._leaves, collector.carry, tallies, metrics = loop(
            self._leaves, collector.started(self.policy), rounds
        )
        collector.count_rollouts(int(done), int(fault))
        return jax.tree.map(
            lambda rows: np.asarray(rows)[:rounds].reshape(-1, collector.n_envs), tallies
        ), metrics

    def close(self) -> None:
        if self._thread is not None:
            self._thread.shutdown()


class Programs:
    """One traced update, compiled whole or as two halves. The compiler drops what a half does not need."""

    def __init__(self, algorithm: Algorithm, structure: Any) -> None:
        @jax.jit
        def update(leaves: list[Any], batch: Batch) -> tuple[list[Any], Packed]:
            state, stream = structure.unflatten(leaves)
            stream, key = runtime.advance(stream)
            state, metrics = algorithm.update(state, state.policy.as_seen(batch), key)
            metrics = metrics | action_metrics(state.policy, batch)
            names = tuple(sorted(metrics))
            updated = structure.flatten_up_to(Learned(state, stream))
            updated = [jnp.asarray(new, old.dtype) for new, old in zip(updated, leaves, strict=True)]
            return updated, {names: jnp.array([metrics[name] for name in names], "float32")}

        def actor_half(leaves: list[Any], batch: Batch) -> tuple[list[Any], Packed]:
            leaves, metrics = update(leaves, batch)
            leaves[self.critic] = [None] * len(leaves[self.critic])
            return leaves, metrics

        positions = structure.unflatten(range(structure.num_leaves))
        of_critic = jax.tree.leaves(getattr(positions.state, "critic", None))
        self.critic = slice(min(of_critic, default=0), max(of_critic, default=-1) + 1)
        self.traced = update
        parts = positions.state.policy.spaces.observation.parts
        threads: Any = "all" if any(it.is_image and it.size >= LARGE_IMAGE for it in parts) else "products"
        # Donated, or each update would copy the replay.
        self.whole = runtime.jit(
            lambda leaves, batch: update(leaves, batch), threads=threads, donate_argnums=0
        )
        self.actor_half = runtime.jit(actor_half, threads="all")
        self.critic_half = runtime.jit(lambda leaves, batch: update(leaves, batch)[0][self.critic])


_programs = functools.lru_cache(PROGRAMS_KEPT)(Programs)


@functools.lru_cache(PROGRAMS_KEPT)
def _loop_program(algorithm: Algorithm, structure: Any, rollout: Rollout, most: int) -> Any:
    update = _programs(algorithm, structure).traced
    collect = jax.jit(lambda leaves, carry: rollout.run(structure.unflatten(leaves).state.policy, carry))

    def one_round(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        done, _, leaves, carry, tallies, metrics = loop
        carry, batch = collect(leaves, carry)
        fault = first_fault(batch, jnp)
        # A loop of one or no turns, since a conditional would copy the replay.
        turns = (fault == NO_FAULT).astype(int)
        leaves, metrics = jax.lax.fori_loop(0, turns, lambda _, it: update(it[0], batch), (leaves, metrics))
        tallies = jax.tree.map(lambda rows, row: rows.at[done].set(row), tallies, Tally.of(batch))
        return done + 1, fault, leaves, carry, tallies, metrics

    def loop(leaves: list[Any], carry: Any, rounds: Any) -> tuple[Any, ...]:
        batch = jax.eval_shape(collect, leaves, carry)[1]
        tallies = jax.tree.map(
            lambda row: jnp.zeros((most, *row.shape), row.dtype), jax.eval_shape(Tally.of, batch)
        )
        metrics = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, leaves, batch)[1])
        start = 0, NO_FAULT, leaves, carry, tallies, metrics
        return jax.lax.while_loop(lambda it: (it[0] < rounds) & (it[1] == NO_FAULT), one_round, start)

    return runtime.jit(loop, donate_argnums=0)
