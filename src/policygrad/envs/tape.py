"""The arrays into which environments write a rollout, laid out so that processes can share them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from policygrad.envs.layout import MASK_KEY
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError

CACHE_LINE = 64


class Shape(NamedTuple):
    """What a rollout holds."""

    n_steps: int
    n_envs: int
    costs: bool
    autoreset: bool  # without it, a column has one episode after a reset, and then stays idle
    lags: tuple[float, ...] = ()  # the share of a fixed-length episode for which each column rests, once


class Tape:
    """A rollout in the environment's own units, shaped [time, env].

    Step `t` reads `action` and writes row `t + 1` of `observation`. Where it ends an episode, the last
    observation goes to row `t` of `final`.
    """

    def __init__(self, spaces: Spaces, shape: Shape, allocate: Callable[[int], Any] = bytearray) -> None:
        n_steps, n_envs, costs, self.autoreset, self.lags = shape
        self.spaces, self.n_steps, self.n_envs = spaces, n_steps, n_envs
        rows = (n_steps, n_envs)
        observed = spaces.observation.parts
        fields = [
            *(((n_steps + 1, n_envs, *part.shape), _storage(part)) for part in observed),
            *(((*rows, *part.shape), _storage(part)) for part in observed),
            *(((n_envs, *part.shape), part.space.dtype) for part in spaces.action.parts),
            (rows, np.float64),
            (rows, np.float64),
            ((3, *rows), np.bool_),
        ]
        sizes = [math.prod(axes) * np.dtype(dtype).itemsize for axes, dtype in fields]
        offsets = np.cumsum([0] + [size + -size % CACHE_LINE for size in sizes])
        memory = allocate(int(offsets[-1]))
        arrays = [np.ndarray(*field, memory, offset) for field, offset in zip(fields, offsets, strict=False)]
        n = len(observed)
        self.observation, self.final, self.action = arrays[:n], arrays[n : 2 * n], arrays[2 * n : -3]
        self.flat_action = [array.reshape(n_envs, -1) for array in self.action]
        self.reward, self._costs, self.flags = arrays[-3:]
        self.cost = self._costs if costs else None
        self.terminated, self.truncated, self.valid = self.flags

    def clear(self) -> None:
        for array in (*self.observation, self.reward, self._costs):
            array[...] = 0

    def cut(self, t: int, column: int, under_way: bool) -> None:
        """Truncate an episode at its last good observation, after its environment failed in step `t`.

        `under_way` is whether the episode had a step before `t`. If that was in the previous rollout, which
        has bootstrapped from it already, the end is marked on the failed row for the sake of the logs.
        """
        if self.valid[t, column]:  # the step is whole: it was the reset after it, or a neighbour, that failed
            if self.terminated[t, column] or self.truncated[t, column]:
                return
            t += 1
        else:
            self.flags[:, t, column] = self.reward[t, column] = self._costs[t, column] = False
            if not under_way:
                return
        row = max(t - 1, 0)
        self.truncated[row, column] = True
        for final, observation in zip(self.final, self.observation, strict=True):
            final[row, column] = observation[t, column]

    def require_shapes(self, observation: Any, batch_shape: tuple[int, ...] = ()) -> None:
        """Refuse an observation that writing would broadcast in silence."""
        layout = self.spaces.observation
        for part, value in zip(layout.parts, layout.split(observation), strict=True):
            if np.shape(value) != (*batch_shape, *part.shape):
                raise UsageError(
                    f"The environment's {part.name('observation')} has shape {np.shape(value)}, "
                    f"but its space says {(*batch_shape, *part.shape)}."
                )


def _storage(part: Any) -> Any:
    """Wide, since many environments return finer numbers than their space declares."""
    return np.uint8 if part.is_image else np.float64 if part.is_continuous else np.int64


def one_number(value: Any, field: str) -> float:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
        raise UsageError(f"The environment's {field} must be one number, but it is {value!r}.")
    return float(np.asarray(value).item())


def refuse_unexpected_mask(spaces: Spaces) -> None:
    """Called where a step's info has a mask."""
    if spaces.choices and not spaces.has_mask:
        raise UsageError(
            f'The environment\'s step gives info["{MASK_KEY}"], which this policy would ignore. Give it at '
            "reset too, and start a new agent; init= keeps the policy. Or else drop it from the info."
        )


def cost_of(info: Any) -> Any:
    if "cost" not in info:
        raise UsageError('This algorithm needs a cost, but the environment\'s step gives no info["cost"].')
    return info["cost"]


def require_dict(info: Any) -> dict[str, Any]:
    if not isinstance(info, dict):
        raise UsageError("The vector environment's info must be a dict. Remove DictInfoToList.")
    return info
