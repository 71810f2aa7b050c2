"""The record of experience that collectors write and algorithms read."""

from typing import Any, NamedTuple

from jax import Array

Observation = tuple[Array, ...]  # one array for each part of the observation space
Metrics = dict[str, Any]


class Batch(NamedTuple):
    """Transitions, shaped [time, env, ...]."""

    observation: Observation
    action: Array  # as the policy drew it: before clipping, squashing and the environment's units
    reward: Array
    next_observation: Observation  # at an episode's end, its final observation and not the reset's
    terminated: Array
    truncated: Array
    episode_start: Array
    mask: Array  # False where a row is padding, or only a reset
    cost: Array | None = None
    memory: Array | None = None  # what the policy remembered before it acted

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated
