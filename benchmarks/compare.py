"""The figures of `policygrad compare`.

python benchmarks/compare.py speed       80 runs from an empty compile cache; then killed halfway and resumed
python benchmarks/compare.py coverage    how often the 95% intervals hold the truth, at 10 runs
python benchmarks/compare.py vmap        seeds vmapped against one after another; give --seeds 256 on a GPU
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ALGORITHMS = ["reinforce", "a2c", "trpo", "ppo"]
ENVS = ["jax:CartPole-v1", "jax:Acrobot-v1"]
EXPERIMENTS = 2000


def start(arguments, out, cache):
    command = [sys.executable, "-m", "policygrad", "compare", *map(str, arguments), "--out", out, "--json"]
    env = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
    }
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env)


def timed(*arguments):
    """The command's result, its seconds, and those of the CPU."""
    before = os.times()
    process = start(*arguments)
    output, after = process.communicate()[0], os.times()
    assert process.returncode == 0, "The comparison failed. Run it by hand to see why."
    return json.loads(output), after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])


def figures(result):
    """All that the table shows but wall time."""
    return [summary | {"seconds": None} for summary in result["summaries"]], result["improvements"]


def speed(seeds, steps, folder):
    arguments = [*ALGORITHMS, "--envs", *ENVS, "--seeds", seeds, "--steps", steps]
    whole, seconds, cpu = timed(arguments, folder / "whole", folder / "cache")
    with start(arguments, folder / "killed", folder / "cache") as process:
        while (done := len(list(folder.glob("killed/runs/*/*/*/result.json")))) < len(whole["runs"]) / 2:
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    resumed = timed(arguments, folder / "killed", folder / "cache")[0]
    print("| Runs | Seconds | CPU seconds | Killed after | Same table when resumed |\n|---|---|---|---|---|")
    same = figures(resumed) == figures(whole)
    print(f"| {len(whole['runs'])} | {seconds:.0f} | {cpu:.0f} | {done} | {same} |")
    print("\n| Environment | Algorithm | Mean | Interquartile mean | Seconds a run |\n|---|---|---|---|---|")
    for row in whole["summaries"]:
        mean, iqm = ("{value:.0f} [{low:.0f}, {high:.0f}]".format(**row[name]) for name in ("mean", "iqm"))
        print(f"| {row['env']} | {row['variant']} | {mean} | {iqm} | {row['seconds']:.1f} |")


def coverage(*_):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import simulated_scores

    print("| Scores | Mean | Interquartile mean | Probability | Mean, by the percentile bootstrap |")
    print("|---" * 5 + "|")
    for name, draw in simulated_scores.SHAPES.items():
        random = np.random.default_rng(0)
        truth, weights = draw(random, 400_000).mean(), random.multinomial(10, [0.1] * 10, 2000) / 10
        low, high = np.quantile(weights @ draw(random, (10, EXPERIMENTS)), [0.025, 0.975], axis=0)
        rates = *simulated_scores.coverage(draw, EXPERIMENTS), np.mean((low <= truth) & (truth <= high))
        print(f"| {name} |", *(f"{rate:.1%} |" for rate in rates), flush=True)


def vmap(seeds, steps, folder):
    print(f"| {seeds} seeds in one process | One after another, seconds | Vmapped, seconds |\n|---|---|---|")
    for name in "a2c", "ppo":
        arguments = [name, "--envs", ENVS[0], "--seeds", seeds, "--steps", steps, "--processes", 1, "--vmap"]
        times = (timed([*arguments, n], folder / f"{name}-{n}", folder / "cache")[1] for n in (1, seeds))
        print(f"| {name} |", *(f"{seconds:.0f} |" for seconds in times), flush=True)


if __name__ == "__main__":
    parts = {"speed": speed, "coverage": coverage, "vmap": vmap}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--steps", help="By default 200000 for speed, and 50000 for vmap.")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[flags.part](flags.seeds, flags.steps or {"vmap": 50_000}.get(flags.part, 200_000), Path(folder))
