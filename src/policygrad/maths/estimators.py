"""The likelihood-ratio gradient, from a batch shaped [time, episode] that holds one episode in each column.

With z_t = grad log p(a_t|s_t), every estimator has the form E sum_t w_t z_t. They differ only in the weights:

    w_t = R                          `full_return`
    w_t = gamma^t G_t                `outer_discount` * `reward_to_go`
    w_t = gamma^t (G_t - B(s_t))     the same less a baseline, for which see `baselines`

All three have the mean grad J, where J = E sum_t gamma^t r_t. `likelihood_loss` makes weights a gradient.
"""

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.batch import Batch
from policygrad.maths.advantages import discounted_sum


def reward_to_go(batch: Batch, gamma: float, next_values: Array | None = None) -> Array:
    """G_t = sum_{k>=t} gamma^(k-t) r_k. A critic's `next_values` complete an episode that was cut short."""
    reward = batch.reward
    if next_values is not None:
        reward = reward + gamma * jnp.where(batch.truncated & ~batch.terminated, next_values, 0)
    return discounted_sum(jnp.where(batch.mask, reward, 0), gamma * ~batch.done)


def full_return(batch: Batch, gamma: float, next_values: Array | None = None) -> Array:
    """R = G_0 at every step, so that each action is credited even with the rewards that came before it."""
    return jnp.broadcast_to(reward_to_go(batch, gamma, next_values)[0], batch.mask.shape)


def outer_discount(batch: Batch, gamma: float) -> Array:
    """gamma^t. G_t discounts from step t on, but J discounts from step 0."""
    steps = jnp.arange(len(batch.mask), dtype=batch.reward.dtype)
    return jnp.broadcast_to(gamma ** steps[:, None], batch.mask.shape)


def likelihood_loss(log_probs: Array, weights: Array, mask: Array) -> Array:
    """-(1/N) sum_{episodes, t} w_t log p(a_t|s_t), whose gradient is minus the estimate of grad J.

    N counts episodes, not steps. A further axis on `log_probs` and `weights` holds an action's factors.
    """
    if log_probs.shape != weights.shape:
        raise ValueError(f"Weights shaped {weights.shape} do not fit log-probabilities {log_probs.shape}.")
    kept = mask.reshape(mask.shape + (1,) * (weights.ndim - mask.ndim))
    weights = jax.lax.stop_gradient(jnp.where(kept, weights, 0))
    return -(weights * jnp.where(kept, log_probs, 0)).sum() / count_episodes(mask)


def count_episodes(mask: Array) -> Array:
    """The columns that hold an episode, or 1 if none does."""
    return jnp.maximum(mask[0].sum(), 1)
