"""Tiny environments with known answers. Imports no JAX, so that workers start quickly."""

import os
import sqlite3
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete


class Toy(gymnasium.Env):
    """Episodes of `length` steps. Each behaviour is a function of the environment, whose clock is `t`."""

    def __init__(
        self,
        observation_space=None,
        action_space=None,
        observe=lambda env: [env.t],
        reward=lambda env, action: 1.0,
        length=5,
        end=(False, True),
    ):
        self.observation_space = observation_space or Box(-np.inf, np.inf, (1,))
        self.action_space = action_space or Discrete(2)
        self.observe, self.reward, self.length, self.end = observe, reward, length, end
        self.total_steps, self.seeds, self.closed = 0, [], False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds += [] if seed is None else [seed]
        self.t = 0
        self.limit = self.length(self) if callable(self.length) else self.length
        return self._observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        self.total_steps += 1
        reward = self.reward(self, action)
        terminated, truncated = self.end if self.t >= self.limit else (False, False)
        return self._observation(), reward, terminated, truncated, {"cost": 0.0}

    def _observation(self):
        self.observation = self.observe(self)
        dtype = self.observation_space.dtype
        return self.observation if dtype is None else np.asarray(self.observation, dtype)[()]

    def close(self):
        self.closed = True


class MaskByMethod(Toy):
    """Forbids one choice of each element at random, and raises if it is taken."""

    def __init__(self):
        super().__init__(action_space=MultiDiscrete([2, 3]))

    def _observation(self):
        self.forbidden = self.np_random.integers([2, 3])
        return super()._observation()

    def step(self, action):
        assert (action != self.forbidden).all()
        return super().step(action)

    def action_masks(self):
        return [*(np.arange(2) != self.forbidden[0]), *(np.arange(3) != self.forbidden[1])]


class MaskInInfo(gymnasium.Env):
    """The same, with an array for each element in the info."""

    def __init__(self):
        self.inner = MaskByMethod()
        self.observation_space, self.action_space = self.inner.observation_space, self.inner.action_space

    def reset(self, **options):
        return self._with_mask(*self.inner.reset(**options))

    def step(self, action):
        return self._with_mask(*self.inner.step(action))

    def _with_mask(self, *result):
        mask = tuple(np.split(np.int8(self.inner.action_masks()), [2]))
        return *result[:-1], result[-1] | {"action_mask": mask}


class Courier(gymnasium.Env):
    """Needs sight, memory, a mask and both kinds of action. A perfect episode earns 2.

    A lamp in the first image shows which of two doors to choose at the next step, when the image is dark. A
    third door is always locked. The throttle should match a gauge.
    """

    observation_space = Dict(camera=Box(0, 255, (5, 5, 1), np.uint8), gauge=Box(300, 500, (1,)))
    action_space = Dict(door=Discrete(3, start=1), throttle=Box(300, 500, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door, self.gauge, self.t = self.np_random.integers(1, 3), self.np_random.uniform(330, 470), 0
        return self._observe()

    def step(self, action):
        assert action["door"] != 3 and self.action_space.contains(action)
        self.t += 1
        reward = 0.5 - abs(action["throttle"][0] - self.gauge) / 200
        reward += self.t == 2 and action["door"] == self.door
        observation, info = self._observe()
        return observation, reward, self.t == 2, False, info

    def _observe(self):
        camera = np.zeros((5, 5, 1), np.uint8)
        camera[:, 4 * (self.door - 1)] = 255 * (self.t == 0)
        return {"camera": camera, "gauge": np.float32([self.gauge])}, {"action_mask": np.int8([1, 1, 0])}


def noisy():
    """Uses its own random numbers, and pays for matching the sign of what it showed."""
    return Toy(
        observe=lambda env: env.np_random.normal(size=1),
        reward=lambda env, action: float((env.observation[0] > 0) == action),
    )


def breaks_in_workers(how, parent):
    def reward(env, action):
        if os.getpid() != parent and env.total_steps == 3:
            {"raise": lambda: 1 / 0, "exit": lambda: os._exit(7), "hang": lambda: time.sleep(600)}[how]()
        return 1.0

    return Toy(reward=reward)


SLOW_REWARD = 1.0


def slow():
    return Toy(reward=lambda env, action: time.sleep(2e-4) or SLOW_REWARD)


def tied_to_its_thread():
    database = sqlite3.connect(":memory:")
    return Toy(reward=lambda env, action: database.execute("select 1.0").fetchone()[0])


gymnasium.register("Noisy-v0", noisy)
gymnasium.register("Faulty-v0", lambda: Toy(reward=lambda env, action: {}["the user's own bug"]))
gymnasium.register("Slow-v0", slow)
