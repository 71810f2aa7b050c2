"""Steady environment steps a second at equal work, beside the peers. Needs Linux, g++ and OpenBLAS's headers.

Every measurement is a new process. Each peer first runs on one core and on all, and keeps the faster. Then
the sides take turns, and a ratio is the median over those rounds. Start-up is the time that a process's
first steps take beyond the steady rate: cold with an empty compile cache, warm with a filled one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from peers import interpreter
from workloads import NUMBERED, WORKLOADS


def measure(side, name, seconds, cores, scratch):
    library, python = side
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(len(cores)))
    caches = {"XDG_CACHE_HOME": scratch, "TMPDIR": scratch}
    result = subprocess.run(
        [python, Path(__file__).with_name("measure.py"), library, name, str(seconds), str(time.time())],
        env=os.environ | threads | caches,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        cwd=scratch,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(f"{library} failed on {name}:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def compare(name, pythons, rounds, seconds):
    every_core = sorted(os.sched_getaffinity(0))
    ours = [("policygrad", python) for python in pythons]
    peers = [(peer, interpreter(peer)) for peer in WORKLOADS[name].peers]
    sides = ours + peers
    with tempfile.TemporaryDirectory() as scratch:
        cold = {side: measure(side, name, seconds / 2, every_core, scratch) for side in sides}
        cores = dict.fromkeys(sides, every_core)
        for peer in peers:
            if measure(peer, name, seconds / 2, every_core[:1], scratch)["speed"] > cold[peer]["speed"]:
                cores[peer] = every_core[:1]
        turns = [{it: measure(it, name, seconds, cores[it], scratch) for it in sides} for _ in range(rounds)]
    for side in sides:
        speed, warm, memory = (
            median(turn[side][key] for turn in turns) for key in ("speed", "start_up", "memory")
        )
        ratios = [median(turn[our]["speed"] / turn[side]["speed"] for turn in turns) for our in ours]
        lead = "" if side in ours else ", ".join(f"{ratio:.2f}x" for ratio in ratios)
        library = side[0] + (f" (JAX {cold[side]['jax']})" if cold[side]["jax"] else "")
        start_up = f"{cold[side]['start_up']:.1f} / {max(warm, 0):.1f}"
        row = name, library, len(cores[side]), f"{speed:,.0f}", lead, start_up, f"{memory:.0f}"
        print("|", " | ".join(map(str, row)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=NUMBERED)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--also", nargs="*", default=[], help="other Pythons in which to time policygrad")
    arguments = parser.parse_args()
    print("| Work | Library | Cores | Steps/s | policygrad's lead | Start-up, cold / warm (s) | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.workloads:
        compare(name, [sys.executable, *arguments.also], arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
