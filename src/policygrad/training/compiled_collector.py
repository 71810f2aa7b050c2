"""Collects from JAX environments, a whole rollout in one compiled loop."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad import runtime
from policygrad.batch import Batch
from policygrad.envs.tape import Shape, cost_of
from policygrad.errors import UsageError
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import PROGRAMS_KEPT, FlatPolicy
from policygrad.training.collector import Collector
from policygrad.training.episodes import Tally
from policygrad.training.faults import NO_FAULT, fault_error, first_fault
from policygrad.training.snapshot import Snapshot

FEW_ENVS = 64


class Episode(NamedTuple):
    """Where each environment stands."""

    state: Any
    observation: Any
    length: Array  # negative while it rests


class Carry(NamedTuple):
    episode: Episode
    running: Array
    memory: Any
    env_streams: Array  # one each, so that an episode depends on its seed alone
    policy_stream: Array


class Rollout(NamedTuple):
    """The pure functions that start and run a batch of JAX environments. Hashable, to key their programs."""

    env: Snapshot
    shape: Shape
    deterministic: bool

    def start(
        self, policy: AbstractPolicy, seeds: Array, running: Array, columns: Array, stream: Array
    ) -> Carry:
        streams, keys = jax.vmap(runtime.advance)(jnp.stack([seeds, jnp.zeros_like(seeds)], -1))
        return Carry(self._reset(policy, keys), running, policy.initial_memory(columns), streams, stream)

    def run(self, policy: AbstractPolicy, carry: Carry) -> tuple[Carry, Batch]:
        env_streams, env_keys = jax.vmap(runtime.advance)(carry.env_streams)
        policy_stream, policy_key = runtime.advance(carry.policy_stream)
        keys = (
            jax.random.split(policy_key, self.shape.n_steps),
            jax.vmap(lambda key: jax.random.split(key, (self.shape.n_steps, 2)), out_axes=2)(env_keys),
        )
        step = functools.partial(self._step, policy)
        few = len(carry.running) <= FEW_ENVS and not policy.spaces.has_images
        (episode, running, memory), batch = (_packed_scan if few else jax.lax.scan)(step, carry[:3], keys)
        return Carry(episode, running, memory, env_streams, policy_stream), batch

    def _step(self, policy: AbstractPolicy, carry: Any, keys: Any) -> tuple[Any, Batch]:
        (episode, running, memory), (policy_key, (step_keys, reset_keys)) = carry, keys
        spaces, start, valid = policy.spaces, episode.length <= 0, running & (episode.length >= 0)
        action, next_memory = policy.act(memory, episode.observation, start, policy_key, self.deterministic)
        legal_action = spaces.action.join(spaces.decode(action, policy.squash))
        state, raw, reward, terminated, truncated, info = jax.vmap(self.env.step)(
            episode.state, legal_action, step_keys
        )
        following = Episode(state, spaces.encode(spaces.observation.split(raw)), episode.length + 1)
        terminated, truncated = (_numbers(flag, "end flag").astype(bool) for flag in (terminated, truncated))
        if self.env.max_episode_steps:
            truncated |= following.length >= self.env.max_episode_steps
        row = Batch(
            observation=episode.observation,
            action=action,
            reward=_numbers(reward, "reward"),
            next_observation=following.observation,
            terminated=valid & terminated,
            truncated=valid & truncated & ~terminated,
            episode_start=start,
            mask=valid,
            cost=_numbers(cost_of(info), "cost") if self.shape.costs else None,
            memory=memory,
        )
        done = terminated | truncated | (following.length == 0)

        def with_resets() -> Episode:
            return jax.vmap(_choose)(done, self._reset(policy, reset_keys), following)

        if self.env.slow_reset:
            episode = jax.lax.cond(done.any(), with_resets, lambda: following)
        else:
            episode = with_resets()
        if self.shape.lags:  # episodes that all end together are put out of step by a rest
            length = following.length
            in_step = (done & (length > self.shape.n_steps)).all()
            rests = (in_step * length * np.array(self.shape.lags)).astype(length.dtype)
            episode = episode._replace(length=jnp.where(length < 0, length, episode.length - rests))
        return (episode, running if self.shape.autoreset else running & ~done, next_memory), row

    def _reset(self, policy: AbstractPolicy, keys: Array) -> Episode:
        state, raw = jax.vmap(self.env.reset)(keys)
        # Python's numbers are weakly typed, and would compile the rollout a second time.
        state = jax.tree.map(lambda array: array.astype(array.dtype) if array.weak_type else array, state)
        spaces = policy.spaces
        return Episode(state, spaces.encode(spaces.observation.split(raw)), jnp.zeros(len(keys), "int32"))


def _packed_scan(step: Any, carry: Any, inputs: Any) -> tuple[Any, Any]:
    """A scan that stores each row as one vector. XLA would hand many tiny stores to other threads."""
    unpack: Any = None

    def packed_step(carry: Any, inputs: Any) -> tuple[Any, Array]:
        nonlocal unpack
        carry, row = step(carry, inputs)
        vector, unpack = ravel_pytree(row)
        return carry, vector

    carry, vectors = jax.lax.scan(packed_step, carry, inputs)
    return carry, jax.vmap(unpack)(vectors)


def _choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _numbers(values: Array, field: str) -> Array:
    if values.size != len(values):
        raise UsageError(
            f"The environment's {field} must be one number, but it has shape {values.shape[1:]}."
        )
    return values.ravel().astype("float32")


@functools.lru_cache(PROGRAMS_KEPT)
def _programs(rollout: Rollout, structure: Any) -> tuple[Any, Any]:
    def start(leaves: list[Any], *arguments: Any) -> Carry:
        return rollout.start(structure.unflatten(leaves), *arguments)

    def run(leaves: list[Any], carry: Carry) -> tuple[Any, ...]:
        carry, batch = rollout.run(structure.unflatten(leaves), carry)
        return carry, batch, Tally.of(batch), first_fault(batch, jnp)

    threads: Any = "all" if rollout.shape.n_envs > FEW_ENVS else "none"
    return runtime.jit(start, keep_unused=True), runtime.jit(run, threads=threads)


class CompiledCollector(Collector):
    def __init__(self, rollout: Rollout) -> None:
        self.rollout, self.n_envs, self.n_steps = rollout, rollout.shape.n_envs, rollout.shape.n_steps
        self._steps = 0

    def reset(self, seeds: Sequence[int], first_column: int = 0) -> None:
        columns = np.arange(self.n_envs)
        padded = np.resize(seeds, self.n_envs).astype(np.uint32)
        self._start = padded, columns < len(seeds), first_column + columns, runtime.key_data(*seeds)
        self.carry, self._steps = None, 0

    def started(self, policy: FlatPolicy) -> Carry:
        if self.carry is None:
            start, _ = _programs(self.rollout, policy.structure)
            self.carry = start(policy.leaves, *self._start)
        return self.carry

    def collect(self, policy: FlatPolicy) -> tuple[Batch, Tally]:
        _, run = _programs(self.rollout, policy.structure)
        self.carry, batch, tally, fault = run(policy.leaves, self.started(policy))
        self.count_rollouts(1, int(fault))
        if self.raw:
            restore = policy.whole().spaces.restore
            batch = batch._replace(
                observation=restore(batch.observation), next_observation=restore(batch.next_observation)
            )
        return batch, Tally(*jax.tree.map(np.asarray, tuple(tally)))

    def count_rollouts(self, count: int, fault_in_last: int) -> None:
        self._steps += count * self.n_steps
        if fault_in_last != NO_FAULT:
            raise fault_error(fault_in_last, self.n_envs, self._steps - self.n_steps)

    def close(self) -> None:
        """The carry stays, since a closed agent can still be saved."""
