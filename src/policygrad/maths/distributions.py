"""Distributions over actions. Each holds independent factors along its last axis."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
IMPOSSIBLE = -1e9  # a logit with probability 0; finite, so that 0 * log 0 is 0


class Gaussian(NamedTuple):
    mean: Array  # [..., factor]
    log_std: Array  # [..., factor]

    def sample(self, key: Array) -> Array:
        """mean + std * noise, which gradients pass through."""
        # Drawn flat and once, or the compiler draws it again, unvectorised, wherever it is used.
        noise = jax.lax.optimization_barrier(jax.random.normal(key, (self.mean.size,), self.mean.dtype))
        return self.mean + jnp.exp(self.log_std) * noise.reshape(self.mean.shape)

    def mode(self) -> Array:
        return self.mean

    def log_probs(self, action: Array) -> Array:
        return -0.5 * ((action - self.mean) * jnp.exp(-self.log_std)) ** 2 - self.log_std - HALF_LOG_TWO_PI

    def entropies(self) -> Array:
        return self.log_std + 0.5 + HALF_LOG_TWO_PI

    def kls(self, other: "Gaussian") -> Array:
        """KL(self || other) of each factor."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return 0.5 * (jnp.expm1(2 * log_ratio) + distance**2) - log_ratio


class Categorical(NamedTuple):
    logits: Array  # [..., factor, choice]

    @property
    def log_table(self) -> Array:
        return jax.nn.log_softmax(self.logits)

    @property
    def table(self) -> Array:
        return jnp.exp(self.log_table)

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.logits).astype(self.logits.dtype)

    def mode(self) -> Array:
        return self.logits.argmax(-1).astype(self.logits.dtype)

    def log_probs(self, action: Array) -> Array:
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, self.log_table, 0).sum(-1)

    def entropies(self) -> Array:
        return -(self.table * self.log_table).sum(-1)

    def kls(self, other: "Categorical") -> Array:
        """KL(self || other) of each factor."""
        return (self.table * (self.log_table - other.log_table)).sum(-1)


class Distribution(NamedTuple):
    """Continuous factors, then discrete ones. Either kind may be absent."""

    gaussian: Gaussian | None
    categorical: Categorical | None

    @property
    def kinds(self) -> list:
        return [kind for kind in self if kind is not None]

    def sample(self, key: Array) -> Array:
        keys = jax.random.split(key) if len(self.kinds) > 1 else [key]
        return jnp.concatenate([kind.sample(k) for kind, k in zip(self.kinds, keys, strict=True)], -1)

    def mode(self) -> Array:
        return jnp.concatenate([kind.mode() for kind in self.kinds], -1)

    def log_probs(self, action: Array) -> Array:
        """log p_i(a_i) of each factor."""
        n = 0 if self.gaussian is None else self.gaussian.mean.shape[-1]
        pairs = zip(self, (action[..., :n], action[..., n:]), strict=True)
        return jnp.concatenate([kind.log_probs(part) for kind, part in pairs if kind is not None], -1)

    def log_prob(self, action: Array) -> Array:
        return self.log_probs(action).sum(-1)

    def entropy(self) -> Array:
        return jnp.concatenate([kind.entropies() for kind in self.kinds], -1).sum(-1)

    def kl(self, other: "Distribution") -> Array:
        """KL(self || other)."""
        pairs = zip(self.kinds, other.kinds, strict=True)
        return jnp.concatenate([ours.kls(theirs) for ours, theirs in pairs], -1).sum(-1)


def log_tanh_slope(u: Array) -> Array:
    """log(1 - tanh(u)^2), finite for any u. The log-density of tanh(u) is that of u minus this."""
    return 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))
