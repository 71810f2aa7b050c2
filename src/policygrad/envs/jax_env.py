"""The protocol of environments that JAX can compile."""

import abc
from typing import Any

from gymnasium import Space


class JaxEnv(abc.ABC):
    """One environment as two pure functions. policygrad batches it, resets it and applies the time limit.

    `state` is any pytree of arrays. Observations and actions are values of the two Gymnasium spaces.
    """

    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None
    slow_reset = False  # if so, resets are computed only where an episode ends, and not at every step

    @abc.abstractmethod
    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return `state, observation`."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any, dict[str, Any]]:
        """Return `state, observation, reward, terminated, truncated, info`."""
