"""Writes a policy's ONNX file."""

import os

from policygrad.agent import Agent, load
from policygrad.errors import require
from policygrad.io.atomic import replacing
from policygrad.io.outputs import explaining_failure, output_path


def export(
    agent: Agent | str | os.PathLike[str], path: str | os.PathLike[str], *, overwrite: bool = False
) -> str:
    """Write the deterministic policy of an agent, checkpoint or run folder as one ONNX file.

    The file takes a batch of raw observations and gives legal actions. Returns a table of its inputs and
    outputs.
    """
    path = output_path(path, [".onnx"], overwrite)
    onnx = require("onnx", "onnx")
    from policygrad.exporting.model import as_model

    model = as_model((agent if isinstance(agent, Agent) else load(agent)).policy)
    with explaining_failure(path), replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())
    lines = []
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = ", ".join(str(axis.dim_param or axis.dim_value) for axis in tensor.shape.dim)
            lines.append(f"{role:6}  {value.name}  {dtype}[{shape}]")
    return "\n".join(lines)
