"""A Gymnasium space as a flat list of array parts, and as JSON."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from policygrad.errors import UsageError

MASK_KEY = "action_mask"
MAX_ELEMENTS = 10**8


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One array of a possibly nested space."""

    path: tuple[Any, ...]
    space: Any

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape

    @functools.cached_property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @functools.cached_property
    def is_continuous(self) -> bool:
        return isinstance(self.space, Box)

    @functools.cached_property
    def is_mask(self) -> bool:
        return self.path[:1] == (MASK_KEY,)

    @functools.cached_property
    def is_image(self) -> bool:
        """Bytes with a smaller range, such as a board's, are measurements."""
        is_bytes = self.is_continuous and self.space.dtype == np.uint8 and (self.space.high == 255).any()
        return bool(is_bytes) and len(self.shape) >= 2 and not self.is_mask

    @functools.cached_property
    def choices(self) -> np.ndarray:
        """How many values each element of a discrete part can take."""
        if isinstance(self.space, MultiBinary):
            return np.full(self.size, 2)
        return np.ravel(self.space.n if isinstance(self.space, Discrete) else self.space.nvec).astype(int)

    @functools.cached_property
    def start(self) -> Any:
        return getattr(self.space, "start", 0)

    def holds(self, values: np.ndarray) -> bool:
        """Whether every one of a batch of values is in a discrete part."""
        indices = (values - self.start).reshape(-1, self.size)
        return bool(((indices >= 0) & (indices < self.choices)).all())

    def name(self, root: str) -> str:
        return root + "".join(f"[{key!r}]" for key in self.path)


class Layout:
    """Takes the values of a space apart into arrays, and puts them together again."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.parts = tuple(_parts(space, ()))
        self.is_flat = not isinstance(space, Dict | Tuple)
        self._scalar_boxes = [part.is_continuous and part.shape == () for part in self.parts]

    def split(self, value: Any) -> Sequence[Any]:
        if self.is_flat:
            return (value,)
        return [functools.reduce(operator.getitem, part.path, value) for part in self.parts]

    def join(self, arrays: Sequence[Any]) -> Any:
        return arrays[0] if self.is_flat else _join(self.space, iter(arrays))

    def unbatch(self, arrays: Sequence[np.ndarray]) -> Sequence[Any]:
        """One value of the space for each row of the parts' arrays."""
        if self.is_flat and not self._scalar_boxes[0]:
            return arrays[0]  # type: ignore[return-value]
        columns: list[Any] = [
            [np.asarray(row) for row in array] if scalar_box else array
            for array, scalar_box in zip(arrays, self._scalar_boxes, strict=True)
        ]
        return [self.join(row) for row in zip(*columns, strict=True)]


def _parts(space: Space, path: tuple[Any, ...]) -> Iterator[Part]:
    if isinstance(space, Dict | Tuple):
        for key, child in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _parts(child, (*path, key))
    elif isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        yield Part(path, space)
    else:
        raise UsageError(
            f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, "
            "or a Dict or Tuple of them."
        )


def _join(space: Space, arrays: Iterator[Any]) -> Any:
    if isinstance(space, Dict):
        return {key: _join(child, arrays) for key, child in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(_join(child, arrays) for child in space.spaces)
    return next(arrays)


def describe(space: Any) -> dict[str, Any]:
    """A space as plain values, which `rebuild` reads."""
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[key, describe(child)] for key, child in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [describe(child) for child in space.spaces]}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    dtype = space.dtype.name
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, MultiDiscrete):
        nvec, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}
    low, high = _describe_bound(space.low), _describe_bound(space.high)
    return {"type": "Box", "low": low, "high": high, "shape": list(space.shape), "dtype": dtype}


def _describe_bound(bound: np.ndarray) -> list[Any]:
    """One number if all are alike. JSON has no infinity, so that is text."""
    values = bound.ravel()[: 1 if len(np.unique(bound)) == 1 else None].tolist()
    return [value if math.isfinite(value) else str(value) for value in values]


def rebuild(description: dict[str, Any]) -> Space:
    if math.prod(description.get("shape", ())) > MAX_ELEMENTS:
        raise ValueError(f"a space has more than {MAX_ELEMENTS:,} elements")
    match description:
        case {"type": "Dict", "spaces": spaces}:
            return Dict([(key, rebuild(child)) for key, child in spaces])
        case {"type": "Tuple", "spaces": spaces}:
            return Tuple(rebuild(child) for child in spaces)
        case {"type": "MultiBinary", "shape": shape}:
            return MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return Discrete(n, start=start, dtype=np.dtype(dtype).type)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            return MultiDiscrete(nvec, dtype=dtype, start=start)
        case {"type": "Box", "low": low, "high": high, "shape": shape, "dtype": dtype}:
            low, high = (np.resize(np.array(bound, object).astype(dtype), shape) for bound in (low, high))
            return Box(low, high, dtype=dtype)
    raise ValueError(f"unknown space {description}")
