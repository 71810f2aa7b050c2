"""The JAX primitives that become ONNX operators.

Each rule is called as `rule(graph, result, *operands, **parameters)`, where `result` has the shape and type
to give. A primitive's axis k is the graph's axis k + 1, because of the batch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from policygrad.errors import UsageError
from policygrad.exporting.graph import Graph, Tensor, size_of

ELEMENTWISE = {
    **{name: name.capitalize() for name in ("add", "sub", "mul", "pow", "max", "min", "neg", "abs")},
    **{name: name.capitalize() for name in ("sign", "floor", "ceil", "sqrt", "exp", "log", "erf")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: name.capitalize() for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "logistic": "Sigmoid",
    "round_to_even": "Round",
}
COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}
# onnxruntime has these for float32 alone.
ONLY_FLOAT32 = {"Erf", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Conv"}


def refusal(what: str) -> UsageError:
    return UsageError(
        f"The policy uses {what}, which policygrad cannot write as ONNX. "
        "Compute the same with other functions of jax.numpy."
    )


def _working_type(operator: str, dtype: np.dtype) -> np.dtype:
    """Runtimes do arithmetic on few types, so the others are widened for it."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype("float64" if dtype.itemsize == 8 and operator not in ONLY_FLOAT32 else "float32")
    return np.dtype("int32" if np.can_cast(dtype, "int32") else "int64")


def _aligned(graph: Graph, result: Any, x: Any) -> Any:
    """A row's scalar needs axes of its own, or the batch would broadcast along the result's last."""
    return graph.reshape(x, (1,) * result.ndim) if isinstance(x, Tensor) and not x.shape else x


def _finish(graph: Graph, result: Any, name: str, dtype: Any) -> Tensor:
    return graph.cast(Tensor(name, result.shape, np.dtype(dtype)), result.dtype)


def elementwise(operator: str, graph: Graph, result: Any, *operands: Any, **_: Any) -> Tensor:
    compares = operator in COMPARISONS.values()
    dtype = _working_type(operator, operands[0].dtype if compares else result.dtype)
    operands = tuple(graph.cast(_aligned(graph, result, x), dtype) for x in operands)
    name = graph.node(operator, *operands, **({"fmod": 1} if operator == "Mod" else {}))
    return _finish(graph, result, name, bool if compares else dtype)


def divide(graph: Graph, result: Any, x: Any, y: Any) -> Tensor:
    """An integer over 0 is -1 in JAX, and would stop a runtime even where the result goes unused."""
    if jnp.issubdtype(result.dtype, jnp.floating):
        return elementwise("Div", graph, result, x, y)
    dtype = _working_type("Div", result.dtype)
    x, y = (graph.cast(_aligned(graph, result, operand), dtype) for operand in (x, y))
    by_zero = graph.node("Equal", y, dtype.type(0))
    quotient = graph.node("Div", x, graph.node("Where", by_zero, dtype.type(1), y))
    return _finish(graph, result, graph.node("Where", by_zero, dtype.type(-1), quotient), dtype)


def convert(graph: Graph, result: Any, x: Tensor, **_: Any) -> Tensor:
    """A float beyond an integer type's range stops at its end in JAX, and would wrap around in a runtime."""
    if not (jnp.issubdtype(x.dtype, jnp.floating) and jnp.issubdtype(result.dtype, jnp.integer)):
        return graph.cast(x, result.dtype)
    ends = np.iinfo(result.dtype)
    raised = graph.node("Max", graph.cast(x, "float64"), np.float64(ends.min))
    return _finish(graph, result, graph.node("Min", raised, np.nextafter(ends.max + 1.0, 0)), "float64")


def logic(operator: str, graph: Graph, result: Any, *operands: Any) -> Tensor:
    if result.dtype != bool:
        raise refusal(f"a bitwise '{operator.lower()}' of integers")
    return _finish(graph, result, graph.node(operator, *(_aligned(graph, result, x) for x in operands)), bool)


def select_n(graph: Graph, result: Any, which: Any, *cases: Any) -> Tensor:
    dtype, which = _working_type("Where", result.dtype), _aligned(graph, result, which)
    chosen, *others = (graph.cast(case, dtype) for case in cases)
    for index, case in enumerate(others, 1):
        hit = (
            which if which.dtype == bool else graph.node("Equal", graph.cast(which, "int64"), np.int64(index))
        )
        chosen = graph.node("Where", hit, case, chosen)
    return _finish(graph, result, chosen, dtype) if others else cases[0]


def reduction(operator: str, graph: Graph, result: Any, x: Tensor, axes: Sequence[int], **_: Any) -> Tensor:
    if not axes:  # ONNX would take that for all of them
        return x
    dtype = _working_type(operator, x.dtype)
    name = graph.node(operator, graph.cast(x, dtype), [axis + 1 for axis in axes], keepdims=0)
    return _finish(graph, result, name, dtype)


def arg_best(operator: str, graph: Graph, result: Any, x: Tensor, axes: Sequence[int], **_: Any) -> Tensor:
    x = graph.cast(x, _working_type(operator, x.dtype))
    return _finish(graph, result, graph.node(operator, x, axis=axes[0] + 1, keepdims=0), "int64")


def cumsum(graph: Graph, result: Any, x: Tensor, axis: int, reverse: bool) -> Tensor:
    dtype = _working_type("CumSum", x.dtype)
    name = graph.node("CumSum", graph.cast(x, dtype), np.int64(axis + 1), reverse=int(reverse))
    return _finish(graph, result, name, dtype)


