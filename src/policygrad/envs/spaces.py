"""The translation between an environment's units and a policy's.

A policy sees each part of an observation as float32, as uint8 for an image, or as indices from 0. It gives
an action as one float32 vector: the continuous elements, with their bounds at -1 and 1, and then one index
for each discrete element. The functions here use only what NumPy and JAX arrays share.
"""

import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, MultiBinary

from policygrad.envs.layout import MASK_KEY, Layout, Part, describe, rebuild
from policygrad.errors import UsageError

# Above this, float32 keeps fewer than four decimals.
LARGE_OBSERVATION = 2.0**10
# A bound this far out stands for "none", as the largest float32 does.
NO_BOUND = 1e15
MAX_FEATURES = 100_000


class BoxUnits:
    """A continuous action is `shift + scale * a`, kept within `low` and `high`."""

    def __init__(self, part: Part) -> None:
        low, high = (bound.astype(np.float64).reshape(1, -1) for bound in (part.space.low, part.space.high))
        has_low, has_high = low > -NO_BOUND, high < NO_BOUND
        self.bounded = has_low & has_high
        # With one bound, exploration starts one unit inside it.
        near_low = np.where(has_low, low, np.where(has_high, high - 2, -1))
        near_high = np.where(has_high, high, near_low + 2)
        shift, scale = (near_low + near_high) / 2, (near_high - near_low) / 2
        dtype = np.result_type(part.space.dtype, np.float32)
        self.shift, self.scale, self.low, self.high = (
            array.astype(dtype) for array in (shift, scale, low, high)
        )
        self._rescales = bool(shift.any() or (scale != 1).any())
        self._whole_numbers = part.space.dtype.kind != "f"

    def apply(self, action: Any, squash: bool, xp: Any) -> Any:
        if squash:
            action = xp.where(self.bounded, xp.tanh(action), action)
        if self._rescales:
            action = action * self.scale + self.shift
        action = xp.minimum(xp.maximum(action, self.low), self.high)
        return xp.round(action) if self._whole_numbers else action

    def undo(self, action: Any) -> Any:
        return (action - self.shift) / np.where(self.scale == 0, 1, self.scale)


class ChoiceUnits:
    """A discrete action is an index plus the space's `start`."""

    def __init__(self, part: Part) -> None:
        self.start = np.reshape(part.start, (1, -1)) if np.any(part.start) else None

    def apply(self, action: Any, squash: bool, xp: Any) -> Any:
        return action if self.start is None else action.astype(np.int32) + self.start

    def undo(self, action: Any) -> Any:
        return action if self.start is None else action - self.start


