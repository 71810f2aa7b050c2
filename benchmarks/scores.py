"""The final policy's deterministic return over 20 episodes, with default settings.

`ALGO...` sets each beside the best published mean on MuJoCo. `--elsewhere` runs other kinds of task instead.
Runs go one to a core. Finished ones are kept in --out, so running this again does only the rest.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

import policygrad as pg

MUJOCO = "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5"
PUBLISHED = {  # steps, seeds, and a return for each task
    "ppo": (1_000_000, 5, (5784, 2609, 3589, 3258)),
    "trpo": (1_000_000, 5, (4471, 3372, 4502, 3554)),
    "npg": (1_000_000, 3, (3485, 1915, 2503, 2358)),
    "a2c": (1_000_000, 3, (1830, 1253, 1092, 3485)),
    "sac": (100_000, 3, (6156, 1103, 689)),
}
ELSEWHERE = {  # a return that counts as good
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "Pendulum-v1": -200,
    "LunarLander-v3": 200,
    "LunarLanderContinuous-v3": 200,
    "tasks:Furnace-v0": None,
    "tasks:Stockroom-v0": None,
}


def each(summary):
    return f"{', '.join(f'{score:.4g}' for score in summary.scores)} | {summary.mean.value:.4g}"


def on_mujoco(name, folder, given_seeds):
    steps, seeds, returns = PUBLISHED[name]
    published, shares = dict(zip(MUJOCO, returns, strict=False)), []
    for it in pg.compare(
        name, list(published), folder / name, steps=steps, seeds=given_seeds or seeds
    ).summaries.values():
        shares.append(it.mean.value / published[it.env])
        print(
            f"| {name} | {it.env} | {each(it)} | {published[it.env]} | {shares[-1]:.0%} | {it.seconds:.0f} |"
        )
    print(f"| {name} | Geometric mean | | | | {geometric_mean(shares):.0%} | |", flush=True)


def elsewhere(name, folder, given_seeds):
    import tasks

    steps = 30_000 if name in ("sac", "mpo") else 300_000
    result = pg.compare(
        name, list(ELSEWHERE), folder / f"{name}-elsewhere", steps=steps, seeds=given_seeds or 3
    )
    for it in result.summaries.values():
        good = ELSEWHERE[it.env] or tasks.return_of_rule(it.env)
        print(f"| {name} | {it.env} | {each(it)} | {good:.4g} | | {it.seconds:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", metavar="ALGO", nargs="+")
    parser.add_argument("--elsewhere", action="store_true")
    parser.add_argument("--seeds", type=int, help="By default five for PPO and TRPO on MuJoCo, else three.")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    arguments = parser.parse_args()
    print("| Algorithm | Task | Return of each seed | Mean | Mark | Share | Seconds on one core |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.algorithms:
        (elsewhere if arguments.elsewhere else on_mujoco)(name, arguments.out, arguments.seeds)


if __name__ == "__main__":
    main()
