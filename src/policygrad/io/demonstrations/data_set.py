"""The data set that every format becomes. The spaces decide what a value means, and check it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from policygrad.envs.layout import Part
from policygrad.envs.spaces import NO_BOUND, Spaces
from policygrad.errors import UsageError
from policygrad.io.demonstrations.names import EPISODE_STARTS, Binding, Group, plain

LARGEST = 1e19  # whose square still fits float32
ROUNDING = 1e-3  # a log may round an action past its bound by this share of the bound


class Demonstrations(NamedTuple):
    """Steps in the environment's own units and types, one array for each part of a space."""

    observation: list[np.ndarray]
    action: list[np.ndarray]
    episode: np.ndarray | None  # rising from 0, where episodes are marked


class Episode(NamedTuple):
    """One episode to write, in the environment's own units. It has one more observation than actions."""

    observation: list[np.ndarray]
    action: list[np.ndarray]
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Table:
    """Named arrays of equal length. `row_numbers` are the rows as the user would count them."""

    def __init__(self, arrays: Mapping[str, Any], source: str, row_numbers: np.ndarray | None = None) -> None:
        self._arrays, self._source, self._row_numbers = arrays, source, row_numbers
        self._first: tuple[str, int] | None = None

    def demonstrations(self, binding: Binding, spaces: Spaces, clip_actions: bool) -> Demonstrations:
        observation = [array for group in binding.obs for array in self._parts(group, "obs", clip_actions)]
        action = [array for group in binding.action for array in self._parts(group, "action", clip_actions)]
        self._require_legal(spaces, observation, action)
        episode = self._episodes(binding)
        if episode is not None and (np.diff(episode) < 0).any():  # logs of several environments interleave
            order = np.argsort(episode, kind="stable")
            return Demonstrations([a[order] for a in observation], [a[order] for a in action], episode[order])
        return Demonstrations(observation, action, episode)

    def _array(self, name: str, kinds: str = "biuf") -> np.ndarray:
        try:
            array = np.asarray(self._arrays[name])
        except ValueError as error:
            raise UsageError(f"{self._source}: {name} is not an array of numbers ({error}).") from None
        if array.ndim == 0 or not array.size:
            raise UsageError(f"{self._source}: {name} has no rows.")
        if array.dtype.kind not in kinds:
            raise UsageError(f"{self._source}: {name} holds {array.dtype}, not numbers.")
        first, length = self._first = self._first or (name, len(array))
        if len(array) != length:
            raise UsageError(
                f"{self._source}: {first} has {length:,} rows and {name} has {len(array):,}. "
                "Give one row for each action, without the last observation of an episode."
            )
        return array

    def _parts(self, group: Group, role: str, clip_actions: bool) -> list[np.ndarray]:
        arrays = [self._array(name) for name in group.names]
        n_rows, shapes = len(arrays[0]), [part.shape for part in group.parts]
        widths, sizes = [array.size // n_rows for array in arrays], [part.size for part in group.parts]
        if sum(widths) != sum(sizes) or any(a.ndim > 2 and a.shape[1:] not in shapes for a in arrays):
            found = f"shape {arrays[0].shape[1:] or (1,)}" if len(arrays) == 1 else f"{sum(widths)} numbers"
            raise UsageError(
                f"{self._source}: a row of {', '.join(group.names)} has {found}, but the environment's "
                f"{role} has shape {' and '.join(str(shape or (1,)) for shape in shapes)}."
            )
        results, part_start = [], 0
        for part in group.parts:
            result, array_start = np.empty((n_rows, part.size), part.space.dtype), 0
            limits = _limits(part, role == "action", clip_actions)
            for name, array, width in zip(group.names, arrays, widths, strict=True):
                start, stop = max(array_start, part_start), min(array_start + width, part_start + part.size)
                if start < stop:
                    into = slice(start - part_start, stop - part_start)
                    values = array.reshape(n_rows, -1)[:, start - array_start : stop - array_start]
                    names = [f"{name}[{i - array_start}]" if width > 1 else name for i in range(start, stop)]
                    self._require_within(values, names, part, *(limit[into] for limit in limits))
                    if role == "action" and part.is_continuous:
                        values = np.clip(values, part.space.low.ravel()[into], part.space.high.ravel()[into])
                    result[:, into] = values
                array_start += width
            results.append(result.reshape(n_rows, *part.shape))
            part_start += part.size
        return results

    def _require_within(
        self, values: np.ndarray, names: Sequence[str], part: Part, low: np.ndarray, high: np.ndarray
    ) -> None:
        fits = (values >= low) & (values <= high)
        if part.space.dtype.kind != "f" and values.dtype.kind == "f":
            fits &= values == np.round(values)
        if fits.all():
            return
        row, column = divmod(int(np.argmin(fits)), len(names))
        value = float(values[row, column])
        if not abs(value) <= LARGEST:
            self._refuse(row, names[column], f"{value} is not a finite number within ±{LARGEST:g}.")
        can_clip = part.space.dtype.kind == "f" and abs(value) <= _type_range(part)[1]
        hint = " Check its units. If the environment clips such actions, add --clip-actions." * can_clip
        self._refuse(row, names[column], f"{value:.10g} is not in {part.space}.{hint}")

    def _require_legal(self, spaces: Spaces, observation: list[np.ndarray], action: list[np.ndarray]) -> None:
        for part, mask in zip(spaces.observation.parts, observation, strict=True):
            if part.is_mask:
                chosen = spaces.encode_action(action)[:, spaces.n_continuous :].astype(int)
                flags = chosen + np.cumsum([0, *spaces.choices[:-1]])
                legal = np.take_along_axis(mask.reshape(len(mask), -1), flags, 1).all(1)
                if not legal.all():
                    self._refuse(np.argmin(legal), "action", "the row's action mask forbids this action.")

    def _episodes(self, binding: Binding) -> np.ndarray | None:
        if binding.label is not None:
            labels = self._column(binding.label, "biufUSOM")
            labels = labels.astype(str) if labels.dtype.kind == "O" else labels
            _, first_rows, episode = np.unique(labels, return_index=True, return_inverse=True)
            return first_rows.argsort().argsort()[episode]  # numbered as they first appear
        if not binding.flags:
            return None
        flags = []
        for name in binding.flags:
            flags.append(values := self._column(name, "biuf"))
            if not (is_flag := (values == 0) | (values == 1)).all():
                row = np.argmin(is_flag)
                self._refuse(row, name, f"{values[row]:g} is not 0 or 1, as a mark of an episode must be.")
        marked = np.any(flags, axis=0)
        starts = marked[1:] if plain(binding.flags[0]) in EPISODE_STARTS else marked[:-1]
        return np.concatenate([[0], np.cumsum(starts)])

    def _column(self, name: str, kinds: str) -> np.ndarray:
        array = self._array(name, kinds)
        if array.size != len(array):
            raise UsageError(f"{self._source}: {name} has shape {array.shape}. It needs one value a row.")
        return array.ravel()

    def _refuse(self, row: Any, name: str, problem: str) -> NoReturn:
        number = row if self._row_numbers is None else self._row_numbers[row]
        raise UsageError(f"{self._source}, row {number}, column {name}: {problem}")


def _type_range(part: Part) -> tuple[float, float]:
    dtype = part.space.dtype
    if dtype.kind == "b":
        return 0, 1
    info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return max(float(info.min), -LARGEST), min(float(info.max), LARGEST)


def _limits(part: Part, is_action: bool, clip_actions: bool) -> tuple[np.ndarray, np.ndarray]:
    """The values that each element may take. An observation may leave its bounds, as real ones do."""
    if not part.is_continuous:
        low = np.broadcast_to(np.ravel(part.start), part.size)
        return low, low + part.choices - 1
    least, most = (np.full(part.size, limit, np.float64) for limit in _type_range(part))
    if clip_actions or not is_action:
        return least, most
    low, high = (
        np.clip(b.ravel().astype(np.float64), least, most) for b in (part.space.low, part.space.high)
    )
    reach = np.maximum(*(np.where(np.abs(bound) < NO_BOUND, np.abs(bound), 0) for bound in (low, high)))
    slack = ROUNDING * np.minimum(reach, high - low) + 1e-6 * reach
    return np.maximum(low - slack, least), np.minimum(high + slack, most)
