"""MuJoCo Playground's control suite, as JAX environments."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from policygrad.envs.jax_env import JaxEnv
from policygrad.errors import UsageError, require, suggest


class Playground(JaxEnv):
    slow_reset = True  # at least a pass of the physics, and for the cheetah 200 steps

    def __init__(self, name: str) -> None:
        library = require("mujoco_playground", "playground")
        suite = library.dm_control_suite
        if name not in suite.ALL_ENVS:
            if name in library.registry.ALL_ENVS:
                raise UsageError(
                    f"{name} downloads its robot from the internet, which policygrad never does. "
                    "Choose a task of the control suite, such as playground:CartpoleSwingup."
                )
            raise UsageError(f"Playground's control suite has no {name}. {suggest(name, suite.ALL_ENVS)}")
        self.task = suite.load(name, config_overrides={"impl": "jax"})
        self.observation_space = Box(-np.inf, np.inf, (self.task.observation_size,))
        self.action_space = Box(-1, 1, (self.task.action_size,))
        self.max_episode_steps = suite.get_default_config(name).episode_length

    def reset(self, key: Any) -> tuple[Any, Any]:
        state = self.task.reset(key)
        return state, state.obs

    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, Any, Any, Any, Any, dict[str, Any]]:
        following = self.task.step(state, action)
        # These tasks end an episode whose physics has become NaN, and that last step shows and pays nothing.
        ended = following.done > 0
        observation = jnp.where(ended & ~jnp.isfinite(following.obs), state.obs, following.obs)
        reward = jnp.where(ended & ~jnp.isfinite(following.reward), 0, following.reward)
        return following, observation, reward, ended, False, {}
