"""Steps and seconds until the simple methods, with their defaults, balance CartPole and InvertedPendulum.

A run is evaluated every few thousand steps. When that passes the mark, 20 fresh episodes must confirm it, or
else training goes on. Seconds count making the agent and training, and not evaluation. The first seed's
include compiling, unless the compile cache already holds the programs.

python benchmarks/classic.py [a2c npg ...] [--envs CartPole-v1] [--seeds 0 1 2] [--cap 1e6]
"""

import argparse
import itertools
import sys
import time
from typing import NamedTuple

import policygrad as pg
from policygrad.algorithms import algorithm_named

ALGORITHMS = ["reinforce", "a2c", "off-policy-pg", "finite-difference", "npg"]
MARKS = {"CartPole-v1": 475, "InvertedPendulum-v5": 900}
EVERY, QUICK_EPISODES, CONFIRMING_EPISODES = 5000, 3, 20


class Result(NamedTuple):
    steps: int
    seconds: float
    confirmed: float | None  # the return of the confirming episodes; None where the cap came first
    false_alarms: int


def run(name, env, seed, cap):
    started, false_alarms, fresh_seeds = time.perf_counter(), 0, itertools.count(1000 * seed)
    with pg.Agent(algorithm_named(name)(), env, seed, workers=0, progress=False) as agent:

        def score(episodes):
            return pg.evaluate(agent, env, episodes, next(fresh_seeds)).mean

        seconds = 0.0
        while agent.steps < cap:
            agent.learn(EVERY)
            seconds += time.perf_counter() - started
            if score(QUICK_EPISODES) >= MARKS[env]:
                if (confirmed := score(CONFIRMING_EPISODES)) >= MARKS[env]:
                    return Result(agent.steps, seconds, confirmed, false_alarms)
                false_alarms += 1
            started = time.perf_counter()
        return Result(agent.steps, seconds, None, false_alarms)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("algorithms", nargs="*", default=ALGORITHMS)
    parser.add_argument("--envs", nargs="+", choices=MARKS, default=list(MARKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cap", type=float, default=1e6, help="steps after which a run has failed")
    arguments = parser.parse_args()
    print(
        "| Algorithm | Environment | Steps of each seed | Seconds | Confirmed return | Failed confirmations |"
    )
    print("|---|---|---|---|---|---|")
    failures = 0
    for name, env in itertools.product(arguments.algorithms, arguments.envs):
        results = [run(name, env, seed, arguments.cap) for seed in arguments.seeds]
        failures += sum(result.confirmed is None for result in results)
        cells = [
            (f"{steps:,}", f"{seconds:.1f}", f"{confirmed:.0f}" if confirmed else "not reached", str(alarms))
            for steps, seconds, confirmed, alarms in results
        ]
        columns = " | ".join(" / ".join(column) for column in zip(*cells, strict=True))
        print(f"| {name} | {env} | {columns} |", flush=True)
    sys.exit(f"{failures} runs did not reach their mark." if failures else 0)


if __name__ == "__main__":
    main()