class Spaces:
    """An environment's observation and action spaces. Hashable, so compiled functions can be keyed on it.

    With `adds_mask`, the environment gives an action mask beside its observation, and `self.observation` is a
    Dict of both, whose last part is the mask.
    """

    def __init__(
        self, observation: Space, action: Space, origins: Sequence[Any] | None = None, adds_mask: bool = False
    ) -> None:
        self.action, self.own_observation, self.adds_mask = Layout(action), observation, adds_mask
        continuous = [part for part in self.action.parts if part.is_continuous]
        discrete = [part for part in self.action.parts if not part.is_continuous]
        self.choices = tuple(int(n) for part in discrete for n in part.choices)
        if adds_mask:
            observation = Dict(list(self.attach_mask(observation, MultiBinary(sum(self.choices))).items()))
        self.observation, self.own_layout = Layout(observation), Layout(self.own_observation)
        self.has_mask = any(part.is_mask for part in self.observation.parts)
        self.origins = tuple(
            None if origin is None else np.array(origin, np.float64)
            for origin in origins or [None] * len(self.observation.parts)
        )
        self.n_continuous = sum(part.size for part in continuous)
        self.action_size = self.n_continuous + len(self.choices)
        self.has_images = any(part.is_image for part in self.observation.parts)
        self.measured = [
            p for p in self.observation.parts if p.is_continuous and not (p.is_image or p.is_mask)
        ]
        self._check_sizes()

        ends = np.cumsum([part.size for part in continuous + discrete])
        slices = {
            p.path: slice(end - p.size, end) for p, end in zip(continuous + discrete, ends, strict=True)
        }
        self._action_parts = [
            (slices[part.path], (BoxUnits if part.is_continuous else ChoiceUnits)(part), part)
            for part in self.action.parts
        ]
        self.bounded = np.array([flag for part in continuous for flag in BoxUnits(part).bounded[0]], bool)
        self._observation_parts = [
            _encoding(*it) for it in zip(self.observation.parts, self.origins, strict=True)
        ]
        self.observation_dtypes = [dtype for dtype, _ in self._observation_parts]
        self._identity = json.dumps(self.to_dict())

    def _check_sizes(self) -> None:
        vectors = [part for part in self.observation.parts if not part.is_image]
        n_inputs = sum(part.size if part.is_continuous else int(part.choices.sum()) for part in vectors)
        n_outputs = self.n_continuous + len(self.choices) * max(self.choices, default=0)
        for layout, size in ((self.observation, n_inputs), (self.action, n_outputs)):
            if size > MAX_FEATURES:
                raise UsageError(
                    f"The space {layout.space} needs {size:,} features; the limit is {MAX_FEATURES:,}."
                )
            if not sum(part.size for part in layout.parts):
                raise UsageError(f"The space {layout.space} is empty.")
        for part in self.observation.parts:
            if part.is_mask and part.size != sum(self.choices):
                raise UsageError(
                    f"The observation's action_mask has {part.size} elements, "
                    f"but the actions have {sum(self.choices)} choices."
                )

    def anchored(self, first: Sequence[np.ndarray]) -> Self:
        """These spaces, with large observations measured from `first`, so that 1e9 ± 1 survives float32."""
        origins = []
        for part, value in zip(self.observation.parts, first, strict=True):
            large = np.abs(value.astype(np.float64)) > LARGE_OBSERVATION
            is_wide = (
                not np.can_cast(part.space.dtype, np.float32) or (value.astype(np.float32) != value).any()
            )
            rounds = part.is_continuous and is_wide
            origins.append(np.where(large, value, 0) if rounds and large.any() else None)
        return type(self)(self.own_observation, self.action.space, origins, self.adds_mask)

    def with_mask(self) -> Self:
        if self.has_mask:
            return self
        return type(self)(self.own_observation, self.action.space, [*self.origins, None], adds_mask=True)

    def without_added_mask(self) -> Self:
        origins = self.origins[:-1] if self.adds_mask else self.origins
        return type(self)(self.own_observation, self.action.space, origins)

    def attach_mask(self, observation: Any, mask: Any) -> dict[str, Any]:
        own = observation if isinstance(self.own_observation, Dict) else {"observation": observation}
        return {**own, MASK_KEY: mask}

    def encode(self, observation: Sequence[Any]) -> tuple[Any, ...]:
        """The parts of a batch of raw observations, as new arrays that a policy can read."""
        return tuple(
            [
                (array if offset is None else array - offset).astype(dtype)
                for array, (dtype, offset) in zip(observation, self._observation_parts, strict=True)
            ]
        )

    def restore(self, observation: Sequence[Any]) -> tuple[Any, ...]:
        """The inverse of `encode`."""
        pairs = zip(observation, self._observation_parts, strict=True)
        return tuple(np.asarray(array) + (0 if offset is None else offset) for array, (_, offset) in pairs)

    def encode_into(self, targets: Sequence[np.ndarray], rollout: Sequence[np.ndarray], t: int) -> None:
        """`encode` of one step of a rollout, with no new arrays."""
        for index, (_, offset) in enumerate(self._observation_parts):
            targets[index][...] = rollout[index][t] if offset is None else rollout[index][t] - offset

    def decode(self, action: Any, squash: bool) -> list[Any]:
        """The parts of a batch of legal actions, from a policy's vectors shaped [batch, action_size]."""
        xp = action.__array_namespace__()
        arrays = []
        for columns, units, part in self._action_parts:
            dtype = xp.result_type(np.empty(0, part.space.dtype))  # JAX may have no 64-bit numbers
            arrays.append(units.apply(action[:, columns], squash, xp).astype(dtype).reshape(-1, *part.shape))
        return arrays

    def encode_action(self, action: Sequence[Any]) -> Any:
        """The inverse of `decode` without squashing: vectors from the parts of a batch of legal actions."""
        pairs = sorted(zip(self._action_parts, action, strict=True), key=lambda pair: pair[0][0].start)
        arrays = [units.undo(array.reshape(len(array), -1)) for (_, units, _), array in pairs]
        return arrays[0].__array_namespace__().concat([array.astype(np.float32) for array in arrays], axis=-1)

    def decode_into(self, targets: Sequence[np.ndarray], action: np.ndarray, squash: bool) -> None:
        """`decode` into arrays shaped [batch, size]."""
        for index, (columns, units, _) in enumerate(self._action_parts):
            targets[index][...] = units.apply(action[:, columns], squash, np)

    def require_match(self, other: "Spaces") -> None:
        """Refuse an environment whose observations or actions mean something else to this policy."""
        for role in ("observation", "action"):
            ours, theirs = getattr(self, role), getattr(other, role)
            if _meaning(ours, role) != _meaning(theirs, role):
                raise UsageError(
                    f"The policy was made for the {role} space {ours.space}, "
                    f"but this environment has {theirs.space}."
                )

    def to_dict(self) -> dict[str, Any]:
        return {
            "observation": describe(self.own_observation),
            "adds_mask": self.adds_mask,
            "action": describe(self.action.space),
            "origins": [None if origin is None else origin.tolist() for origin in self.origins],
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        spaces = rebuild(values["observation"]), rebuild(values["action"])
        return cls(*spaces, values["origins"], bool(values.get("adds_mask")))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spaces) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def _encoding(part: Part, origin: Any) -> tuple[Any, Any]:
    """The type in which a policy sees a part of an observation, and what is subtracted first, if anything."""
    if part.is_image:
        return np.uint8, None
    if part.is_continuous:
        return np.float32, origin
    return np.int32, part.start if np.any(part.start) else None


def _meaning(layout: Layout, role: str) -> list[Any]:
    """What must agree between two spaces. A policy never reads the bounds of an observation."""
    return [
        (part.path, part.shape, part.is_image)
        if part.is_continuous and role == "observation"
        else (part.path, describe(part.space))
        for part in layout.parts
    ]
