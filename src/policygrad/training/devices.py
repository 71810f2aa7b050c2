"""Decides whether a GPU pays. A small network is quicker on the CPU than a kernel is to launch."""

from typing import Any

import jax

from policygrad import runtime
from policygrad.algorithms.common.base import Algorithm, Plan
from policygrad.algorithms.common.on_policy import BATCH_SIZE
from policygrad.envs.source import Compiled, Source
from policygrad.errors import UsageError

MANY_COMPILED_ENVS = 128
LARGE_PRODUCT = 2**24  # multiplications in a minibatch's widest layer


def learning_device(choice: str | None, algorithm: Algorithm, source: Source, plan: Plan) -> Any:
    if choice is not None:
        try:
            return jax.devices(choice)[0]
        except RuntimeError:
            raise UsageError(f"JAX has no {choice!r} device here. It has {jax.devices()}.") from None
    product = (getattr(algorithm, "batch_size", None) or BATCH_SIZE) * max(algorithm.hidden, default=0) ** 2
    many_envs = isinstance(source, Compiled) and plan.n_envs >= MANY_COMPILED_ENVS
    return (
        jax.devices()[0]
        if many_envs or source.spaces.has_images or product >= LARGE_PRODUCT
        else runtime.cpu()
    )


def acting_device(source: Source, learning: Any) -> Any:
    return learning if isinstance(source, Compiled) or source.spaces.has_images else runtime.cpu()
