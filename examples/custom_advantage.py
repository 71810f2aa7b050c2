"""Add an advantage estimator, train with it, and measure its variance beside the built-in ones."""

import jax.numpy as jnp

import policygrad as pg
from policygrad.maths.advantages import discounted_sum, td


def upgoing(batch, values, next_values, gamma):
    """Follow the episode while its next step beats the critic's hopes, and bootstrap once it does not."""
    deltas = td(batch, values, next_values, gamma)  # each array is shaped [time, env]
    next_is_good = jnp.roll(deltas, -1, axis=0) >= 0
    return discounted_sum(deltas, gamma * (next_is_good & ~batch.done))


agent = pg.Agent(pg.PPO(advantage=upgoing), "jax:CartPole-v1").learn(20_000)
print("Return:", pg.evaluate(agent, "jax:CartPole-v1"))
print(pg.variance(agent, advantage=upgoing, batches=30, max_steps=100))
