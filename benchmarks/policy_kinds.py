"""What memory and masks are worth, with default settings, and how long `predict` takes."""

import time
import timeit

import gymnasium
import numpy as np

import policygrad as pg

SEEDS = range(3)
BLIND, BLIND_STEPS = "tasks:PositionsOnly-v0", 200_000
TAXI_STEPS = 200_000


class LegalOnly(gymnasium.Wrapper):
    def step(self, action):
        if not self.unwrapped.action_mask(self.unwrapped.s)[action]:
            raise SystemExit("An illegal action was taken.")
        return super().step(action)


def strict_taxi():
    return LegalOnly(gymnasium.make("Taxi-v4", disable_env_checker=True))


def row(label, algorithm, env, steps, episodes):
    scores, started = [], time.perf_counter()
    for seed in SEEDS:
        with pg.Agent(algorithm, env, seed, progress=False) as agent:
            scores.append(f"{pg.evaluate(agent.learn(steps), env, episodes).mean:.4g}")
    seconds = (time.perf_counter() - started) / len(SEEDS)
    print(f"| {label} | {steps:,} | {' / '.join(scores)} | {seconds:.0f} |", flush=True)


def taxi(seed):
    """An illegal action, in training or in evaluation, would stop the script."""
    reached = "never | "
    with pg.Agent(pg.PPO(), strict_taxi, seed, progress=False) as agent:
        while agent.steps < TAXI_STEPS:
            agent.learn(min(10_240, TAXI_STEPS - agent.steps))
            if reached.startswith("never") and pg.evaluate(agent, strict_taxi, 50, seed=1).mean > 7:
                confirmed = pg.evaluate(agent, strict_taxi, 1000, seed=2).mean
                reached = f"{agent.steps:,} | {confirmed:.2f}" if confirmed > 7 else reached
    final = (pg.evaluate(agent, strict_taxi, 500, deterministic=it).mean for it in (True, False))
    return " | ".join([reached, *(f"{score:.2f}" for score in final)])


def predict_microseconds(env_id, deterministic):
    observation, _ = gymnasium.make(env_id).reset(seed=0)
    with pg.Agent(pg.PPO(), env_id, workers=0) as agent:
        times = timeit.repeat(lambda: agent.predict(observation, deterministic=deterministic), number=1000)
    return np.median(times) * 1000


def main():
    print("| Task and policy | Steps | Return, seeds 0-2 | Seconds a run |\n|---|---|---|---|")
    row("CartPole without velocities, plain", pg.PPO(), BLIND, BLIND_STEPS, 20)
    row("The same, `recurrent=True`", pg.PPO(recurrent=True), BLIND, BLIND_STEPS, 20)
    row("The same, `frame_stack=4`", pg.PPO(frame_stack=4), BLIND, BLIND_STEPS, 20)
    print(f"\n| Taxi-v4, seed | Steps to a confirmed 7 | Return then | At {TAXI_STEPS:,} steps | Sampled |")
    print("|---" * 5 + "|")
    for seed in SEEDS:
        print(f"| {seed} | {taxi(seed)} |", flush=True)
    print("\n| `predict`, one observation | Deterministic (µs) | Sampled (µs) |\n|---|---|---|")
    for env_id in "CartPole-v1", "HalfCheetah-v5":
        print(f"| {env_id} |", *(f"{predict_microseconds(env_id, it):.0f} |" for it in (True, False)))


if __name__ == "__main__":
    main()
