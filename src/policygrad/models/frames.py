"""Frame stacking. The earlier frames are the end of a policy's memory, and travel with it."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete
from gymnasium.vector.utils import batch_space
from jax import Array

from policygrad.batch import Batch, Observation
from policygrad.envs.layout import MASK_KEY, Part
from policygrad.envs.spaces import Spaces


class Frames:
    """The last `count` observations, oldest first. An episode's first one stands for those before it."""

    def __init__(self, spaces: Spaces, count: int) -> None:
        self.count, self._parts = count, spaces.observation.parts
        self.size = (count - 1) * sum(part.size for part in self._parts if not part.is_mask)
        self.dtype = "uint8" if all(part.is_image or part.is_mask for part in self._parts) else "float32"
        stacks = [(MASK_KEY if p.is_mask else str(i), self._space(p)) for i, p in enumerate(self._parts)]
        self.spaces = Spaces(Dict(stacks), spaces.action.space) if count > 1 else spaces  # as networks see it

    def _space(self, part: Part) -> Any:
        if part.is_mask:
            return part.space
        if part.is_image:
            return batch_space(part.space, self.count)
        if part.is_continuous:
            return Box(-np.inf, np.inf, (self.count * part.size,))
        return MultiDiscrete(np.tile(part.choices, self.count))

    def push(self, earlier: Array, observation: Observation, start: Array) -> tuple[Observation, Array]:
        """The stacks that end in `observation`, and the earlier frames of the next step."""
        stacks, kept, first = [], [], 0
        for part, seen, array in zip(self._parts, self.spaces.observation.parts, observation, strict=True):
            if not part.is_mask:
                frame, width = array.reshape(*start.shape, part.size), (self.count - 1) * part.size
                past = earlier[..., first : first + width].astype(frame.dtype)
                repeated = jnp.concatenate([frame] * (self.count - 1), -1)
                array = jnp.concatenate([jnp.where(start[..., None], repeated, past), frame], -1)
                kept.append(array[..., part.size :].astype(self.dtype))
                first += width
            stacks.append(array.reshape(*start.shape, *seen.shape))
        return tuple(stacks), jnp.concatenate(kept, -1)

    def split(self, memory: Array) -> tuple[Array | None, Array]:
        """The rest of a memory, and its frames."""
        return memory[..., : -self.size] if memory.shape[-1] > self.size else None, memory[..., -self.size :]

    def stack_batch(self, batch: Batch) -> Batch:
        if not self.size:
            return batch
        assert batch.memory is not None
        memory, earlier = self.split(batch.memory)
        now, earlier = self.push(earlier, batch.observation, batch.episode_start)
        following, _ = self.push(earlier, batch.next_observation, jnp.zeros_like(batch.episode_start))
        return batch._replace(observation=now, next_observation=following, memory=memory)

    def stack_log(self, observation: tuple[np.ndarray, ...], start: np.ndarray) -> tuple[np.ndarray, ...]:
        """The stacks of steps that stand one after another, shaped [step, ...]."""
        steps = np.arange(len(start))
        rows = np.maximum(
            steps[:, None] + np.arange(1 - self.count, 1), np.maximum.accumulate(steps * start)[:, None]
        )
        pairs = zip(self.spaces.observation.parts, observation, strict=True)
        return tuple(array if seen.is_mask else array[rows].reshape(-1, *seen.shape) for seen, array in pairs)


frames_of = functools.lru_cache(64)(Frames)
