"""Trains one library until its policy is good, printing each evaluation as JSON. Run by `time_to_policy.py`.

Each contender gives `train()`, which learns for about 10,000 steps, and `act(observation)`. The settings of
Stable-Baselines3 and SBX are those that the RL Zoo lists for each task. RLtools lists MuJoCo settings only
for Ant, so it runs both with those and with its Python package's own.
"""

import functools
import json
import sys
import time

import gymnasium
import numpy as np

CHUNK = 10_240
EPISODES = 10
FIRST_EVALUATION_SEED = 10**6

ZOO_PPO_NAMES = "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm vf_coef"
ZOO_PPO = {
    "HalfCheetah-v5": (64, 0.98, 2.0633e-5, 4.01762e-4, 0.1, 20, 0.92, 0.8, 0.58096),
    "Hopper-v5": (32, 0.999, 9.80828e-5, 2.29519e-3, 0.2, 5, 0.99, 0.7, 0.835671),
    "Walker2d-v5": (32, 0.99, 5.05041e-5, 5.85045e-4, 0.1, 20, 0.95, 1.0, 0.871923),
}
RLTOOLS_ANT = {
    "BATCH_SIZE": 2048,
    "N_EPOCHS": 4,
    "ACTOR_HIDDEN_DIM": 256,
    "CRITIC_HIDDEN_DIM": 256,
    "ACTION_ENTROPY_COEFFICIENT": 0.0,
    "NORMALIZE_ADVANTAGE": False,
    "ADAPTIVE_LEARNING_RATE": True,
}


def policygrad(env_id, seed):
    import policygrad as pg

    agent = pg.Agent(pg.PPO(), env_id, seed, progress=False)
    return lambda: agent.learn(CHUNK).steps, lambda seen: agent.predict(seen, deterministic=True)[0]


def from_zoo(kind, env_id, seed, n_envs, **settings):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env(env_id, n_envs, seed), gamma=settings["gamma"])
    model = kind("MlpPolicy", env, seed=seed, **settings)
    return (
        lambda: model.learn(CHUNK, reset_num_timesteps=False).num_timesteps,
        lambda seen: model.predict(env.normalize_obs(seen), deterministic=True)[0],
    )


def zoo_ppo(kind, relu, env_id, seed):
    settings = dict(zip(ZOO_PPO_NAMES.split(), ZOO_PPO[env_id], strict=True))
    if env_id != "Walker2d-v5":
        wide = {"log_std_init": -2, "ortho_init": False, "activation_fn": relu, "net_arch": [256, 256]}
        settings["policy_kwargs"] = wide
    return from_zoo(kind, env_id, seed, 1, n_steps=512, **settings)


def sb3_ppo(env_id, seed):
    import stable_baselines3
    import torch

    return zoo_ppo(stable_baselines3.PPO, torch.nn.ReLU, env_id, seed)


def sbx_ppo(env_id, seed):
    import jax
    import sbx

    return zoo_ppo(sbx.PPO, jax.nn.relu, env_id, seed)


def sb3_trpo(env_id, seed):
    import sb3_contrib

    settings = {"n_steps": 1024, "batch_size": 128, "gamma": 0.99, "cg_max_steps": 25, "n_critic_updates": 20}
    target_kl = 0.04 if env_id == "HalfCheetah-v5" else 0.01
    return from_zoo(sb3_contrib.TRPO, env_id, seed, 2, target_kl=target_kl, **settings)


def rltools_ppo(env_id, seed, **settings):
    import rltools

    module = rltools.PPO(
        lambda: gymnasium.make(env_id, disable_env_checker=True),
        interface_name=f"{env_id.split('-')[0]}_{len(settings)}",
        enable_evaluation=False,
        STEP_LIMIT=10**6,
        NORMALIZE_OBSERVATIONS=True,
        **settings,
    )
    state, rollout, steps = module.State(seed), 64 * 64, 0

    def train():
        nonlocal steps
        for _ in range(CHUNK // rollout):
            state.step()
            steps += rollout
        return steps

    return train, lambda seen: np.clip(state.action(seen.astype(np.float32)), -1, 1)


CONTENDERS = {
    "policygrad": policygrad,
    "Stable-Baselines3 PPO": sb3_ppo,
    "Stable-Baselines3 TRPO": sb3_trpo,
    "SBX PPO": sbx_ppo,
    "RLtools PPO": rltools_ppo,
    "RLtools PPO, Ant's settings": functools.partial(rltools_ppo, **RLTOOLS_ANT),
}


def play(env, act, seed):
    (observation, _), total, done = env.reset(seed=seed), 0.0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, done = total + reward, terminated or truncated
    return total


def main(name, env_id, seed, goal, cap, launched):
    train, act = CONTENDERS[name](env_id, seed)
    env, paused = gymnasium.make(env_id), 0.0
    while True:
        steps, stopped = train(), time.time()
        # One episode draws the curve. The rest are played only where it reaches the goal.
        returns = [play(env, act, FIRST_EVALUATION_SEED + steps)]
        if returns[0] >= goal:
            returns += [play(env, act, FIRST_EVALUATION_SEED + steps + n) for n in range(1, EPISODES)]
        seconds, score = stopped - launched - paused, float(np.mean(returns))
        if seconds > cap:
            return
        print(json.dumps({"seconds": seconds, "steps": steps, "return": score}), flush=True)
        if score >= goal:
            return
        paused += time.time() - stopped


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
