"""Seconds from a process's start until ten deterministic episodes average a good return, beside the peers.

Runs go one at a time on all cores, and the clock stops during evaluation. A library's first run on a task
compiles from nothing. Finished runs are kept in --out, so running this again does only the rest.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from contenders import CONTENDERS
from peers import interpreter

GOALS = {"Hopper-v5": 3000, "Walker2d-v5": 3000, "HalfCheetah-v5": 4000}
PEERS = "Stable-Baselines3 TRPO", "SBX PPO", "RLtools PPO"
# Seconds after which a run is stopped: just over ten times policygrad's, which is the lead aimed at.
CAPS = {"Hopper-v5": 170, "Walker2d-v5": 130, "HalfCheetah-v5": 60}


def cap_for(name, env, patience):
    """RLtools gets half, since the aim there is only twice as soon."""
    return patience * CAPS[env] / (2 if name.startswith("RLtools") else 1)


def curve(name, env, seed, cap, folder):
    stored = folder / f"{name} {env} {seed} {cap:g}.json"
    if not stored.exists():
        python = sys.executable if name == "policygrad" else interpreter("peers")
        # Small networks are quickest on one thread of PyTorch or OpenBLAS.
        variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        (cache := folder / f"cache {name} {env}".replace(" ", "-").replace("'", "")).mkdir(exist_ok=True)
        job = json.dumps([name, env, seed, GOALS[env], cap, time.time()])
        output = subprocess.check_output(
            [python, Path(__file__).resolve().with_name("contenders.py"), job],
            env=os.environ | variables | {"XDG_CACHE_HOME": cache, "TMPDIR": cache},
            cwd=cache,
            text=True,
        )
        stored.write_text(json.dumps([json.loads(line) for line in output.splitlines() if line[:1] == "{"]))
    return json.loads(stored.read_text())


def seconds_to_goal(points, env):
    return points[-1]["seconds"] if points and points[-1]["return"] >= GOALS[env] else math.inf


def print_table(curves, patience):
    print("| Task | Library | Seconds of each seed | Best return of each | policygrad's lead |")
    print("|---|---|---|---|---|")
    for (env, name), runs in curves.items():
        cap = cap_for(name, env, patience)
        times, ours = ([seconds_to_goal(run, env) for run in it] for it in (runs, curves[env, "policygrad"]))
        each = " / ".join(f"{it:.0f}" if it < math.inf else f"not in {cap:g}" for it in times)
        best = " / ".join(f"{max((point['return'] for point in run), default=math.nan):.0f}" for run in runs)
        lead = "over " * (median(times) > cap) + f"{min(median(times), cap) / median(ours):.1f}x"
        print(f"| {env} to {GOALS[env]:,} | {name} | {each} | {best} | {lead * (name != 'policygrad')} |")


def plot(curves, path):
    import matplotlib.pyplot as plt

    envs = list(dict.fromkeys(env for env, _ in curves))
    figure, (panels,) = plt.subplots(1, len(envs), figsize=(11, 3.3), layout="constrained", squeeze=False)
    for (env, name), runs in curves.items():
        panel, colour = panels[envs.index(env)], f"C{list(CONTENDERS).index(name)}"
        for seed, run in enumerate(runs):
            seconds, best = [point["seconds"] for point in run], [point["return"] for point in run]
            best = [max(best[: end + 1]) for end in range(len(best))]
            panel.plot(seconds, best, colour, label=None if seed else name, lw=1 + (name == "policygrad"))
    for env, panel in zip(envs, panels, strict=True):
        panel.axhline(GOALS[env], color="grey", ls=":")
        panel.set(title=env, xlabel="Seconds since the process started", xlim=(0, None))
    panels[0].set_ylabel("Best evaluation so far")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(GOALS), choices=GOALS)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=CONTENDERS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--patience", type=float, default=1, help="a factor on every cap")
    parser.add_argument("--out", type=Path, default=Path("runs/time-to-policy"))
    parser.add_argument("--plot", type=Path, help="a picture to write")
    arguments = parser.parse_args()
    (folder := arguments.out.resolve()).mkdir(parents=True, exist_ok=True)
    curves = {(env, name): [] for env in arguments.envs for name in ["policygrad", *arguments.peers]}
    for seed in range(arguments.seeds):  # outermost, so that the sides take turns
        for (env, name), runs in curves.items():
            runs.append(curve(name, env, seed, cap_for(name, env, arguments.patience), folder))
    print_table(curves, arguments.patience)
    if arguments.plot:
        plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
