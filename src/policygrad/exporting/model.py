"""A policy as an ONNX model, from raw observations to legal actions."""

import json
from typing import Any

import jax
import numpy as np
import onnx

from policygrad import runtime
from policygrad.envs.layout import MASK_KEY, Layout
from policygrad.errors import UsageError
from policygrad.exporting.graph import Graph
from policygrad.exporting.tracing import translate
from policygrad.models.policy import AbstractPolicy


def as_model(policy: AbstractPolicy) -> onnx.ModelProto:
    graph, spaces = Graph(), policy.spaces
    parts = zip(_names(spaces.observation, "observation"), spaces.observation.parts, strict=True)
    raw = [graph.input(name, part.shape, part.space.dtype) for name, part in parts]
    state = start = None
    if (memory := policy.initial_memory(np.arange(1))) is not None:
        state = graph.input("state", memory.shape[1:], memory.dtype)
        start = graph.input("episode_start", (), bool)

    def act(policy: AbstractPolicy, observation: Any, state: Any, start: Any) -> Any:
        return policy.act(_one_row(state), observation, _one_row(start), key, deterministic=True)

    # As in `predict`, the environment's units and a controller's arithmetic keep 64 bits.
    key = runtime.as_key(runtime.key_data(0))
    with jax.enable_x64():
        observation = translate(graph, lambda raw: spaces.encode(_one_row(raw)), raw)
    with jax.enable_x64(policy.runs_python):
        vector, state = translate(graph, act, policy, observation, state, start)
    with jax.enable_x64():
        action = translate(graph, lambda vector: spaces.decode(vector, policy.squash), vector)

    outputs = dict(zip(_names(spaces.action, "action"), action, strict=True))
    if state is not None:
        outputs["next_state"] = state
    model = graph.model({name: graph.reshape(row, row.shape[1:]) for name, row in outputs.items()})
    described = spaces.to_dict()
    onnx.helper.set_model_props(
        model, {f"{role}_space": json.dumps(described[role]) for role in ("observation", "action")}
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def _one_row(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array[None], arrays)


def _names(layout: Layout, root: str) -> list[str]:
    """`root`, and the keys that lead to each part. A mask, and all that it was added to, stand at the top."""
    paths = [part.path for part in layout.parts]
    beside_mask = {path[:1] for path in paths} == {(MASK_KEY,), (root,)}
    on_top = [root == "observation" and (beside_mask or path[:1] == (MASK_KEY,)) for path in paths]
    names = [
        ".".join(map(str, path if top else (root, *path))) for path, top in zip(paths, on_top, strict=True)
    ]
    if len(set(names)) < len(names):
        raise UsageError(f"Two parts of {layout.space} would have one name in ONNX. Use keys without dots.")
    return names
