"""A gantry crane, and the controller that drives it today. Nothing here knows of policygrad."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SENSORS = ["distance", "speed", "sway", "sway_rate"]  # m to the target, m/s, rad, rad/s
MAX_FORCE = 800.0  # N


class Crane(gymnasium.Env):
    """A trolley carries a hanging load to a target. Each step costs how far the load is from rest there."""

    TROLLEY, LOAD, ROPE, GRAVITY, SECONDS = 400.0, 100.0, 3.0, 9.81, 0.2  # kg, kg, m, m/s^2, s a step
    observation_space = Box(-np.inf, np.inf, (len(SENSORS),), np.float64)
    action_space = Box(-MAX_FORCE, MAX_FORCE, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([-4, 0, -0.15, 0], [4, 0, 0.15, 0]).tolist()
        return np.array(self.state), {}

    def step(self, action):
        distance, speed, sway, sway_rate = self.state
        sin, cos = math.sin(sway), math.cos(sway)
        pull = self.LOAD * sin * (self.ROPE * sway_rate**2 + self.GRAVITY * cos)
        acceleration = (float(action[0]) + pull) / (self.TROLLEY + self.LOAD * sin**2)
        speed += self.SECONDS * acceleration
        sway_rate -= self.SECONDS * (acceleration * cos + self.GRAVITY * sin) / self.ROPE
        distance, sway = distance + self.SECONDS * speed, sway + self.SECONDS * sway_rate
        self.state = [distance, speed, sway, sway_rate]
        swing = self.ROPE * math.hypot(sway, sway_rate * math.sqrt(self.ROPE / self.GRAVITY))  # m either way
        return np.array(self.state), -(abs(distance) + 3 * swing), False, False, {}


def controller(observation):
    """A PD loop on the trolley's position. It leaves the load to swing."""
    distance, speed, _, _ = observation
    return np.clip([-150 * distance - 450 * speed], -MAX_FORCE, MAX_FORCE)


gymnasium.register("Crane-v0", Crane, max_episode_steps=100)
