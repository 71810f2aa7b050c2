"""Importance weights: what a policy p can learn from the actions of another, b.

E_p f = E_b[(p/b) f], provided that b can do all that p can. `log_ratios` holds log rho_t = log p(a_t|s_t) -
log b(a_t|s_t), shaped [time, episode].
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from policygrad.batch import Batch
from policygrad.maths.advantages import discounted_sum, td
from policygrad.maths.baselines import leave_one_out
from policygrad.maths.estimators import count_episodes, full_return

# Keeps the square of a gradient finite in float32. A larger weight has a probability below 2e-9.
MAX_LOG_WEIGHT = 20.0


def cumulative_weights(log_ratios: Array, mask: Array) -> Array:
    """W_t = prod_{j<=t} rho_j."""
    return jnp.exp(jnp.minimum(jnp.where(mask, log_ratios, 0).cumsum(0), MAX_LOG_WEIGHT))


def trajectory_weights(log_ratios: Array, mask: Array) -> Array:
    """W_{T-1} at every step: how much likelier the whole episode is under p than under b."""
    return jnp.broadcast_to(cumulative_weights(log_ratios, mask)[-1], mask.shape)


def per_decision(batch: Batch, terms: Array, log_ratios: Array, gamma: float) -> Array:
    """sum_{k>=t} gamma^(k-t) W_k x_k: each term needs the ratios up to its own time, and none after.

    The terms are rewards, or a critic's TD errors, which give the same mean gradient with less variance.
    """
    weighted = jnp.where(batch.mask, cumulative_weights(log_ratios, batch.mask) * terms, 0)
    return discounted_sum(weighted, gamma * ~batch.done)


def capped_ratios(log_ratios: Array, cap: float) -> Array:
    """min(cap, rho_t)."""
    return jnp.minimum(jnp.exp(log_ratios), cap)


class VTrace(NamedTuple):
    targets: Array  # v_t, for the critic
    advantages: Array  # u_t (r_t + gamma v_{t+1} - U(s_t)), for the actor


def v_trace(
    batch: Batch,
    values: Array,
    next_values: Array,
    gamma: float,
    log_ratios: Array,
    rho_cap: float = 1.0,
    trace_cap: float = 1.0,
    trace_lambda: float = 1.0,
) -> VTrace:
    """v_t - U(s_t) = u_t delta_t + gamma c_t (v_{t+1} - U(s_{t+1})) (Espeholt et al., 2018).

    u = min(rho_cap, rho) and c = lambda min(trace_cap, rho). The caps bound the variance at the price of a
    bias: v tends to the value of the policy proportional to min(rho_cap b, p), and not of p.
    """
    u, c = capped_ratios(log_ratios, rho_cap), trace_lambda * capped_ratios(log_ratios, trace_cap)
    deltas, discounts = td(batch, values, next_values, gamma), gamma * (batch.mask & ~batch.done)
    corrections = discounted_sum(u * deltas, discounts * c)
    later = jnp.concatenate([corrections[1:], jnp.zeros_like(corrections[:1])])
    return VTrace(values + corrections, u * (deltas + discounts * later))


def estimated_gain(batch: Batch, log_ratios: Array, gamma: float) -> Array:
    """J(p) - J(b) = E_b[(W_{T-1} - 1)(R - B)]. Without a baseline B, the noise in W would drown it."""
    returns, played = full_return(batch, gamma)[:1], batch.mask[:1]
    gains = (trajectory_weights(log_ratios, batch.mask)[:1] - 1) * (returns - leave_one_out(returns, played))
    return gains.sum() / count_episodes(batch.mask)


def effective_sample_size(weights: Array, mask: Array) -> Array:
    """(sum w)^2 / sum w^2: how many unweighted samples would give a mean as precise."""
    weights = jnp.where(mask, weights, 0)
    largest = weights.max()
    return jnp.where(largest > 0, (weights / largest).sum() ** 2 / ((weights / largest) ** 2).sum(), 0)
