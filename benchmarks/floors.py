"""Where a step of W1 to W6 goes, in microseconds, and the floor that the simulator and the arithmetic set.

The floor is the bare simulator, spread over as many cores as there are environments, plus the update's
matrix products at the rate that this machine reaches on large float32 matrices with all cores.
"""

import itertools
import os
import sys
import time
import timeit
from statistics import median

import gymnasium
import numpy as np

from sides.policygrad import agent_for
from workloads import CG_STEPS, NUMBERED, WORKLOADS


def matrix_rate():
    matrix = np.ones((1024, 1024), np.float32)
    return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=30))


def operations(work, env):
    """For one environment step. A backward pass costs two forward ones, or one for the inputs alone."""

    def forward(n_inputs, n_outputs):
        return sum(2 * a * b for a, b in itertools.pairwise((n_inputs, work.width, work.width, n_outputs)))

    (seen,), (chosen,) = env.observation_space.shape, env.action_space.shape
    if work.algorithm == "sac":
        return work.batch_size * (4 * forward(seen, 2 * chosen) + 2 * 6 * forward(seen + chosen, 1))
    actor_passes = 3 + 4 * CG_STEPS if work.algorithm == "trpo" else 3 * work.n_epochs
    return actor_passes * forward(seen, chosen) + 3 * work.n_epochs * forward(seen, 1)


def simulator_seconds(env):
    env, seconds = env.unwrapped, []
    for seed in range(5):
        env.reset(seed=seed)
        actions = np.random.default_rng(seed).uniform(-1, 1, (1000, *env.action_space.shape)).astype("f")
        started = time.perf_counter()
        for action in actions:
            env.step(action)
        seconds.append((time.perf_counter() - started) / len(actions))
    return median(seconds)


def main():
    rate = matrix_rate()
    print(f"Large float32 products run at {rate / 1e9:.0f} GFLOPS.\n")
    print("| Work | A step | Collecting | Updating | Simulator | Products | Floor |")
    print("|---|---|---|---|---|---|---|")
    for name in sys.argv[1:] or NUMBERED:
        work = WORKLOADS[name]
        with agent_for(work) as agent:
            rows = list(agent.learn(work.chunk + 500).iterate(10 * work.chunk))
        step = median(1 / row["steps_per_second"] for row in rows)
        collecting = median(row["collect_share"] / row["steps_per_second"] for row in rows)
        env, cores = gymnasium.make(work.env.removeprefix("jax:")), min(work.n_envs, os.cpu_count())
        simulator = 0 if work.env.startswith("jax:") else simulator_seconds(env) / cores
        products = operations(work, env) / rate
        figures = step, collecting, step - collecting, simulator, products, simulator + products
        print(f"| {name} |", *(f"{1e6 * it:,.1f} |" for it in figures), flush=True)


if __name__ == "__main__":
    main()
