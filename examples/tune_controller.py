"""Tune a rule-based controller that swings a pendulum up and then catches it.

It switches with `if` and pushes with `sign`, so it has no useful derivative. Finite differences need none.
"""

import numpy as np

import policygrad as pg

ENV = "Pendulum-v1"
FIRST_GUESS = {"catch_angle": 0.3, "stiffness": 4.0, "damping": 0.5, "push": 1.0}


def swing_up(parameters, observation):
    catch_angle, stiffness, damping, push = parameters
    cos, sin, spin = observation
    angle = np.arctan2(sin, cos)
    if abs(angle) < catch_angle:
        return -stiffness * angle - damping * spin
    missing_energy = 15 * (1 - cos) - spin**2 / 2
    return push * np.sign(missing_energy * spin)


def main():
    algorithm = pg.FiniteDifference(controller=swing_up, parameters=list(FIRST_GUESS.values()))
    with pg.Agent(algorithm, ENV) as agent:
        before = pg.evaluate(agent, ENV)
        after = pg.evaluate(agent.learn(100_000), ENV)
    for (name, guess), tuned in zip(FIRST_GUESS.items(), agent.policy.parameters, strict=True):
        print(f"{name}: {guess:.2f} -> {tuned:.2f}")
    print(f"return before: {before}\nreturn after:  {after}")
    return before, after


if __name__ == "__main__":
    main()
