"""How closely ONNX files agree with `predict`, what each costs for one observation, and the crane example."""

import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import jax

import policygrad as pg
from policygrad.algorithms import ALGORITHMS, algorithm_named

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from exported import KINDS, TORQUES, VECTOR, largest_gap, open_session, scrambled_agent  # noqa: E402


def agreement(file):
    print(f"JAX {jax.__version__}, random weights, 1,000 raw observations a step.")
    print("A gap is in the action's units, or in half its range where that is more than 1.\n")
    print("| Policy | Largest gap |\n|---|---|")
    defaults = {f"{name}'s default": (algorithm_named(name)(), VECTOR, TORQUES) for name in ALGORITHMS}
    for name, kind in (KINDS | defaults).items():
        pg.export(agent := scrambled_agent(*kind), file, overwrite=True)
        print(f"| {name} | {largest_gap(agent, open_session(file)):.1e} |", flush=True)


def latency(file):
    pg.export(agent := scrambled_agent(pg.PPO(), VECTOR, TORQUES), file, overwrite=True)
    session, observation = open_session(file), VECTOR.sample()
    calls = {
        "`predict`": lambda: agent.predict(observation, deterministic=True),
        "onnxruntime": lambda: session.run(None, {"observation": observation[None]}),
    }
    print("\n| One observation, default network | µs, best mean of 2,000 calls |\n|---|---|")
    for name, call in calls.items():
        print(f"| {name} | {min(timeit.repeat(call, number=2000, repeat=5)) / 2000 * 1e6:.1f} |", flush=True)


def crane(folder):
    started = time.monotonic()
    command = [sys.executable, ROOT / "examples" / "crane" / "job.py", folder]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    old, new = (line.split()[-1] for line in lines[-2:])
    print("\n| Crane: the controller's return | The ONNX file's | Seconds for the whole job |\n|---|---|---|")
    print(f"| {old} | {new} | {time.monotonic() - started:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        agreement(Path(scratch, "policy.onnx"))
        latency(Path(scratch, "policy.onnx"))
        crane(Path(scratch, "crane"))
