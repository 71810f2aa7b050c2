"""From raw observations to legal actions, for callers who step their own environment."""

import itertools
from typing import Any

import jax
import numpy as np

from policygrad import runtime
from policygrad.envs.seeds import Stream
from policygrad.errors import UsageError
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import FlatPolicy, act_program


class Predictor:
    """Has its own random stream, so predicting never changes what training does."""

    def __init__(self, policy: AbstractPolicy, seed: int, steps: int) -> None:
        self._policy = policy
        self._leaves, structure = FlatPolicy.of(jax.device_put(policy, runtime.cpu()))
        self._programs = [act_program(structure, deterministic) for deterministic in (False, True)]
        self._stream = itertools.count(runtime.key_data(Stream.PREDICT, seed, steps).view(np.uint64).item())
        self._remembers = policy.initial_memory(np.arange(1)) is not None

    def __call__(self, observation: Any, memory: Any, start: Any, deterministic: bool) -> tuple[Any, Any]:
        spaces = self._policy.spaces
        arrays, single = self._as_batch(observation)
        count = len(arrays[0])
        if self._remembers:
            memory = np.asarray(self._policy.initial_memory(np.arange(count)) if memory is None else memory)
            start = np.broadcast_to(np.asarray(False if start is None else start, bool), count)
        else:
            memory = start = None
        key = np.array([next(self._stream)], np.uint64).view(np.uint32)
        action, memory = self._programs[bool(deterministic)](
            self._leaves, key, memory, spaces.encode(arrays), start
        )
        parts = spaces.decode(np.asarray(action), self._policy.squash)
        action = spaces.action.unbatch(parts)[0] if single else spaces.action.join(parts)
        return action, None if memory is None else np.asarray(memory)

    def _as_batch(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        layout = self._policy.spaces.observation
        try:
            arrays = [np.asarray(value) for value in layout.split(observation)]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise UsageError(f"The observation does not fit the space {layout.space}: {error!r}.") from None
        single = arrays[0].shape == layout.parts[0].shape
        leading = () if single else arrays[0].shape[:1]
        for array, part in zip(arrays, layout.parts, strict=True):
            if array.shape != leading + part.shape or array.dtype.kind not in "biuf":
                raise UsageError(
                    f"The {part.name('observation')} has shape {array.shape} and type {array.dtype}. "
                    f"The policy takes numbers of shape {part.shape}, or a batch of them."
                )
            if not (np.isfinite(array).all() if part.is_continuous else part.holds(array)):
                raise UsageError(f"The {part.name('observation')} is not finite, or not in {part.space}.")
        return [array[None] for array in arrays] if single else arrays, single
