"""The JAX primitives that are first written in terms of simpler ones.

Each rule is called as `rule(primitive, *operands, **parameters)`. Those that only move elements about share
one idea: run the primitive on the elements' positions, and then `take` the elements from there.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive

from policygrad.exporting.operators import refusal


def _primitive(name: str, compute: Callable[..., Any]) -> Callable[..., Array]:
    primitive = Primitive(name)
    primitive.def_impl(compute)
    # The result has the shape of the last operand, and the type of the first.
    primitive.def_abstract_eval(lambda *arrays: jax.core.ShapedArray(arrays[-1].shape, arrays[0].dtype))
    return primitive.bind


take = _primitive("take", np.take)
round_to_even = _primitive("round_to_even", np.round)


def _positions(x: Array, first: int = 0) -> np.ndarray:
    return np.arange(first, first + x.size, dtype=np.int32).reshape(x.shape)


def moved(primitive: Any, *operands: Array, **parameters: Any) -> Any:
    firsts = np.cumsum([0, *(x.size for x in operands)])
    positions = primitive.bind(*map(_positions, operands, firsts), **parameters)
    vector = jnp.concatenate([x.ravel() for x in operands])
    return jax.tree.map(lambda wanted: take(vector, wanted), positions)


def updated(primitive: Any, x: Array, indices: Array, update: Array, **parameters: Any) -> Array:
    """`x.at[indices].set(update)`."""
    positions = primitive.bind(_positions(x), indices, _positions(update, x.size), **parameters)
    return take(jnp.concatenate([x.ravel(), update.ravel()]), positions)


def _offset(x: Array, axes: Any, sizes: Any, starts: Array) -> tuple[Array, Array]:
    """How far into `x` slices begin once they are clamped to fit, and whether they fitted before."""
    strides = np.array([np.prod(x.shape[axis + 1 :]) for axis in axes], np.int32)
    last = np.array([x.shape[axis] - sizes[axis] for axis in axes], np.int32)
    starts = starts.astype("int32")
    clamped = jnp.clip(starts, 0, last)
    return (clamped * strides).sum(-1, "int32"), (clamped == starts).all(-1)


def dynamic_slice(primitive: Any, x: Array, *starts: Array, slice_sizes: Any) -> Array:
    offset, _ = _offset(x, range(x.ndim), slice_sizes, jnp.stack(starts))
    return take(x.ravel(), _positions(x)[tuple(map(slice, slice_sizes))] + offset)


def gather(primitive: Any, x: Array, indices: Array, **parameters: Any) -> Array:
    numbers, mode, fill = (parameters[name] for name in ("dimension_numbers", "mode", "fill_value"))
    plain = parameters | {"mode": lax.GatherScatterMode.CLIP, "fill_value": None, "unique_indices": False}
    at_zero = primitive.bind(_positions(x), np.zeros(indices.shape, np.int32), **plain)
    offset, fits = (
        jnp.expand_dims(array, numbers.offset_dims)
        for array in _offset(x, numbers.start_index_map, parameters["slice_sizes"], indices)
    )
    values = take(x.ravel(), at_zero + offset)
    return jnp.where(fits, values, fill) if mode == lax.GatherScatterMode.FILL_OR_DROP else values


def pooling(reduce: Callable[..., Array], padding_value: float, _: Any, x: Array, **parameters: Any) -> Array:
    dilated = max(*parameters["base_dilation"], *parameters["window_dilation"]) > 1
    if dilated or np.min(parameters["padding"]) < 0:
        raise refusal("pooling that is dilated or crops")
    padded = np.pad(_positions(x), parameters["padding"], constant_values=x.size)
    windows = np.lib.stride_tricks.sliding_window_view(padded, parameters["window_dimensions"])
    windows = windows[tuple(slice(None, None, stride) for stride in parameters["window_strides"])]
    vector = jnp.append(x.ravel(), jnp.array(padding_value).astype(x.dtype))
    return reduce(take(vector, windows.reshape(*windows.shape[: x.ndim], -1)), -1)


def rounded(_: Any, x: Array, rounding_method: Any) -> Array:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return round_to_even(x)
    return jnp.where(abs(x) % 1 == 0.5, x + jnp.sign(x) / 2, round_to_even(x))


def atan2(_: Any, y: Array, x: Array) -> Array:
    def is_negative(value: Array) -> Array:
        return (value < 0) | (1 / value < 0)  # -0.0 too

    angle = jnp.arctan(jnp.where(y == 0, 0, y / x))
    return jnp.where(is_negative(x), angle + jnp.where(is_negative(y), -np.pi, np.pi), angle)


def integer_pow(_: Any, x: Array, y: int) -> Array:
    power = functools.reduce(jnp.multiply, [x] * abs(y)) if y else jnp.ones_like(x)
    return 1 / power if y < 0 else power


def _formula(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda primitive, *operands, **parameters: function(*operands)


FORMULAS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("copy", "stop_gradient", "name"), lambda x: x),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda *arrays: arrays),
    "add_any": jnp.add,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "erfc": lambda x: 1 - lax.erf(x),
    "exp2": lambda x: 2**x,
    "expm1": lambda x: jnp.exp(x) - 1,
    "is_finite": lambda x: abs(x) < np.inf,
    "le_to": lax.le,  # the total order differs only at NaN and -0.0
    "log1p": lambda x: jnp.log(1 + x),
    "lt_to": lax.lt,
    "ne": lambda x, y: ~(x == y),
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
}
REWRITES: dict[str, Callable[..., Any]] = {
    **{name: _formula(function) for name, function in FORMULAS.items()},
    **dict.fromkeys(("pad", "rev", "split", "stack", "tile", "unstack"), moved),
    "atan2": atan2,
    "call_hi_primitive": lambda primitive, *arrays, **parameters: primitive.to_lojax(*arrays, **parameters),
    "dynamic_slice": dynamic_slice,
    "gather": gather,
    "integer_pow": integer_pow,
    "reduce_window_max": functools.partial(pooling, jnp.max, -np.inf),
    "reduce_window_sum": functools.partial(pooling, jnp.sum, 0),
    "round": rounded,
    "scatter": updated,
}
