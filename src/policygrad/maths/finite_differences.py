"""The gradient of J from its values alone. Parameters here are one flat vector."""

import jax.numpy as jnp
from jax import Array


def antithetic_points(theta: Array, directions: Array, h: float | Array) -> Array:
    """theta + h u and then theta - h u, for each row u of `directions`."""
    return jnp.stack([theta + h * directions, theta - h * directions], 1).reshape(-1, theta.size)


def central_gradient(values: Array, directions: Array, h: float) -> Array:
    """grad J, from J at the `antithetic_points`.

    The slope along u is (J(theta + h u) - J(theta - h u)) / 2h = u . grad J + O(h^2). Summing slope * u gives
    (sum u u^T) grad J, and the scale turns that matrix into the identity: exactly for the coordinate axes,
    and on average for directions that favour no axis.
    """
    slopes = (values[0::2] - values[1::2]) / (2 * h)
    return slopes @ directions * directions.shape[1] / (directions**2).sum()
