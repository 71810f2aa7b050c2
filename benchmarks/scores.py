"""Train with default settings and print each final policy's deterministic return over 20 episodes.

python benchmarks/scores.py ppo trpo --envs Hopper-v5 --steps 1e6 --seeds 0 1 2
"""

import argparse
import itertools
import statistics
import time

import policygrad as pg
from policygrad.algorithms import algorithm_named


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="+")
    parser.add_argument("--envs", nargs="+", required=True)
    parser.add_argument("--steps", type=float, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    print("| Algorithm | Environment | Steps | Return of each seed | Mean | Median seconds |")
    print("|---|---|---|---|---|---|")
    for name, env in itertools.product(arguments.algorithms, arguments.envs):
        scores, seconds = [], []
        for seed in arguments.seeds:
            started = time.perf_counter()
            with pg.Agent(algorithm_named(name)(), env, seed, progress=False) as agent:
                agent.learn(arguments.steps)
            seconds.append(time.perf_counter() - started)
            scores.append(pg.evaluate(agent, env).mean)
        each = ", ".join(f"{score:.0f}" for score in scores)
        summary = f"{statistics.mean(scores):.0f} | {statistics.median(seconds):.0f}"
        print(f"| {name} | {env} | {arguments.steps:,.0f} | {each} | {summary} |", flush=True)


if __name__ == "__main__":
    main()
