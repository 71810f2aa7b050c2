"""Steps per second of A2C beside Stable-Baselines3's, and of Reinforce beside Tianshou's, at equal work.

Both sides step the same Gymnasium environments in one process, standardise observations, use 64 x 64 tanh
networks, and take one Adam step on each whole batch. Each timing is a process of its own, after a warm-up.
The sides alternate, and the table gives medians. PyTorch gets one thread unless OMP_NUM_THREADS says
otherwise, since on a busy machine more make networks this small several times slower.

python benchmarks/simple_methods.py
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from peers import interpreter

HIDDEN = (64, 64)
CHUNK = 1280  # steps between two looks at the clock, at least
WARM_UP_CHUNKS = 2


class Work(NamedTuple):
    algorithm: str
    peer: str
    env: str
    n_envs: int
    n_steps: int  # for Reinforce, the length of every episode


WORKS = [
    Work("A2C", "Stable-Baselines3", "CartPole-v1", 1, 5),  # the peer's default batch
    Work("A2C", "Stable-Baselines3", "HalfCheetah-v5", 16, 16),  # ours
    Work("Reinforce", "Tianshou", "Pendulum-v1", 8, 200),
    Work("Reinforce", "Tianshou", "HalfCheetah-v5", 8, 1000),
]


# Each side makes a function that trains a little and returns how many steps that took.
def policygrad(work):
    import policygrad as pg

    if work.algorithm == "A2C":
        whole = work.n_envs * work.n_steps
        algorithm = pg.A2C(hidden=HIDDEN, n_steps=work.n_steps, n_epochs=1, batch_size=whole)
    else:
        algorithm = pg.Reinforce(hidden=HIDDEN, baseline="none", n_episodes=work.n_envs)
    agent = pg.Agent(algorithm, work.env, n_envs=work.n_envs, workers=0, progress=False)

    def train():
        before = agent.steps
        return agent.learn(CHUNK).steps - before

    return train


def stable_baselines3(work):
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    model = A2C(
        "MlpPolicy",
        VecNormalize(make_vec_env(work.env, work.n_envs, seed=0), norm_reward=False),
        n_steps=work.n_steps,
        gae_lambda=0.95,
        normalize_advantage=True,
        use_rms_prop=False,
        policy_kwargs={"net_arch": list(HIDDEN)},
        seed=0,
    )

    def train():
        before = model.num_timesteps
        return model.learn(CHUNK, reset_num_timesteps=False).num_timesteps - before

    return train


def tianshou(work):
    import gymnasium
    import torch
    from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy, Reinforce
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv, VectorEnvNormObs
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.continuous import ContinuousActorProbabilistic
    from tianshou.utils.torch_utils import policy_within_training_step

    envs = VectorEnvNormObs(DummyVectorEnv([lambda: gymnasium.make(work.env)] * work.n_envs))
    observed, acted = envs.observation_space[0], envs.action_space[0]
    trunk = Net(state_shape=observed.shape, hidden_sizes=HIDDEN, activation=torch.nn.Tanh)
    policy = ProbabilisticActorPolicy(
        actor=ContinuousActorProbabilistic(preprocess_net=trunk, action_shape=acted.shape, unbounded=True),
        dist_fn=lambda pair: torch.distributions.Independent(torch.distributions.Normal(*pair), 1),
        action_space=acted,
    )
    algorithm = Reinforce(policy=policy, optim=AdamOptimizerFactory(lr=3e-3), return_standardization=True)
    collector = Collector(algorithm, envs, VectorReplayBuffer(work.n_envs * work.n_steps, work.n_envs))
    collector.reset()

    def train():
        with policy_within_training_step(policy):
            steps = collector.collect(n_episode=work.n_envs).n_collected_steps
            algorithm.update(collector.buffer, batch_size=None, repeat=1)
        collector.reset_buffer()
        return steps

    return train


SIDES = {"policygrad": policygrad, "Stable-Baselines3": stable_baselines3, "Tianshou": tianshou}


def steps_per_second(side, work, seconds):
    train = SIDES[side](work)
    for _ in range(WARM_UP_CHUNKS):
        train()
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        steps += train()
    return steps / elapsed


def in_own_process(python, side, index, seconds):
    command = [python, __file__, "--one", side, str(index), "--seconds", str(seconds)]
    environment = {"OMP_NUM_THREADS": "1"} | dict(os.environ)
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if result.returncode:
        sys.exit(f"{side} failed under {python}:\n{result.stderr}")
    return float(result.stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=3.0, help="of each timing")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        side, index = arguments.one
        print(steps_per_second(side, WORKS[int(index)], arguments.seconds))
        return
    pythons = {
        "policygrad": sys.executable,
        "Stable-Baselines3": interpreter("sb3"),
        "Tianshou": interpreter("tianshou"),
    }
    print("| Algorithm | Environment | Batch | Peer | policygrad steps/s | Peer steps/s | Ratio (range) |")
    print("|---|---|---|---|---|---|---|")
    for index, work in enumerate(WORKS):
        pairs = [
            [in_own_process(pythons[it], it, index, arguments.seconds) for it in ("policygrad", work.peer)]
            for _ in range(arguments.pairs)
        ]
        speeds = " | ".join(f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True))
        ratios = [ours / theirs for ours, theirs in pairs]
        ratio = f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        job = f"{work.algorithm} | {work.env} | {work.n_envs} x {work.n_steps} | {work.peer}"
        print(f"| {job} | {speeds} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
