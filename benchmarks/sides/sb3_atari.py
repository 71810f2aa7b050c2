"""ale-py's vector environment for Stable-Baselines3, so that both sides run the same emulator code."""

import ale_py
import gymnasium
from stable_baselines3.common.vec_env import VecEnv


class Atari(VecEnv):
    def __init__(self, name, n_envs):
        options = gymnasium.spec(name).kwargs
        self.env = ale_py.AtariVectorEnv(num_envs=n_envs, autoreset_mode="SameStep", **options)
        super().__init__(n_envs, self.env.single_observation_space, self.env.single_action_space)

    def reset(self):
        return self.env.reset(seed=0)[0]

    def step_async(self, actions):
        self.env.send(actions)

    def step_wait(self):
        observation, reward, terminated, truncated, _ = self.env.recv()
        return observation, reward.astype("float32"), terminated | truncated, [{} for _ in reward]

    def get_attr(self, name, indices=None):
        return [getattr(self.env, name)] * self.num_envs

    def close(self):
        self.env.close()

    set_attr = env_method = env_is_wrapped = None  # training uses none of these
