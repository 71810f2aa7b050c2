"""Steady steps a second on the CPU and on the GPU of one machine, and which of them is the default."""

import time

import gymnasium
import numpy as np

import policygrad as pg


class Pixels(gymnasium.Env):
    """Costs nothing to step, so that the time is the CNN's."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image = self.np_random.integers(256, size=(84, 84, 4), dtype=np.uint8)
        return self.image, {}

    def step(self, action):
        return self.image, float(action == 0), False, False, {}


JOBS = {
    "PPO, CartPole-v1": (pg.PPO(), "CartPole-v1", None),
    "PPO, jax:CartPole-v1": (pg.PPO(), "jax:CartPole-v1", None),
    "PPO, 128 x jax:CartPole-v1": (pg.PPO(), "jax:CartPole-v1", 128),
    "PPO, 4,096 x jax:CartPole-v1": (pg.PPO(), "jax:CartPole-v1", 4096),
    "PPO, 84x84x4 images, 4 epochs": (pg.PPO(n_epochs=4, n_steps=64), Pixels, None),
    "SAC, Pendulum-v1": (pg.SAC(), "Pendulum-v1", None),
    "SAC, jax:Pendulum-v1": (pg.SAC(), "jax:Pendulum-v1", None),
}


def speed(algorithm, env, n_envs, device, seconds=2.0):
    with pg.Agent(algorithm, env, n_envs=n_envs, device=device, progress=False) as agent:
        agent.learn(1100)
        before, started = agent.steps, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            agent.learn(1000)
        return (agent.steps - before) / elapsed


if __name__ == "__main__":
    print("| Job | CPU | GPU | Default |\n|---|---|---|---|")
    for name, (algorithm, env, n_envs) in JOBS.items():
        cpu, gpu = (speed(algorithm, env, n_envs, device) for device in ("cpu", "gpu"))
        with pg.Agent(algorithm, env, n_envs=n_envs) as agent:
            default = agent.state.steps.device.platform.upper()
        print(f"| {name} | {cpu:,.0f} | {gpu:,.0f} | {default} |", flush=True)
