"""How exact and how quick pg.exact is. Prints Markdown tables."""

import json
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from policygrad import exact

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from measure import peak_megabytes

import worked_mdp as worked
from finite_mdps import LARGE_KINDS, large

STATES = 100_000


def worked_error():
    mdp, logits = worked.MDP, worked.LOGITS
    at, change = exact.evaluate(mdp, worked.POLICY), exact.compare(mdp, worked.POLICY, worked.NEW_POLICY)
    pairs = [
        *((getattr(at, name), getattr(worked, name.upper())) for name in ("v", "q", "occupancy", "j")),
        *((getattr(change, name), known) for name, known in (worked.COMPARISON | worked.BOUNDS).items()),
        (exact.gradient(mdp, logits), worked.GRADIENT),
        (exact.natural_gradient(mdp, logits), worked.NATURAL_GRADIENT),
        (exact.fisher(mdp, logits), worked.FISHER),
        (exact.average(mdp, worked.POLICY).stationary, worked.STATIONARY),
    ]
    return max(np.abs(np.subtract(*pair)).max() for pair in pairs)


def command_row(name):
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-m", "policygrad", "exact", name, "--json"])
    seconds, report = time.perf_counter() - started, json.loads(printed)
    returns = " | ".join(f"{report[f'{which}_return']:.6g}" for which in ("initial", "final", "optimal"))
    return f"| {name} | {report['states']} | {len(report['steps'])} | {returns} | {seconds:.2f} |"


def evaluation_row(kind):
    mdp = large(kind, STATES)
    policy = mdp.softmax(mdp.logits)
    started = time.perf_counter()
    at = exact.evaluate(mdp, policy)
    seconds, residual = time.perf_counter() - started, np.abs((policy * at.advantage).sum(1)).max()
    return f"| {kind} | {mdp.n_states:,} | {seconds:.2f} | {peak_megabytes():.0f} | {residual:.0e} |"


def main():
    print(f"Largest error on the worked MDP, whose answers are kept to 12 decimals: {worked_error():.0e}\n")
    print("| `policygrad exact` | States | Steps | First return | Last | Optimal | Seconds, with start-up |")
    print("|---" * 7 + "|")
    for name in "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4":
        print(command_row(name))
    print("\n| `evaluate`, 4 actions, gamma 0.99 | States | Seconds | Process's peak MB | Bellman residual |")
    print("|---" * 5 + "|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # a fresh process for each peak
        print(*pool.map(evaluation_row, LARGE_KINDS), sep="\n")


if __name__ == "__main__":
    main()
