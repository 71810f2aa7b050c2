"""The report's size and speed on a long run, and its findings on healthy and faulty runs.

With --all, also on default runs of Hopper and of the replay methods, which take a few minutes more.
"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import policygrad as pg
from policygrad.experiments.report.findings import findings_of
from policygrad.experiments.report.run import Run
from policygrad.experiments.report.run_charts import improvements

ROWS = 100_000
CART_POLE, PENDULUM, CIRCLE = "jax:CartPole-v1", "jax:Pendulum-v1", "policygrad.envs.circle:Circle-v0"

HEALTHY = [
    *((kind(), CART_POLE, 200_000) for kind in (pg.PPO, pg.TRPO, pg.NPG, pg.A2C, pg.Reinforce)),
    *((kind(), CART_POLE, 200_000) for kind in (pg.OffPolicyPG, pg.FiniteDifference)),
    *((kind(), PENDULUM, 200_000) for kind in (pg.PPO, pg.TRPO)),
    (pg.CPO(cost_limit=10), CIRCLE, 200_000),
]
SLOW = [(pg.PPO(), "Hopper-v5", 1_000_000), (pg.SAC(), PENDULUM, 10_000), (pg.MPO(), CART_POLE, 15_000)]
FAULTY = [
    (pg.PPO(learning_rate=0.1), CART_POLE, 60_000),
    (pg.PPO(learning_rate=1e-7), CART_POLE, 60_000),
    (pg.PPO(critic_learning_rate=1e-9), CART_POLE, 60_000),
    (pg.TRPO(target_kl=2, cg_damping=0, line_search_max_iter=1), CART_POLE, 60_000),
    (pg.PPO(log_std_init=2), PENDULUM, 60_000),
    (pg.CPO(cost_limit=-1), CIRCLE, 40_000),
    (pg.PPO(), "BriefMountainCar-v0", 60_000),
    (pg.PPO(), "EndlessPendulum-v0", 40_000),
]
gymnasium.register("EndlessPendulum-v0", gymnasium.spec("Pendulum-v1").entry_point)
gymnasium.register("BriefMountainCar-v0", gymnasium.spec("MountainCar-v0").entry_point, max_episode_steps=50)


def faults(run, rows):
    shorter = dataclasses.replace(run, columns={name: column[:rows] for name, column in run.columns.items()})
    return [finding.title for finding in findings_of(shorter) if finding.is_fault]


def judge(algorithm, env, steps, folder):
    pg.train(algorithm, env, folder, steps=steps, workers=0, progress=False)
    pg.report(folder)
    run = Run.read(folder)
    defaults = type(algorithm)().to_dict()
    changed = [f"{name}={value}" for name, value in algorithm.to_dict().items() if value != defaults[name]]
    alarms = sum(bool(faults(run, rows)) for rows in range(1, len(run) + 1))
    gains = [f"{gain.mean():.3g}" for gain in improvements(run)[1:3]]
    cells = [" ".join([run.algorithm, *changed]), env, f"{run.latest('return'):.0f}", " / ".join(gains)]
    cells += [f"{alarms} of {len(run)}", "; ".join(faults(run, len(run))) or "none"]
    print("|", " | ".join(cells), "|", flush=True)


def lengthen(folder):
    """Resample a real run's rows, and add one spike."""
    columns = Run.read(folder).columns
    drawn = np.random.default_rng(0).integers(2, len(columns["steps"]), ROWS)
    long = {name: column[drawn] for name, column in columns.items()}
    long |= {
        name: columns[name][-1] / len(columns[name]) * np.arange(1, ROWS + 1)
        for name in ("steps", "seconds", "episodes")
    }
    long["kl"][ROWS // 3] = 12.345
    table = np.column_stack(list(long.values()))
    np.savetxt(folder / "metrics.csv", table, "%.9g", ",", header=",".join(long), comments="")
    return len(long)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    runs = HEALTHY + SLOW * parser.parse_args().all + FAULTY
    with tempfile.TemporaryDirectory() as root:
        head = ["Run", "Environment", "Return", "An update's gain, predicted / measured"]
        head += ["Rows at which a fault shows", "Faults at the end"]
        print("|", " | ".join(head), "|\n" + "|---" * len(head) + "|")
        for index, run in enumerate(runs):
            judge(*run, Path(root, str(index)))

        folder = Path(root, "0")
        width, started = lengthen(folder), time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "policygrad", "report", folder], check=True, capture_output=True
        )
        seconds, page = time.perf_counter() - started, (folder / "report.html").read_bytes()
        print("\n| Rows | Metrics | Seconds, whole command | MB | One row's spike is drawn |")
        print("|---" * 5 + "|")
        print(f"| {ROWS:,} | {width} | {seconds:.1f} | {len(page) / 1e6:.1f} | {b',12.345,' in page} |")


if __name__ == "__main__":
    main()
