"""Tiny environments with known answers. Imports no JAX, so that workers start quickly."""

import os
import sqlite3
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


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
