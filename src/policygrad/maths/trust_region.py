"""Steps that are limited by how far they move the policy. Parameters here are one flat vector."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Product = Callable[[Array], Array]


def fisher_product(
    distribution: Callable[[Array], Any], mean_kl: Callable[[Any], Array], theta: Array, damping: float
) -> Product:
    """v -> H v + damping v, where H is the Hessian of `mean_kl(distribution(theta))` at its minimum.

    There the KL's gradient is zero, so H = J^T M J exactly, with J the Jacobian of `distribution` and M the
    KL's Hessian in the distribution's own parameters. This saves the network's second derivatives.
    Those parameters must be free ones, such as logits that `mean_kl` itself normalises.
    """
    old, push = jax.linearize(distribution, theta)
    pull = jax.linear_transpose(push, theta)
    _, curvature = jax.linearize(jax.grad(mean_kl), old)
    return lambda v: pull(curvature(push(v)))[0] + damping * v


def conjugate_gradient(product: Product, target: Array, iterations: int) -> Array:
    """Solve H x = target from products H v alone."""
    solved = (target @ target) * (10 * jnp.finfo(target.dtype).eps) ** 2

    def unfinished(carry: tuple[Any, ...]) -> Array:
        count, _, residual, _ = carry
        return (count < iterations) & (residual @ residual > solved)

    def improve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count, x, residual, direction = carry
        curved = product(direction)
        curvature = direction @ curved
        length = jnp.where(curvature > 0, (residual @ residual) / curvature, 0)
        remaining = residual - length * curved
        following = remaining + (remaining @ remaining) / (residual @ residual) * direction
        return count + 1, x + length * direction, remaining, following

    start: tuple[Any, ...] = 0, jnp.zeros_like(target), target, target
    return jax.lax.while_loop(unfinished, improve, start)[1]


def natural_step(product: Product, gradient: Array, max_kl: float | Array, iterations: int) -> Array:
    """The step that maximises gradient . s subject to s . H s / 2 <= max_kl; zero if there is none."""
    direction = conjugate_gradient(product, gradient, iterations)
    curvature = direction @ gradient  # equals x . H x at every iterate of conjugate gradient
    step = jnp.sqrt(2 * max_kl / curvature) * direction
    return jnp.where(jnp.isfinite(step).all(), step, 0)


def backtrack(
    acceptable: Callable[[Array], Array], step: Array, tries: int, shrink: float
) -> tuple[Array, Array]:
    """The first acceptable of step * shrink^j for j < tries, or zero; and how many were rejected."""

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rejected, _ = carry
        accepted = acceptable(shrink**rejected * step)
        return rejected + ~accepted, accepted

    start = jnp.array(0), jnp.array(False)
    rejected, accepted = jax.lax.while_loop(lambda carry: (carry[0] < tries) & ~carry[1], attempt, start)
    return jnp.where(accepted, shrink**rejected * step, 0), rejected
