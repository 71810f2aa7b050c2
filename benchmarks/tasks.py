"""Tasks that the benchmarks add to Gymnasium's. Importing this module registers them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformObservation


def cartpole_without_velocities():
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    space = Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda observation: observation[::2], space)


class Furnace(gymnasium.Env):
    """Hold a temperature with a slow heater. Kelvin, pascals, watts and metres; costs in the thousands."""

    observation_space = Box(-np.inf, np.inf, (5,), np.float64)
    action_space = Box(0, 80_000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.target = self.np_random.uniform(1100, 1300, 2)
        self.heat = 40_000.0
        return self._observe(), {}

    def step(self, action):
        self.heat += 0.2 * (float(action[0]) - self.heat)
        self.temperature += (self.heat - 44 * (self.temperature - 300)) / 4000 + self.np_random.normal()
        return self._observe(), -1e3 * abs(self.temperature - self.target), False, False, {}

    def _observe(self):
        pressure, wear = self.np_random.normal([101_325, 2e-6], [50, 1e-7])  # neither matters
        return np.array([self.temperature, self.target, self.heat, pressure, wear])

    def rule(self):
        """A proportional-derivative controller that knows the furnace's losses."""
        steady = 44 * (self.target - 300)
        power = steady + 3000 * (self.target - self.temperature) - 2 * (self.heat - steady)
        return np.clip([power], 0, 80_000)


class Stockroom(gymnasium.Env):
    """Order for a drifting demand. Stock in grams, demand in megatonnes, and profits in ten-thousandths."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Discrete(9)  # tonnes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.demand = 0, self.np_random.uniform(1, 6)
        return self._observe(), {}

    def step(self, action):
        sold = min(self.stock + action, self.np_random.poisson(self.demand))
        self.stock += action - sold
        self.demand = min(max(self.demand + self.np_random.normal(0, 0.3), 1), 6)
        return self._observe(), 1e-4 * (2 * sold - action - 0.2 * self.stock), False, False, {}

    def _observe(self):
        return np.array([1e6 * self.stock, 1e-6 * self.demand])

    def rule(self):
        """Order up to the demand and one deviation more."""
        return int(np.clip(round(self.demand + self.demand**0.5) - self.stock, 0, 8))


def return_of_rule(name, episodes=200):
    env, total = gymnasium.make(name.removeprefix("tasks:"), disable_env_checker=True), 0.0
    for seed in range(episodes):
        env.reset(seed=seed)
        total += sum(env.step(env.unwrapped.rule())[1] for _ in range(env.spec.max_episode_steps))
    return total / episodes


gymnasium.register("PositionsOnly-v0", cartpole_without_velocities)
gymnasium.register("Furnace-v0", Furnace, max_episode_steps=100)
gymnasium.register("Stockroom-v0", Stockroom, max_episode_steps=100)
