"""Gradient descent: one step, and epochs of minibatches."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

# A recurrent network is trained on runs of this many steps.
SEQUENCE_LENGTH = 16


class Optimiser:
    """Adam, or the user's own, after an optional clip of the gradient's norm."""

    def __init__(
        self, rate: float | Array, max_grad_norm: float | None, make: Callable[..., Any] | None
    ) -> None:
        clip = optax.identity() if max_grad_norm is None else optax.clip_by_global_norm(max_grad_norm)
        if make is None:  # Adam over one flat vector is one fused loop, and compiles in half the time
            self._transform = optax.flatten(optax.chain(clip, optax.adam(rate)))
        else:
            self._transform = optax.chain(clip, make(rate))

    def init(self, params: Any) -> Any:
        return self._transform.init(params)

    def step(self, params: Any, state: Any, gradient: Any) -> tuple[Any, Any]:
        updates, state = self._transform.update(gradient, state, params)
        return optax.apply_updates(params, updates), state


def minibatch_indices(key: Array, n_rows: int, batch_size: int, n_epochs: int) -> Array:
    """[minibatch, row]: every row once an epoch, in minibatches of equal size. Indices from n_rows up pad.

    Each run of neighbouring rows is dealt across the minibatches from a random start. That spreads related
    rows more evenly than a shuffle does, and needs no sort.
    """
    count = math.ceil(n_rows / batch_size)
    size = math.ceil(n_rows / count)
    starts = jax.random.randint(key, (n_epochs, 1, size), 0, count)
    return (jnp.arange(size) * count + (jnp.arange(count)[:, None] + starts) % count).reshape(-1, size)


def descend(
    loss: Callable[[Any, Any], tuple[Array, Array | bool]],
    params: Any,
    optimiser: Optimiser,
    optimiser_state: Any,
    data: Any,
    key: Array,
    *,
    n_epochs: int,
    batch_size: int,
) -> tuple[Any, Any]:
    """Epochs of minibatch steps on `loss(params, minibatch) -> (value, stop)`.

    `data` is a NamedTuple of arrays shaped [time, env, ...] with the fields `inputs` and `mask`.
    """
    length = 1 if data.inputs.memory is None else min(SEQUENCE_LENGTH, len(data.mask), batch_size)
    sequences = jax.tree.map(lambda array: _cut(array, length), data)
    n_sequences = sequences.mask.shape[1]
    indices = minibatch_indices(key, n_sequences, batch_size // length, n_epochs)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count, _, params, state = carry
        rows = indices[count]
        minibatch = jax.tree.map(lambda array: array.take(rows, axis=1, mode="clip"), sequences)
        minibatch = minibatch._replace(mask=minibatch.mask & (rows < n_sequences))
        gradient, stop = jax.grad(loss, has_aux=True)(params, minibatch)
        return count + 1, stop, *optimiser.step(params, state, gradient)

    start = 0, False, params, optimiser_state
    return jax.lax.while_loop(lambda carry: (carry[0] < len(indices)) & ~carry[1], step, start)[2:]


def _cut(array: Array, length: int) -> Array:
    """[time, env, ...] as [length, sequence, ...], padded with zeros, which a mask reads as False."""
    array = jnp.pad(array, [(0, -len(array) % length)] + [(0, 0)] * (array.ndim - 1))
    count = len(array) // length
    chunks = array.reshape(count, length, *array.shape[1:]).swapaxes(0, 1)
    return chunks.reshape(length, count * array.shape[1], *array.shape[2:])
