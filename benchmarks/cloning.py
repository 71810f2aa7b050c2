"""Clone a Hopper-v5 expert from 25 recorded episodes, and time the loading of large CSV files.

python benchmarks/cloning.py [--expert RUN]
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from measure import peak_megabytes

ENV = "Hopper-v5"
SEEDS = (0, 1, 2)
SIZES = (100_000, 1_000_000)
LOADS = 3


def command(*arguments, **environment):
    words = [sys.executable, "-m", "policygrad", *map(str, arguments)]
    return subprocess.run(words, stdout=subprocess.PIPE, check=True, env=os.environ | environment).stdout


def mean_return(run, seed):
    """On other episodes than any that were recorded."""
    return json.loads(command("eval", run, "--seed", len(SEEDS) + seed, "--json"))["mean"]


def clone_expert(expert, folder):
    print("| Seed | Steps recorded | Expert's return | Clone's return | Share | Seconds to clone |")
    print("|---|---|---|---|---|---|")
    for seed in SEEDS:
        log, run = folder / f"{seed}.csv", folder / f"clone-{seed}"
        recorded = command("eval", expert, "--episodes", 25, "--seed", seed, "--record", log, "--json")
        started = time.perf_counter()
        empty_cache = {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache-{seed}")}
        command("clone", log, "--env", ENV, "--seed", seed, "--out", run, **empty_cache)
        seconds, steps = time.perf_counter() - started, sum(json.loads(recorded)["lengths"])
        theirs, ours = mean_return(expert, seed), mean_return(run, seed)
        print(f"| {seed} | {steps:,} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.1%} | {seconds:.1f} |")


def load(path):
    """Seconds, and megabytes added to the peak of a new process."""
    from policygrad.envs.source import open_source
    from policygrad.io.demonstrations.reading import read_demonstrations

    spaces = open_source(ENV).spaces
    before, started = peak_megabytes(), time.perf_counter()
    read_demonstrations(path, spaces)
    return time.perf_counter() - started, peak_megabytes() - before


def load_large_files(folder):
    print("\n| Rows | File, MB | Seconds to load | Peak memory added, MB |")
    print("|---|---|---|---|")
    log, spawn = pl.read_csv(folder / "0.csv"), multiprocessing.get_context("spawn")
    for n_rows in SIZES:
        path = folder / f"{n_rows}-rows.csv"
        rows = log.sample(n_rows, with_replacement=True, seed=0)
        rows.with_columns(episode=pl.int_range(n_rows) // 1000).write_csv(path)
        with concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            seconds, megabytes = map(statistics.median, zip(*pool.map(load, [path] * LOADS), strict=True))
        print(f"| {n_rows:,} | {path.stat().st_size / 2**20:.0f} | {seconds:.2f} | {megabytes:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--expert", type=Path, metavar="RUN", help="By default PPO trains one for 1M steps.")
    expert = parser.parse_args().expert
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if expert is None:
            expert = folder / "expert"
            command("train", "ppo", ENV, "--steps", "1e6", "--out", expert)
        clone_expert(expert, folder)
        load_large_files(folder)


if __name__ == "__main__":
    main()
