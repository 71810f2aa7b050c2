"""An ONNX graph under construction, in which every computed array has a leading batch axis."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from policygrad.errors import UsageError

OPSET, IR_VERSION = 18, 8
BATCH_AXIS = "batch"
MAX_BYTES = 2_000_000_000  # Protocol Buffers stop at 2 GiB


class Tensor(NamedTuple):
    """An array that depends on the inputs. Anything else is a constant, which all rows share."""

    name: str
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype


class Graph:
    def __init__(self) -> None:
        self._inputs: list[Tensor] = []
        self._nodes: list[NodeProto] = []
        self._constants: dict[tuple[Any, ...], TensorProto] = {}

    def input(self, name: str, shape: Sequence[int], dtype: Any) -> Tensor:
        self._inputs.append(Tensor(name, tuple(shape), np.dtype(dtype)))
        return self._inputs[-1]

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """The name of a new node's result. An operand is a name, a tensor or a constant."""
        names = [self._name(operand) for operand in operands]
        result = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _name(self, operand: Any) -> str:
        if isinstance(operand, str | Tensor):
            return operand if isinstance(operand, str) else operand.name
        array = np.asarray(operand, np.int64 if isinstance(operand, list) else None)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"constant_{len(self._constants)}")
        return self._constants[key].name

    def cast(self, x: Any, dtype: Any) -> Any:
        if not isinstance(x, Tensor):
            return np.asarray(x).astype(dtype)
        if x.dtype == dtype:
            return x
        return Tensor(self.node("Cast", x, to=_onnx_type(dtype)), x.shape, np.dtype(dtype))

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        if not isinstance(x, Tensor):
            return np.reshape(x, shape)
        if x.shape == tuple(shape):
            return x
        return Tensor(self.node("Reshape", x, [0, *shape]), tuple(shape), x.dtype)

    def transpose(self, x: Any, order: Sequence[int]) -> Any:
        if not isinstance(x, Tensor):
            return np.transpose(x, order)
        shape = tuple(x.shape[axis] for axis in order)
        if (long_axes := [axis for axis in order if x.shape[axis] > 1]) == sorted(long_axes):
            return self.reshape(x, shape)
        return Tensor(self.node("Transpose", x, perm=[0, *(axis + 1 for axis in order)]), shape, x.dtype)

    def repeated(self, x: Any) -> Tensor:
        """`x` with a batch axis, even if it is a constant."""
        if isinstance(x, Tensor):
            return x
        x = np.asarray(x)
        shape = self.node("Concat", self.node("Shape", self._inputs[0], end=1), list(x.shape), axis=0)
        return Tensor(self.node("Expand", x, shape), x.shape, x.dtype)

    def model(self, outputs: Mapping[str, Any]) -> ModelProto:
        results = []
        for name, value in outputs.items():
            results.append(self.repeated(value))
            self._nodes.append(helper.make_node("Identity", [results[-1].name], [name]))
            results[-1] = results[-1]._replace(name=name)
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants.values() if constant.name in needed]
        if (size := sum(len(constant.raw_data) for constant in constants)) > MAX_BYTES:
            raise UsageError(f"The policy takes {size:,} bytes; one ONNX file holds {MAX_BYTES:,}.")
        inputs, described = [_describe(x) for x in self._inputs], [_describe(x) for x in results]
        return helper.make_model(
            helper.make_graph(nodes[::-1], "policy", inputs, described, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="policygrad",
        )


def size_of(x: Any) -> int:
    return math.prod(x.shape)


def _onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe(x: Tensor) -> ValueInfoProto:
    return helper.make_tensor_value_info(x.name, _onnx_type(x.dtype), [BATCH_AXIS, *map(int, x.shape)])
