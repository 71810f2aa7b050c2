"""Policies that are explored by changing their parameters, so that their actions need no noise."""

import abc
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.batch import Batch, Observation
from policygrad.envs.spaces import Spaces
from policygrad.models.policy import AbstractPolicy, Policy


class Tunable(AbstractPolicy):
    """A deterministic policy, seen as a function of one parameter vector."""

    @abc.abstractmethod
    def theta(self) -> Array: ...

    @abc.abstractmethod
    def units(self) -> np.ndarray:
        """For each parameter, the size of a large change."""

    @abc.abstractmethod
    def with_theta(self, theta: Array) -> Self: ...

    @abc.abstractmethod
    def act_with(
        self, thetas: Any, memory: Any, observation: Observation, start: Any, key: Array, running: Any
    ) -> tuple[Any, Array | None]:
        """`act`, with a row of `thetas` for each environment. Only the actions of `running` ones matter."""

    @abc.abstractmethod
    def observe(self, batch: Batch) -> Self: ...


class Greedy(Policy, Tunable):
    """A network that always takes its likeliest action."""

    def act(
        self, memory: Any, observation: Observation, start: Any, key: Array, deterministic: bool
    ) -> tuple[Array, Array | None]:
        return super().act(memory, observation, start, key, deterministic=True)

    def theta(self) -> Array:
        return ravel_pytree(self.actor.network)[0]

    def units(self) -> np.ndarray:
        """1 / sqrt(fan-in), so that a change moves a layer's output as far whatever its width."""
        leaves = jax.tree.leaves(self.actor.network)
        fan_ins = [max(math.prod(leaf.shape[:-1]), 1) for leaf in leaves]
        return np.repeat(np.array(fan_ins, np.float32) ** -0.5, [leaf.size for leaf in leaves])

    def with_theta(self, theta: Array) -> Self:
        return eqx.tree_at(lambda it: it.actor.network, self, ravel_pytree(self.actor.network)[1](theta))

    def act_with(
        self, thetas: Any, memory: Any, observation: Observation, start: Any, key: Array, running: Any
    ) -> tuple[Array, Array | None]:
        def act(theta: Array, batch_of_one: Any) -> Any:
            memory, observation, start = batch_of_one
            return self.with_theta(theta).act(memory, observation, start, key, deterministic=True)

        batches = jax.tree.map(lambda array: array[:, None], (memory, observation, start))
        return jax.tree.map(lambda array: array[:, 0], jax.vmap(act)(thetas, batches))


class Population(AbstractPolicy):
    """Plays the one episode in column i of a batch with the parameters `thetas[i]`.

    A row of its memory holds the column, how many episodes have begun there, and the policy's own memory.
    """

    policy: Tunable
    thetas: Array
    spaces: Spaces = eqx.field(static=True)
    squash: bool = eqx.field(static=True)

    @property
    def runs_python(self) -> bool:
        return self.policy.runs_python

    def initial_memory(self, columns: Any) -> Array:
        ours = jnp.stack([columns, jnp.zeros_like(columns)], -1).astype("float32")
        theirs = self.policy.initial_memory(columns)
        return ours if theirs is None else jnp.concatenate([ours, theirs], -1)

    def act(
        self, memory: Any, observation: Observation, start: Any, key: Array, deterministic: bool
    ) -> tuple[Array, Array]:
        xp: Any = jnp if isinstance(memory, jax.core.Tracer) else np
        memory = xp.asarray(memory)
        column, begun, theirs = memory[:, 0], memory[:, 1] + start, memory[:, 2:]
        thetas = xp.asarray(self.thetas).take(column.astype("int32"), axis=0, mode="clip")
        running = (begun == 1) & (column < len(self.thetas))
        action, theirs = self.policy.act_with(
            thetas, theirs if theirs.size else None, observation, start, key, running
        )
        ours = xp.stack([column, begun], -1)
        return action, ours if theirs is None else xp.concatenate([ours, theirs], -1)
