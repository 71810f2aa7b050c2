"""Layers that take any number of leading batch axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

# The windows of a batch of images are many times its size. This much of them stays in a core's cache.
CHUNK_FLOATS = 1_000_000


@jax.custom_jvp
def tall_product(x: Array, weight: Array) -> Array:
    """x @ weight, with a gradient that is a quarter quicker on a CPU where x has many rows."""
    return x @ weight


@functools.partial(tall_product.defjvp, symbolic_zeros=True)
def _tall_product_change(primals: tuple[Array, Array], changes: tuple[Any, Any]) -> tuple[Array, Array]:
    (x, weight), (dx, dweight) = primals, changes
    terms = [] if isinstance(dx, SymbolicZero) else [dx @ weight]
    if not isinstance(dweight, SymbolicZero):
        # The weight's gradient is x.T @ g. XLA has a fast kernel for it only if x.T is really stored.
        columns = jax.lax.optimization_barrier(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).T)
        terms.append(jnp.einsum("in,io->no", columns, dweight).reshape(*x.shape[:-1], weight.shape[1]))
    return x @ weight, sum(terms[1:], terms[0])


class Linear(eqx.Module):
    weight: Array
    bias: Array

    def __init__(self, n_inputs: int, n_outputs: int, key: Array, gain: float = 1.0) -> None:
        limit = gain * math.sqrt(3 / max(n_inputs, 1))  # for a variance of gain^2 / n_inputs
        self.weight = jax.random.uniform(key, (n_inputs, n_outputs), "float32", -limit, limit)
        self.bias = jnp.zeros(n_outputs, "float32")

    def __call__(self, x: Array) -> Array:
        tall = math.prod(x.shape[:-1]) >= 2 * max(self.weight.shape)
        return (tall_product(x, self.weight) if tall else x @ self.weight) + self.bias


class MLP(eqx.Module):
    layers: tuple[Linear, ...]
    activation: str = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(self, widths: Sequence[int], activation: str, layer_norm: bool, key: Array) -> None:
        keys = jax.random.split(key, len(widths))
        self.layers = tuple(Linear(*shape) for shape in zip(widths, widths[1:], keys, strict=False))
        self.activation, self.layer_norm = activation, layer_norm

    def __call__(self, x: Array) -> Array:
        for layer in self.layers:
            x = layer(x)
            if self.layer_norm:
                x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)
            x = getattr(jax.nn, self.activation)(x)
        return x


class Custom(eqx.Module):
    """A user's module of one feature vector, with its weights set apart so that they can be trained."""

    weights: Any
    rest: Any = eqx.field(static=True)

    def __init__(self, module: Any) -> None:
        self.weights, rest = eqx.partition(module, eqx.is_inexact_array)
        leaves, structure = jax.tree.flatten(rest)
        self.rest = structure, tuple(leaves)

    def __call__(self, x: Array) -> Array:
        module = eqx.combine(self.weights, jax.tree.unflatten(*self.rest))
        return jax.vmap(module)(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def patches(images: Array, size: int, stride: int) -> Array:
    """Each square window of [batch, height, width, channel] as one vector. `stride` divides `size`.

    A convolution is a matrix product of these. XLA's own has a gradient 15 times slower inside a CPU loop.
    """
    count, height, width, channels = images.shape
    rows, columns, span = height // stride, width // stride, size // stride
    blocks = images[:, : rows * stride, : columns * stride].reshape(count, rows, stride, columns, -1)
    blocks = blocks.swapaxes(2, 3).reshape(count, rows, columns, stride * stride * channels)
    rows, columns = rows - span + 1, columns - span + 1
    return jnp.concatenate(
        [blocks[:, i : i + rows, j : j + columns] for i in range(span) for j in range(span)], -1
    )


def in_chunks(function: Callable[[Array], Array], rows: Array, size: int) -> Array:
    """`function(rows)`, a few rows at a time. A gradient keeps its products, and computes the rest again."""
    count = math.ceil(len(rows) / size)
    size = math.ceil(len(rows) / count)
    padded = jnp.pad(rows, [(0, count * size - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    lean = jax.checkpoint(function, policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False)
    results = jax.lax.map(lean, padded.reshape(count, size, *rows.shape[1:]))
    return results.reshape(-1, *results.shape[2:])[: len(rows)]


class CNN(eqx.Module):
    """The network of Mnih et al. (2015) for large images, and a lighter one for small images."""

    convolutions: tuple[Linear, ...]
    output: Linear
    windows: tuple[tuple[int, int], ...] = eqx.field(static=True)  # size and stride

    def __init__(self, shape: Sequence[int], key: Array) -> None:
        height, width, channels = shape
        if (side := min(height, width)) >= 36:
            plan, n_features = [(8, 4, 32), (4, 2, 64), (3, 1, 64)], 512
        else:
            plan, n_features = [(4, 2, 16), (3, 1, 32)] if side > 12 else [(min(side, 3), 1, 16)], 128
        *keys, output_key = jax.random.split(key, len(plan) + 1)
        convolutions = []
        for (size, stride, filters), layer_key in zip(plan, keys, strict=True):
            convolutions.append(Linear(size * size * channels, filters, layer_key, math.sqrt(2)))
            height, width, channels = (height - size) // stride + 1, (width - size) // stride + 1, filters
        self.convolutions = tuple(convolutions)
        self.windows = tuple((size, stride) for size, stride, _ in plan)
        self.output = Linear(height * width * channels, n_features, output_key, math.sqrt(2))

    def __call__(self, images: Array) -> Array:
        # With a filter to a row, XLA finds a layout for the weights' gradient that is three times quicker.
        filters = [convolution.weight.T for convolution in self.convolutions]
        filters[0] /= 255

        def convolve(x: Array) -> Array:
            for weight, convolution, window in zip(filters, self.convolutions, self.windows, strict=True):
                x = patches(x, *window)
                rows = x.reshape(-1, x.shape[-1]).astype(weight.dtype)
                x = jax.nn.relu(jnp.inner(rows, weight) + convolution.bias).reshape(*x.shape[:-1], -1)
            return x

        x = images.reshape(-1, *images.shape[-3:])
        size, stride = self.windows[0]
        chunk = max(CHUNK_FLOATS // (math.prod(x.shape[1:]) * (size // stride) ** 2), 1)
        if len(x) <= chunk:
            x = convolve(x)
        else:
            x = jax.lax.platform_dependent(x, cpu=lambda x: in_chunks(convolve, x, chunk), default=convolve)
        return jax.nn.relu(self.output(x.reshape(*images.shape[:-3], -1)))


class GRU(eqx.Module):
    from_input: Linear
    from_memory: Linear

    def __init__(self, width: int, key: Array) -> None:
        self.from_input, self.from_memory = (Linear(width, 3 * width, k) for k in jax.random.split(key))

    def __call__(self, x: Array, memory: Array, start: Array) -> Array:
        """The memory after each step of `x` [time, env, width], forgotten wherever an episode starts."""

        def step(memory: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            drive, start = row
            memory = jnp.where(start[:, None], 0, memory)
            width, recall = memory.shape[-1], self.from_memory(memory)
            gates = jax.nn.sigmoid(drive[:, width:] + recall[:, width:])
            proposal = jnp.tanh(drive[:, :width] + gates[:, :width] * recall[:, :width])
            memory = proposal + gates[:, width:] * (memory - proposal)
            return memory, memory

        drives = self.from_input(x)
        if len(x) == 1:  # acting needs no loop
            return step(memory, (drives[0], start[0]))[0][None]
        return jax.lax.scan(step, memory, (drives, start))[1]
