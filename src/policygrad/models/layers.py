"""Layers that take any number of leading batch axes."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


def _weights(key: Array, shape: tuple[int, ...], gain: float) -> Array:
    """Uniform, with a variance of gain^2 / fan-in."""
    limit = gain * math.sqrt(3 / max(math.prod(shape[:-1]), 1))
    return jax.random.uniform(key, shape, "float32", -limit, limit)


class Linear(eqx.Module):
    weight: Array
    bias: Array

    def __init__(self, n_inputs: int, n_outputs: int, key: Array, gain: float = 1.0) -> None:
        self.weight = _weights(key, (n_inputs, n_outputs), gain)
        self.bias = jnp.zeros(n_outputs, "float32")

    def __call__(self, x: Array) -> Array:
        return x @ self.weight + self.bias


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


class CNN(eqx.Module):
    """The network of Mnih et al. (2015) for large images, and a lighter one for small images."""

    kernels: tuple[Array, ...]
    biases: tuple[Array, ...]
    output: Linear
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, shape: Sequence[int], key: Array) -> None:
        height, width, channels = shape
        if min(height, width) >= 36:
            plan, n_features = [(8, 4, 32), (4, 2, 64), (3, 1, 64)], 512
        else:
            plan, n_features = [(4, 2, 16), (3, 1, 32)] if min(height, width) > 12 else [(3, 1, 16)], 128
        *keys, output_key = jax.random.split(key, len(plan) + 1)
        kernels = []
        for (size, stride, filters), layer_key in zip(plan, keys, strict=True):
            window = min(size, height), min(size, width)
            kernels.append(_weights(layer_key, (*window, channels, filters), math.sqrt(2)))
            height, width = (height - window[0]) // stride + 1, (width - window[1]) // stride + 1
            channels = filters
        self.kernels = tuple(kernels)
        self.biases = tuple(jnp.zeros(filters, "float32") for _, _, filters in plan)
        self.strides = tuple(stride for _, stride, _ in plan)
        self.output = Linear(height * width * channels, n_features, output_key, math.sqrt(2))

    def __call__(self, images: Array) -> Array:
        x = images.reshape(-1, *images.shape[-3:]).astype(self.output.bias.dtype) / 255
        layout = ("NHWC", "HWIO", "NHWC")
        for kernel, bias, stride in zip(self.kernels, self.biases, self.strides, strict=True):
            x = jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout)
            x = jax.nn.relu(x + bias)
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
