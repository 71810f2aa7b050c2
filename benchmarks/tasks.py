"""Variants of Gymnasium's tasks. Importing this module registers them."""

import gymnasium
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation


def cartpole_without_velocities():
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    space = Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda observation: observation[::2], space)


gymnasium.register("PositionsOnly-v0", cartpole_without_velocities)
