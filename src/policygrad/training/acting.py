"""A policy in the form that is quickest to call."""

import functools
import math
import mmap
from typing import Any, NamedTuple

import jax
import numpy as np

from policygrad import runtime
from policygrad.batch import Observation
from policygrad.models.policy import AbstractPolicy

PROGRAMS_KEPT = 16  # of each kind; this bounds the memory of a process that makes many agents


class FlatPolicy(NamedTuple):
    """Walking a tree of modules takes longer than a small network runs, so loops pass a list."""

    leaves: list[Any]
    structure: Any

    @classmethod
    def of(cls, policy: AbstractPolicy) -> "FlatPolicy":
        return cls(*jax.tree.flatten(policy))

    def whole(self) -> AbstractPolicy:
        return self.structure.unflatten(self.leaves)


@functools.lru_cache(PROGRAMS_KEPT)
def act_program(structure: Any, deterministic: bool) -> Any:
    """`(leaves, key_bits, memory, observation, start) -> action, memory`, compiled."""

    def act(
        leaves: list[Any], bits: Any, memory: Any, observation: Observation, start: Any
    ) -> tuple[Any, Any]:
        return structure.unflatten(leaves).act(
            memory, observation, start, runtime.as_key(bits), deterministic
        )

    return act if structure.unflatten([None] * structure.num_leaves).runs_python else runtime.jit(act)


class Window:
    """A NumPy array to write, and an `argument` through which compiled calls read it without a copy.

    Sound only while each call's result is awaited before the next write.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, device: Any) -> None:
        page_aligned = mmap.mmap(-1, max(math.prod(shape) * np.dtype(dtype).itemsize, 1))
        self.array: np.ndarray = np.ndarray(shape, dtype, page_aligned)
        view = jax.device_put(self.array, device, may_alias=True)
        self.argument = view if view.unsafe_buffer_pointer() == self.array.ctypes.data else self.array
