"""Clone a mediocre Hopper policy and fine-tune it with PPO, beside training from nothing.

The teacher is the first policy of a separate PPO run to score 1,200 to 2,000: more than standing still earns,
and at most about half of what an expert does.
"""

import tempfile
from pathlib import Path

import policygrad as pg

ENV = "Hopper-v5"
MEDIOCRE, GOOD = (1200, 2000), 2500
EVERY, EPISODES, CAP = 8192, 5, 1_000_000
TEACHER_SEED = 10


def evaluations_until(agent, goal):
    scores = []
    with agent:
        while agent.steps < CAP and not (scores and scores[-1] >= goal):
            scores.append(pg.evaluate(agent.learn(EVERY), ENV, EPISODES).mean)
    return scores


def mediocre_teacher():
    with pg.Agent(pg.PPO(), ENV, TEACHER_SEED, progress=False) as agent:
        while agent.steps < CAP:
            if MEDIOCRE[0] <= pg.evaluate(agent.learn(EVERY // 2), ENV, EPISODES).mean <= MEDIOCRE[1]:
                return agent
    raise SystemExit("No policy of this run was mediocre.")


def main():
    teacher = mediocre_teacher()
    print(f"The teacher scores {pg.evaluate(teacher, ENV)}.\n")
    print("| Seed | Clone | Lowest evaluation since | Steps to 2,500 | Steps from nothing | Share |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        pg.record(teacher, ENV, logs := Path(folder, "logs.csv"), episodes=25, seed=1)
        for seed in range(3):
            clone = pg.clone(logs, ENV, seed=seed, progress=False)
            start = pg.evaluate(clone, ENV, EPISODES).mean
            tuned, fresh = (
                pg.Agent(pg.PPO(), ENV, seed, init=init, progress=False) for init in (clone, None)
            )
            lowest = min(evaluations_until(tuned, GOOD))
            evaluations_until(fresh, GOOD)
            steps = f"{tuned.steps:,} | {fresh.steps:,} | {tuned.steps / fresh.steps:.0%}"
            print(f"| {seed} | {start:.0f} | {lowest:.0f} ({lowest / start:.0%}) | {steps} |", flush=True)


if __name__ == "__main__":
    main()
