"""Returns and advantages of a batch shaped [time, env].

An advantage estimator is any function `(batch, values, next_values, gamma) -> advantages`, where `values`
and `next_values` are the critic's at `batch.observation` and `batch.next_observation`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.batch import Batch

Estimator = Callable[[Batch, Array, Array, float], Array]


def discounted_sum(terms: Array, discounts: Array) -> Array:
    """y_t = x_t + d_t y_{t+1}, with y_T = 0."""

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = row[0] + row[1] * later
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, discounts.astype(terms.dtype)), reverse=True)[
        1
    ]


def td(batch: Batch, values: Array, next_values: Array, gamma: float) -> Array:
    """delta_t = r_t + gamma U(s_{t+1}) - U(s_t). Nothing follows a termination; a truncation bootstraps."""
    return jnp.where(
        batch.mask, batch.reward + gamma * jnp.where(batch.terminated, 0, next_values) - values, 0
    )


def gae(batch: Batch, values: Array, next_values: Array, gamma: float, gae_lambda: float = 0.95) -> Array:
    """A_t = delta_t + gamma lambda A_{t+1}. Either kind of episode end stops the recursion."""
    return discounted_sum(td(batch, values, next_values, gamma), gamma * gae_lambda * ~batch.done)


def monte_carlo(batch: Batch, values: Array, next_values: Array, gamma: float) -> Array:
    """G_t - U(s_t). The critic completes a return that a time limit or the batch's end cut short."""
    return gae(batch, values, next_values, gamma, gae_lambda=1.0)


def n_step(batch: Batch, values: Array, next_values: Array, gamma: float, n: int = 5) -> Array:
    """A_t = sum_{k<n} gamma^k delta_{t+k}, cut at the episode's end."""
    deltas = td(batch, values, next_values, gamma)

    def lengthen(_: int, shorter: Array) -> Array:
        return deltas + gamma * ~batch.done * jnp.concatenate([shorter[1:], jnp.zeros_like(shorter[:1])])

    return jax.lax.fori_loop(1, min(n, len(deltas)), lengthen, deltas)
