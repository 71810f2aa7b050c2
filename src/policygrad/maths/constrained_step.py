"""A trust-region step that also keeps one linear constraint."""

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.maths.trust_region import Product, conjugate_gradient


def constrained_step(
    product: Product,
    gradient: Array,
    cost_gradient: Array,
    excess: Array | float,
    max_kl: Array | float,
    iterations: int,
) -> tuple[Array, Array]:
    """The x that maximises k . x subject to c + m . x <= 0 and x . H x / 2 <= max_kl, and whether any can.

    k is `gradient`, m is `cost_gradient` and c is `excess`. If no x meets both, this one lowers m . x most.
    """
    targets = jnp.stack([gradient, cost_gradient])
    natural, costly = jax.vmap(lambda target: conjugate_gradient(product, target, iterations))(targets)
    q, r, s = gradient @ natural, cost_gradient @ natural, cost_gradient @ costly

    # The natural step, for where it keeps the constraint anyway.
    free = jnp.sqrt(_ratio(2 * max_kl, q)) * natural
    # The steepest way down in cost, for where the limit is out of reach.
    recovery = -jnp.sqrt(_ratio(2 * max_kl, s)) * costly
    # Else go straight to the limit, and spend the rest of the KL along it.
    onto, room = -_ratio(excess, s) * costly, 2 * max_kl - excess * _ratio(excess, s)
    along = natural - _ratio(r, s) * costly
    curvature = along @ product(along)  # q - r^2 / s, but true even if conjugate gradient stopped early
    curvature = jnp.where(curvature > jnp.finfo(q.dtype).eps * q, curvature, 0)  # else `along` is rounding
    bound = onto + jnp.sqrt(_ratio(jnp.maximum(room, 0), curvature)) * along

    feasible = (excess <= 0) | ((s > 0) & (room > 0))
    step = jnp.where(excess + cost_gradient @ free <= 0, free, jnp.where(feasible, bound, recovery))
    return jnp.where(jnp.isfinite(step).all(), step, 0), feasible


def _ratio(top: Array | float, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)
