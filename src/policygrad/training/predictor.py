"""From raw observations to legal actions, for callers who step their own environment."""

import itertools
from typing import Any

import jax
import numpy as np

from policygrad import runtime
from policygrad.envs.layout import MASK_KEY
from policygrad.envs.masks import flags
from policygrad.envs.seeds import Stream
from policygrad.errors import UsageError
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import FlatPolicy, act_program


class Predictor:
    """Has its own random stream, so predicting never changes what training does."""

    def __init__(self, policy: AbstractPolicy, seed: int, steps: int) -> None:
        self._policy, self._spaces = policy, policy.spaces
        self._leaves, structure = FlatPolicy.of(jax.device_put(policy, runtime.cpu()))
        self._programs = [act_program(structure, deterministic) for deterministic in (False, True)]
        self._stream = itertools.count(runtime.key_data(Stream.PREDICT, seed, steps).view(np.uint64).item())
        self._memory = jax.eval_shape(policy.initial_memory, np.arange(1))

    def __call__(
        self, observation: Any, memory: Any, start: Any, deterministic: bool, mask: Any
    ) -> tuple[Any, Any]:
        spaces = self._spaces
        if spaces.adds_mask or mask is not None:
            observation = self._with_mask(observation, mask)
        arrays, single = self._as_batch(observation)
        memory, start = self._recall(memory, start, len(arrays[0]))
        key = np.array([next(self._stream)], np.uint64).view(np.uint32)
        action, memory = self._programs[bool(deterministic)](
            self._leaves, key, memory, spaces.encode(arrays), start
        )
        parts = spaces.decode(np.asarray(action), self._policy.squash)
        action = spaces.action.unbatch(parts)[0] if single else spaces.action.join(parts)
        return action, None if memory is None else np.asarray(memory)

    def _recall(self, memory: Any, start: Any, count: int) -> tuple[Any, Any]:
        if self._memory is None:
            return None, None
        shape = count, self._memory.shape[1]
        if memory is None:
            return np.zeros(shape, self._memory.dtype), np.ones(count, bool)
        if np.shape(memory) != shape or np.size(start) not in (1, count):
            raise UsageError(
                f"For {count} observations, the state has shape {shape} and episode_start one flag each. "
                f"These have the shapes {np.shape(memory)} and {np.shape(start)}."
            )
        return np.asarray(memory, self._memory.dtype), np.full(count, np.ravel(start), bool)

    def _with_mask(self, observation: Any, mask: Any) -> Any:
        spaces = self._spaces
        if not spaces.has_mask:
            raise UsageError("This policy was made without action masks, so it takes none.")
        if mask is None:
            if isinstance(observation, dict) and MASK_KEY in observation:
                return observation
            raise UsageError(
                "This policy learned with action masks, and may choose an illegal action without one. Pass "
                'action_masks=info["action_mask"] or action_masks=env.action_masks().'
            )
        return spaces.attach_mask(observation, mask)

    def _as_batch(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        layout = self._spaces.observation
        parts, n_own = layout.parts, len(self._spaces.own_layout.parts)
        try:
            values = layout.split(observation)
            arrays = [np.asarray(value) for value in values[:n_own]]
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"The observation does not fit the space {layout.space}: {error!r}.") from None
        single = arrays[0].shape == parts[0].shape
        for mask in values[n_own:]:
            if not (single or (np.iterable(mask) and all(map(np.iterable, mask)))):
                raise UsageError(f"A batch of observations needs a mask for each, and not {mask!r}.")
            arrays.append(
                flags(mask, self._spaces) if single else np.array([flags(row, self._spaces) for row in mask])
            )
        leading = () if single else arrays[0].shape[:1]
        for array, part in zip(arrays, parts, strict=True):
            if array.shape != leading + part.shape or array.dtype.kind not in "biuf":
                raise UsageError(
                    f"The {part.name('observation')} has shape {array.shape} and type {array.dtype}. "
                    f"The policy takes numbers of shape {part.shape}, or a batch of them."
                )
            if not (np.isfinite(array).all() if part.is_continuous else part.holds(array)):
                raise UsageError(f"The {part.name('observation')} is not finite, or not in {part.space}.")
        return [array[None] for array in arrays] if single else arrays, single
