"""Tilted targets: q proportional to p exp(Q / temperature), which maximises E_q Q - temperature KL(q || p).

An action is a continuous part, known by samples from p, and discrete factors, whose choices are enumerated.
`values` is shaped [sample, state, factor, choice], and Q is the sum of the chosen entries over the factors.
`log_prior` is log p of the choices, shaped [state, factor, choice]. An absent part has axes of length 1.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.maths.statistics import TINY, masked_mean

# The search for a temperature covers these multiples of the values' range.
TEMPERATURE_RANGE = (1e-6, 1e3)
BISECTIONS = 16


class Tilted(NamedTuple):
    weights: Array  # [sample, state]: q of each sample
    choices: Array  # [state, factor, choice]: q of each choice
    kl: Array  # [state]: KL(q || p)


def tilt(values: Array, log_prior: Array, temperature: Array | float) -> Tilted:
    """Samples were drawn from p already, so their weights have no further factor of p."""
    logits = log_prior + values / temperature
    log_choices = jax.nn.log_softmax(logits)  # given the sample
    log_weights = jax.nn.log_softmax(jax.nn.logsumexp(logits, -1).sum(-1), 0)
    weights, choices = jnp.exp(log_weights), jnp.exp(log_choices)
    log_ratio = log_weights + math.log(len(values)) + (choices * (log_choices - log_prior)).sum((-2, -1))
    return Tilted(weights, (weights[..., None, None] * choices).sum(0), (weights * log_ratio).sum(0))


def tilt_within(values: Array, log_prior: Array, mask: Array, max_kl: float) -> tuple[Tilted, Array]:
    """The q that maximises E_s E_q Q subject to E_s KL(q || p) <= max_kl, and its temperature t.

    The dual, t max_kl + t E_s log E_p exp(Q / t), is convex with the slope max_kl - E_s KL(q || p). Bisection
    finds where that is zero, so there is no rate to choose, and the units of Q do not matter.
    """
    values -= (jnp.exp(log_prior) * values).sum(-1, keepdims=True).mean(0)
    spread = jnp.where(mask[:, None, None], jnp.abs(values), 0).max() + TINY

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        cold, hot = bounds
        middle = jnp.sqrt(cold * hot)
        within = masked_mean(tilt(values, log_prior, middle * spread).kl, mask) <= max_kl
        return jnp.where(within, cold, middle), jnp.where(within, middle, hot)

    temperature = spread * jax.lax.fori_loop(0, BISECTIONS, halve, TEMPERATURE_RANGE)[1]
    return tilt(values, log_prior, temperature), temperature
