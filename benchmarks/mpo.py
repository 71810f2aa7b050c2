"""MPO with default settings.

python benchmarks/mpo.py classic    steps until Pendulum-v1 and CartPole-v1 are solved
python benchmarks/mpo.py cheetah    its HalfCheetah-v5 curve
"""

import argparse

import policygrad as pg

TARGETS = {"Pendulum-v1": (-200, 30_000), "CartPole-v1": (475, 100_000)}
CHECK_EVERY = 2000
CURVE = range(20_000, 100_001, 20_000)


def solve(env, target, most_steps, seed):
    """Train until 20 episodes pass the target, and 20 fresh ones confirm it."""
    with pg.Agent(pg.MPO(), env, seed, progress=False) as agent:
        while agent.steps < most_steps:
            steps = agent.learn(CHECK_EVERY).steps
            passes = pg.evaluate(agent, env, 20, seed=steps).mean > target
            if passes and (confirmed := pg.evaluate(agent, env, 20, seed=steps + 1).mean) > target:
                return f"{steps:,} | {confirmed:.0f}"
        return f"not in {most_steps:,} | {pg.evaluate(agent, env, 20).mean:.0f}"


def classic():
    print("| Environment | Target | Seed | Steps | Return on 20 fresh episodes |\n|---|---|---|---|---|")
    for env, (target, most_steps) in TARGETS.items():
        for seed in range(3):
            print(f"| {env} | {target} | {seed} | {solve(env, target, most_steps, seed)} |", flush=True)


def cheetah(env="HalfCheetah-v5"):
    print("|", *(f"{steps:,} |" for steps in CURVE), "Steps a second |")
    print("|---" * (len(CURVE) + 1) + "|")
    returns = []
    with pg.Agent(pg.MPO(), env, 0, progress=False) as agent:
        for steps in CURVE:
            *_, metrics = agent.iterate(steps - agent.steps)
            returns.append(f"{pg.evaluate(agent, env, 5).mean:.0f} |")
    print("|", *returns, f"{metrics['steps'] / metrics['seconds']:.0f} |")


if __name__ == "__main__":
    parts = {"classic": classic, "cheetah": cheetah}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
