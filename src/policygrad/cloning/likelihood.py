"""What cloning minimises: -E log p(a|s) over the demonstrations, which is KL(expert || p) and a constant."""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr

from policygrad.maths.distributions import Distribution


def log_likelihoods(distribution: Distribution, action: Array, side: Array) -> Array:
    """log p_i(a_i) of each element, for a policy whose samples are clipped to their bounds.

    `side` is -1 where a continuous element is on its lower bound, 1 on its upper and 0 between. An action on
    a bound only says that the sample fell beyond it, so it counts by the mass out there (Tobin, 1958). Its
    density would pull the mean inside the bound, and the clone would never apply full force.
    """
    log_probs = distribution.log_probs(action)
    if distribution.gaussian is None:
        return log_probs
    mean, log_std = distribution.gaussian
    n = mean.shape[-1]
    beyond = log_ndtr(side * (mean - action[..., :n]) * jnp.exp(-log_std))
    return jnp.concatenate([jnp.where(side == 0, log_probs[..., :n], beyond), log_probs[..., n:]], -1)


def widened(distribution: Distribution, log_factor: Array) -> Distribution:
    if (gaussian := distribution.gaussian) is None:
        return distribution
    return distribution._replace(gaussian=gaussian._replace(log_std=gaussian.log_std + log_factor))


def below_floor(distribution: Distribution, min_std: float) -> Array | float:
    """A penalty that stops the deviation at `min_std`, where a deterministic controller would take it to 0.

    The log-likelihood gains less than 1 as log_std falls by 1, so a slope of 2 is a wall, and it moves no
    optimum above the floor.
    """
    if distribution.gaussian is None:
        return 0.0
    return 2 * jnp.maximum(math.log(min_std) - distribution.gaussian.log_std, 0).sum(-1)
