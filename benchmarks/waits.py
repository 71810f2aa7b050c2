"""How long everything else takes: each command, each algorithm's start, and the calls of a small script.

It also follows the resident size over ten million steps. Name tables to print only those: algorithms,
commands, calls or memory.
"""

import os
import subprocess
import sys
import tempfile
import time

import psutil

from policygrad.algorithms import ALGORITHMS

ENV = "Pendulum-v1"
# Each runs at size 1 and 10. A number in braces is multiplied by the size.
COMMANDS = [
    "train ppo ENV --steps {20000} --out RUN",
    "resume RUN --steps {20000}",
    "eval RUN --episodes {20}",
    "eval RUN --episodes {20} --record RUN.csv",
    "eval RUN --episodes {1} --video RUN.mp4",
    "clone RUN.csv --env ENV --out RUN-clone",
    "export RUN RUN.onnx",
    "report RUN",
    "variance RUN --batches {10}",
    "exact FrozenLake8x8-v1 --steps {10}",
    "compare ppo --envs ENV --seeds 2 --steps {10000} --out RUN-compare",
    "tune ppo ENV --trials 2 --seeds 2 --steps {5000} --out RUN-tune",
]


def seconds(function):
    started = time.perf_counter()
    function()
    return f"{time.perf_counter() - started:.3g}"


def in_new_process(*arguments):
    return seconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True))


def command(template, size=1, run="run"):
    words = template.replace("ENV", ENV).replace("RUN", run).split()
    return in_new_process("-m", "policygrad", *(str(int(w[1:-1]) * size) if "{" in w else w for w in words))


def table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def commands():
    os.environ["XDG_CACHE_HOME"] += "/commands"
    for template in COMMANDS:
        shown = template.replace("{", "").replace("}", "").partition(" --out")[0]
        yield f"`{shown}`", *(command(template, *it) for it in ((1, "cold"), (1, "warm"), (10, "large")))


def algorithms():
    for name in ALGORITHMS:
        env, steps = (
            "policygrad.envs.circle:Circle-v0" if name == "cpo" else ENV,
            300 if name in ("sac", "mpo") else 10_000,
        )
        steps += 1000 * (name in ("sac", "mpo"))  # past `learning_starts`
        train = f"train {name} {env} --steps"
        yield name, f"{steps:,}", *(command(f"{train} {n}") for n in (steps, steps, 10 * steps))


def calls():
    import policygrad as pg

    yield "`import policygrad`, in a new process", in_new_process("-c", "import policygrad"), ""
    yield "The same, and `pg.Agent`", in_new_process("-c", "import policygrad as pg; pg.Agent"), ""
    waiting = pg.SAC(learning_starts=10**9, n_steps=1000)
    agents = [pg.Agent(waiting, f"jax:{ENV}", progress=False).learn(steps) for steps in (10**5, 10**6)]
    for label, call in {
        "`save`, SAC with 100,000 transitions": lambda agent: agent.save(str(agent.steps)),
        "`load` of that": lambda agent: pg.load(str(agent.steps)),
        "`load` of that, to learn": lambda agent: pg.load(str(agent.steps), f"jax:{ENV}"),
        "`evaluate`, 100 episodes": lambda agent: pg.evaluate(agent, ENV, agent.steps // 1000),
    }.items():
        yield label, *(seconds(lambda call=call, agent=agent: call(agent)) for agent in agents)


def memory():
    import policygrad as pg

    for env in "CartPole-v1", "jax:CartPole-v1":
        with pg.Agent(pg.PPO(n_epochs=2), env, progress=False) as agent:
            sizes = [agent.learn(10**6) and psutil.Process().memory_info().rss / 2**20 for _ in range(10)]
        yield env, *(f"{sizes[millions - 1]:.0f}" for millions in (1, 5, 10))


TABLES = {
    algorithms: ["`train`", "Steps", "Seconds, cold", "Warm", "Ten times the steps"],
    commands: ["Command", "Seconds, cold", "Warm", "Ten times larger"],
    calls: ["From Python", "Seconds", "Ten times larger"],
    memory: ["PPO on", "MB after 1M steps", "5M", "10M"],
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        for rows, headings in TABLES.items():
            if rows.__name__ in sys.argv[1:] or not sys.argv[1:]:
                table(headings, rows())


if __name__ == "__main__":
    main()
