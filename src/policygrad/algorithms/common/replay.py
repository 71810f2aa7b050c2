"""A ring of the latest transitions, sampled uniformly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.batch import Batch, Observation
from policygrad.envs.spaces import Spaces


class Transitions(NamedTuple):
    """Samples whose target is `reward + discount * value(next_observation)`."""

    observation: Observation
    action: Array
    reward: Array
    discount: Array
    next_observation: Observation
    mask: Array


class Replay(NamedTuple):
    rows: Batch  # [row, env, ...]
    cursor: Array  # the row to write next
    filled: Array

    @classmethod
    def empty(cls, spaces: Spaces, capacity: int, n_envs: int) -> "Replay":
        shape = (max(capacity // n_envs, 1), n_envs)
        parts = zip(spaces.observation.parts, spaces.observation_dtypes, strict=True)
        observation = tuple(jnp.zeros((*shape, *part.shape), dtype) for part, dtype in parts)
        action, reward = jnp.zeros((*shape, spaces.action_size), "float32"), jnp.zeros(shape, "float32")
        flag, zero = jnp.zeros(shape, bool), jnp.zeros((), "int32")
        return cls(Batch(observation, action, reward, observation, flag, flag, flag, flag), zero, zero)

    def add(self, batch: Batch) -> "Replay":
        capacity = len(self.rows.mask)
        count = min(len(batch.mask), capacity)
        index = (self.cursor + jnp.arange(count)) % capacity
        rows = jax.tree.map(lambda old, new: old.at[index].set(new[-count:]), self.rows, batch)
        return Replay(rows, (self.cursor + count) % capacity, jnp.minimum(self.filled + count, capacity))

    def sample(self, key: Array, size: int, gamma: float, n_step: int = 1) -> Transitions:
        """Transitions that sum up to `n_step` rewards, cut at an episode's end and at the newest row."""
        rows = self.rows
        capacity, n_envs = rows.mask.shape
        age, env = jnp.divmod(jax.random.randint(key, (size,), 0, self.filled * n_envs), n_envs)
        offsets = jnp.arange(n_step)[:, None]
        window = (self.cursor - 1 - age + offsets) % capacity  # [n_step, size]
        goes_on = (offsets <= age) & rows.mask[window, env] & ~rows.episode_start[window, env]
        included = jnp.cumprod(goes_on | (offsets == 0), axis=0)
        length = included.sum(0)
        first, last = (window[0], env), ((window[0] + length - 1) % capacity, env)
        return Transitions(
            observation=tuple(part[first] for part in rows.observation),
            action=rows.action[first],
            reward=(included * gamma**offsets * rows.reward[window, env]).sum(0),
            discount=jnp.where(rows.terminated[last], 0, gamma**length),
            next_observation=tuple(part[last] for part in rows.next_observation),
            mask=rows.mask[first],
        )
