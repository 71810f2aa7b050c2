"""Baselines: what can be taken from an estimator's weights without moving its mean.

Since E[z_t | s_t] = 0, a baseline may read anything that the action a_t had no part in.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.maths.distributions import Distribution


def sum_of_others(values: Array, axis: int = 0) -> Array:
    """Those before plus those after. The total less one's own would lose the others in a large one."""
    rows = jnp.moveaxis(values, axis, 0)
    padded = jnp.pad(rows, [(1, 1)] + [(0, 0)] * (rows.ndim - 1))
    return jnp.moveaxis(jax.lax.cumsum(padded[:-2]) + jax.lax.cumsum(padded[2:], reverse=True), 0, axis)


def leave_one_out(returns: Array, mask: Array) -> Array:
    """The mean return, at the same step, of the other episodes that are still running. 0 if none is.

    A mean that included the episode itself would shrink the gradient by 1 - 1/N.
    """
    others = mask.sum(1, keepdims=True) - mask
    return sum_of_others(jnp.where(mask, returns, 0), axis=1) / jnp.maximum(others, 1)


def optimal(
    gradients: Array, scores: Array, per_coordinate: bool, total: Callable[[Array], Array] = sum_of_others
) -> Array:
    """The B that gives X - B Y the least variance: E[X.Y] / E|Y|^2, or that for each coordinate apart.

    `gradients` X and `scores` Y are shaped [episode, parameter], and E Y = 0. `total` stands for E, up to a
    factor. By default it leaves each episode out of its own baseline, which keeps the estimate unbiased.
    """
    products, squares = gradients * scores, scores**2
    if not per_coordinate:
        products, squares = products.sum(1, keepdims=True), squares.sum(1, keepdims=True)
    products, squares = total(products), total(squares)
    return jnp.where(squares > 0, products / squares, 0)


def action_dependent(q_table: Callable[[Array], Array], distribution: Distribution, action: Array) -> Array:
    """B_i(s, a_-i) for each factor i of the action, shaped [..., factor]: Q with a_i taken out.

    A discrete a_i is averaged over, and a continuous one is replaced by its mean. The factors must be
    independent given s. `q_table(continuous)` is shaped [..., discrete factor, choice], and Q is the sum
    of the chosen entries. With no discrete factors, it has one entry.
    """
    gaussian, categorical = distribution
    n = 0 if gaussian is None else gaussian.mean.shape[-1]
    continuous = action[..., :n]

    def chosen(table: Array) -> Array:
        if categorical is None:
            return table[..., 0]
        return jnp.take_along_axis(table, action[..., n:, None].astype(int), -1, mode="clip")[..., 0]

    baselines = []
    if gaussian is not None:

        def without(factor: Array) -> Array:
            return chosen(q_table(jnp.where(jnp.arange(n) == factor, gaussian.mean, continuous))).sum(-1)

        baselines.append(jnp.moveaxis(jax.lax.map(without, jnp.arange(n)), 0, -1))
    if categorical is not None:
        table = q_table(continuous)
        baselines.append(sum_of_others(chosen(table), axis=-1) + (categorical.table * table).sum(-1))
    return jnp.concatenate(baselines, -1)
