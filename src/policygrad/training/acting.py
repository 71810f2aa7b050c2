"""A policy in the form that is quickest to call."""

import functools
from typing import Any, NamedTuple

import jax

from policygrad import runtime
from policygrad.batch import Observation
from policygrad.models.policy import AbstractPolicy

PROGRAMS_KEPT = 16  # of each kind; this bounds the memory of a process that makes many agents


class FlatPolicy(NamedTuple):
    """Walking a tree of modules takes longer than a small network runs, so loops pass its arrays as a list."""

    leaves: list[Any]
    structure: Any

    @classmethod
    def of(cls, policy: AbstractPolicy) -> "FlatPolicy":
        return cls(*jax.tree.flatten(policy))

    def whole(self) -> AbstractPolicy:
        return self.structure.unflatten(self.leaves)


@functools.lru_cache(PROGRAMS_KEPT)
def act_program(structure: Any, deterministic: bool) -> Any:
    """`(leaves, stream, memory, observation, start) -> action, stream, memory`, compiled."""

    def act(leaves: list[Any], stream: Any, memory: Any, observation: Observation, start: Any) -> tuple[Any, ...]:
        stream, key = runtime.advance(stream)
        action, memory = structure.unflatten(leaves).act(memory, observation, start, key, deterministic)
        return action, stream, memory

    return runtime.jit(act)
