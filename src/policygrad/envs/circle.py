"""A small task with a cost: `policygrad.envs.circle:Circle-v0`."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

WALL = 0.7
DRAG = 0.3  # the share of its velocity that the puck loses in a step
TIME_STEP = 0.15


class Circle(gymnasium.Env):
    """Push a puck anticlockwise around the unit circle, which does not fit between two walls.

    The observation is the position and the velocity, and the action is the push. The reward is the speed
    around the centre, less away from the circle. Each step that ends with |x| > 0.7 costs 1.
    """

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._velocity = complex(*self.np_random.uniform(-0.3, 0.3, 2)), 0j
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        push = complex(*action.tolist())
        self._velocity += DRAG * (push / max(abs(push), 1) - self._velocity)
        self._position += TIME_STEP * self._velocity
        radius = abs(self._position)
        around = (self._position.conjugate() * self._velocity).imag / max(radius, 1)
        reward = around * math.exp(-((radius - 1) ** 2))
        return self._observe(), reward, False, False, {"cost": float(abs(self._position.real) > WALL)}

    def _observe(self) -> np.ndarray:
        return np.array([self._position, self._velocity], np.complex64).view(np.float32)


gymnasium.register("Circle-v0", f"{__name__}:Circle", max_episode_steps=100)
