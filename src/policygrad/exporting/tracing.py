"""Translates a JAX function of one row into nodes that compute it for a batch.

Tracing one row means that rows cannot affect each other, and that the function may treat every size as known.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from policygrad.errors import UsageError
from policygrad.exporting.graph import Graph, Tensor
from policygrad.exporting.operators import OPERATORS, refusal
from policygrad.exporting.rewrites import REWRITES

CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}


def translate(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, where each leaf of the arguments and the result is a tensor or a constant."""
    leaves, structure = jax.tree.flatten(arguments, is_leaf=lambda x: isinstance(x, Tensor))
    examples = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves])
    with jax.disable_jit():  # which unrolls loops of a fixed length
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(shapes), _run(graph, program, leaves))


def _run(graph: Graph, program: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(variable: Any) -> Any:
        is_literal = isinstance(variable, Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, [read(variable) for variable in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(graph: Graph, equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive, parameters, name = equation.primitive, equation.params, equation.primitive.name
    wanted = [variable.aval for variable in equation.outvars]
    if name in CALLS:
        return _run(graph, parameters.get("jaxpr") or parameters["call_jaxpr"], operands)
    if name == "cond" and not isinstance(operands[0], Tensor):  # under the policy's vmap, others are selects
        return _run(graph, parameters["branches"][int(operands[0])], operands[1:])
    if not any(result.size for result in wanted):
        return [np.zeros(result.shape, result.dtype) for result in wanted]
    if not any(isinstance(x, Tensor) for x in operands):
        results = primitive.bind(*operands, **parameters)
    elif any(jax.dtypes.issubdtype(result.dtype, np.complexfloating) for result in wanted):
        raise refusal("complex numbers")
    elif name in OPERATORS:
        return [OPERATORS[name](graph, wanted[0], *operands, **parameters)]
    elif name == "scatter" and isinstance(operands[1], Tensor):
        raise refusal("`.at[index].set` with an index made of the observation")
    elif name in REWRITES:
        results = translate(
            graph, lambda *arrays: REWRITES[name](primitive, *arrays, **parameters), *operands
        )
    elif name == "pure_callback":
        raise UsageError(
            "The policy runs plain Python, which ONNX cannot hold. Write the controller with jax.numpy in "
            "place of numpy, and jnp.where in place of `if`."
        )
    else:
        raise refusal(f"the JAX primitive '{name}'")
    return results if primitive.multiple_results else [results]
