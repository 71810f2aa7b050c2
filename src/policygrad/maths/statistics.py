"""Means and variances of masked samples, within a batch and across batches."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

TINY = 1e-8


def masked_mean(values: Array, mask: Array) -> Array:
    """The mean over the axes of `mask`, which lead in `values`. It is 0 if nothing is left."""
    kept = jnp.where(mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)), values, 0)
    return kept.sum(tuple(range(mask.ndim))) / jnp.maximum(mask.sum(), 1)


def masked_moments(values: Array, mask: Array) -> tuple[Array, Array]:
    mean = masked_mean(values, mask)
    return mean, masked_mean((values - mean) ** 2, mask)


def standardise(values: Array, mask: Array) -> Array:
    """Mean 0 and deviation 1. A lone sample keeps its sign, since centring would erase it."""
    mean, variance = masked_moments(values, mask)
    return jnp.where(mask.sum() > 1, (values - mean) / (jnp.sqrt(variance) + TINY), jnp.sign(values)) * mask


def explained_variance(predictions: Array, targets: Array, mask: Array) -> Array:
    """1 - Var(target - prediction) / Var(target): 1 for a perfect critic, 0 for a constant one."""
    total = masked_moments(targets, mask)[1]
    return jnp.where(total > 0, 1 - masked_moments(targets - predictions, mask)[1] / total, 0)


class Moments(NamedTuple):
    """A running mean and variance."""

    mean: Array
    variance: Array
    n: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(jnp.zeros(shape, "float32"), jnp.ones(shape, "float32"), jnp.zeros((), "float32"))

    def merge(self, values: Array, mask: Array, memory: float = jnp.inf) -> "Moments":
        """Add a batch by Chan's formula. The past counts as at most `memory` samples."""
        mean, variance = masked_moments(values, mask)
        n = jnp.minimum(self.n, memory) + mask.sum()
        share = mask.sum() / jnp.maximum(n, 1)
        shift = mean - self.mean
        within = (1 - share) * self.variance + share * variance
        return Moments(self.mean + share * shift, within + share * (1 - share) * shift * shift, n)

    @property
    def deviation(self) -> Array:
        """Never so small that the rounding of the mean would pass for a signal."""
        return jnp.sqrt(self.variance) + 1e-6 * jnp.abs(self.mean) + TINY

    def normalise(self, values: Array) -> Array:
        return (values - self.mean) / self.deviation

    def restore(self, normalised: Array) -> Array:
        return self.mean + self.deviation * normalised