def reshape(graph: Graph, result: Any, x: Tensor, **parameters: Any) -> Tensor:
    if (order := parameters.get("dimensions")) is not None:
        x = graph.transpose(x, order)
    return graph.reshape(x, result.shape)


def broadcast_in_dim(
    graph: Graph, result: Any, x: Tensor, broadcast_dimensions: Sequence[int], **_: Any
) -> Tensor:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = graph.transpose(x, np.argsort(broadcast_dimensions).tolist())
    x = graph.reshape(x, [sizes.get(axis, 1) for axis in range(result.ndim)])
    if x.shape == result.shape:
        return x
    return _finish(graph, result, graph.node("Expand", x, [1, *result.shape]), x.dtype)


def slice_(
    graph: Graph, result: Any, x: Tensor, start_indices: Any, limit_indices: Any, strides: Any, **_: Any
) -> Tensor:
    if x.shape == result.shape:
        return x
    axes, steps = list(range(1, result.ndim + 1)), list(strides or [1] * result.ndim)
    name = graph.node("Slice", x, list(start_indices), list(limit_indices), axes, steps)
    return _finish(graph, result, name, x.dtype)


def concatenate(graph: Graph, result: Any, *operands: Any, dimension: int) -> Tensor:
    arrays = [graph.repeated(x) for x in operands if size_of(x)]
    if len(arrays) == 1:
        return arrays[0]
    return _finish(graph, result, graph.node("Concat", *arrays, axis=dimension + 1), result.dtype)


def take(graph: Graph, result: Any, vector: Any, positions: Any) -> Tensor:
    if not (isinstance(vector, Tensor) and isinstance(positions, Tensor)):
        name = graph.node("Gather", vector, positions, axis=int(isinstance(vector, Tensor)))
        return _finish(graph, result, name, vector.dtype)
    positions = graph.reshape(positions, [result.size])
    taken = Tensor(graph.node("GatherElements", vector, positions, axis=1), positions.shape, vector.dtype)
    return graph.reshape(taken, result.shape)


def dot_general(graph: Graph, result: Any, left: Any, right: Any, dimension_numbers: Any, **_: Any) -> Tensor:
    """Each side is laid out as a stack of matrices."""
    dtype = _working_type("MatMul", result.dtype)
    sides: list[Any] = []
    for x, summed, stacked in zip((left, right), *dimension_numbers, strict=True):
        free = [axis for axis in range(len(x.shape)) if axis not in (*summed, *stacked)]
        rows, columns = (summed, free) if sides else (free, summed)
        shape = [math.prod(x.shape[axis] for axis in axes) for axes in (*zip(stacked), rows, columns)]
        sides.append(graph.reshape(graph.transpose(graph.cast(x, dtype), (*stacked, *rows, *columns)), shape))
    product = Tensor(graph.node("MatMul", *sides), (*sides[0].shape[:-1], sides[1].shape[-1]), dtype)
    return graph.cast(graph.reshape(product, result.shape), result.dtype)


def convolution(graph: Graph, result: Any, images: Any, kernel: Any, **parameters: Any) -> Tensor:
    image_order, kernel_order, result_order = parameters["dimension_numbers"]
    pads = np.transpose(parameters["padding"]).ravel().tolist()
    unusual = max(parameters["batch_group_count"], *parameters["lhs_dilation"]) > 1 or min(pads) < 0
    if unusual or isinstance(kernel, Tensor):
        raise refusal("a convolution that is transposed, crops, or has a kernel made of the observation")
    images = graph.transpose(graph.cast(images, "float32"), image_order)
    name = graph.node(
        "Conv",
        graph.node("Reshape", images, [-1, *images.shape[1:]]),
        graph.transpose(graph.cast(kernel, "float32"), kernel_order),
        pads=pads,
        strides=parameters["window_strides"],
        dilations=parameters["rhs_dilation"],
        group=parameters["feature_group_count"],
    )
    shape = tuple(result.shape[axis] for axis in result_order)
    features = Tensor(graph.node("Reshape", name, [-1, *shape]), shape, images.dtype)
    return graph.cast(graph.transpose(features, np.argsort(result_order).tolist()), result.dtype)


def _each(rule: Callable[..., Tensor], operators: dict[str, str]) -> dict[str, Callable[..., Tensor]]:
    return {primitive: functools.partial(rule, operator) for primitive, operator in operators.items()}


OPERATORS: dict[str, Callable[..., Tensor]] = {
    **_each(elementwise, ELEMENTWISE | COMPARISONS | {"rem": "Mod"}),
    **_each(logic, LOGIC),
    **_each(reduction, {f"reduce_{ours}": f"Reduce{theirs}" for ours, theirs in REDUCTIONS.items()}),
    **_each(arg_best, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    "broadcast_in_dim": broadcast_in_dim,
    "concatenate": concatenate,
    "conv_general_dilated": convolution,
    "convert_element_type": convert,
    "cumsum": cumsum,
    "div": divide,
    "dot_general": dot_general,
    "reshape": reshape,
    "select_n": select_n,
    "slice": slice_,
    "squeeze": lambda graph, result, x, **_: graph.reshape(x, result.shape),
    "take": take,
    "transpose": lambda graph, result, x, permutation: graph.transpose(x, permutation),
}
