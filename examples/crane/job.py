"""From the logs of a crane's controller to a better one in an ONNX file, surviving a crash on the way.

Each stage is the command that you would type.
"""

import argparse
import csv
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

from simulator import SENSORS, controller

ENV = "simulator:Crane-v0"


def play(act, seeds):
    """Yields the episode, the observation, the action and the reward of each step."""
    with gymnasium.make(ENV) as env:
        for seed in seeds:
            observation, _ = env.reset(seed=seed)
            done = False
            while not done:
                action = act(observation)
                following, reward, terminated, truncated, _ = env.step(action)
                yield seed, observation, action, reward
                observation, done = following, terminated or truncated


def mean_return(act, episodes=100):
    return sum(reward for *_, reward in play(act, range(episodes))) / episodes


def write_logs(path):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["episode", *SENSORS, "force"])
        for episode, observation, action, _ in play(controller, range(1000, 1050)):
            table.writerow([episode, *observation, *action])


def start(*arguments):
    words = [str(word) for word in arguments]
    print("$ policygrad", shlex.join(words), flush=True)
    return subprocess.Popen([sys.executable, "-m", "policygrad", *words], cwd=Path(__file__).parent)


def policygrad(*arguments):
    if start(*arguments).wait():
        sys.exit("That command failed.")


def steps_done(run):
    metrics = run / "metrics.csv"
    whole_lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return max((int(row["steps"]) for row in csv.DictReader(whole_lines)), default=0)


def kill_at(steps, training, run):
    """With SIGKILL, so that the run has no chance to save."""
    while steps_done(run) < steps:
        if training.poll() is not None:
            sys.exit("That command failed.")
        time.sleep(0.02)
    training.kill()
    training.wait()
    print(f"Killed it after {steps_done(run):,} steps", flush=True)


def onnx_controller(path):
    """All that the crane's own computer needs."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports to its maker by default
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda observation: session.run(["action"], {"observation": observation[np.newaxis]})[0][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="A new folder for the logs, the runs and the ONNX file.")
    parser.add_argument("--steps", type=float, default=3e5, help="Steps of fine-tuning. [3e5]")
    flags = parser.parse_args()
    folder = flags.folder.resolve()
    if folder.exists():
        sys.exit(f"{folder} already exists. Name a new folder.")
    folder.mkdir(parents=True)
    logs, clone, tuned, shipped = (folder / name for name in ("logs.csv", "clone", "tuned", "crane.onnx"))

    write_logs(logs)
    policygrad("clone", logs, "--env", ENV, "--obs", *SENSORS, "--action", "force", "--out", clone)
    options = "--init", clone, "--steps", int(flags.steps), "--checkpoint-seconds", 1, "--out", tuned
    kill_at(flags.steps / 2, start("train", "ppo", ENV, *options), tuned)
    policygrad("resume", tuned, "--env", ENV)
    policygrad("export", tuned, shipped)

    print(f"Mean return of the controller: {mean_return(controller):.1f}")
    print(f"Mean return of {shipped.name}: {mean_return(onnx_controller(shipped)):.1f}")


if __name__ == "__main__":
    main()
