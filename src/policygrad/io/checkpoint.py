"""A checkpoint: named arrays and a JSON header in one safetensors file. It holds no code."""

import dataclasses
import json
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from policygrad.algorithms import ALGORITHMS, algorithm_named, name_of
from policygrad.algorithms.common.base import Algorithm
from policygrad.algorithms.common.replay import Replay
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.io.atomic import replacing
from policygrad.models.policy import AbstractPolicy
from policygrad.settings import Count, Whole, checked

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.safetensors"
POLICY = "learned.state.policy"
_HEADER_KEY = "policygrad"
_FIXED: tuple[str, ...] = ("algorithm", "hidden", "activation", "recurrent", "squash", "state_dependent_std")
_FIXED += ("frame_stack", "normalize_observations", "critic_hidden", "critic_activation", "critic_layer_norm")

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Header:
    algorithm: str
    settings: dict[str, Any]
    spaces: dict[str, Any]
    env: str | None  # only ever shown or compared: loading imports nothing that a file names
    seed: Whole
    n_envs: Count
    steps: Whole
    episodes: Whole
    seconds: float


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    header: Header
    arrays: Arrays
    path: Path | None = None

    @classmethod
    def of_policy(
        cls,
        algorithm: Algorithm,
        policy: AbstractPolicy,
        env: str | None,
        seed: int,
        *,
        n_envs: int = 1,
        steps: int = 0,
        episodes: int = 0,
        seconds: float = 0.0,
    ) -> "Checkpoint":
        """All that acting needs, and no more. `policy` has the shape that `algorithm` makes."""
        name, settings, spaces = name_of(algorithm), algorithm.to_dict(), policy.spaces.to_dict()
        header = Header(name, settings, spaces, env, seed, n_envs, steps, episodes, seconds)
        return cls(header, name_arrays(POLICY, policy))

    def write(self, path: Path) -> None:
        path = path.expanduser()
        # The writer copies raw memory, so it would scramble an array that is not in C order.
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        header = {"format": FORMAT_VERSION, "crc32": _checksum(arrays), **vars(self.header)}
        try:
            with replacing(path) as draft:
                safetensors.numpy.save_file(arrays, draft, {_HEADER_KEY: json.dumps(header)})
        except (OSError, safetensors.SafetensorError) as error:
            raise UsageError(f"Could not write {path}, which is as it was: {error}") from None

    @classmethod
    def read(cls, path: Path, *, only_header: bool = False) -> "Checkpoint":
        """`path` is a checkpoint or a run folder. With `only_header`, it has no arrays."""
        path = find(path)
        try:
            with safetensors.safe_open(path, "numpy", backend="pread") as file:  # a map is a second copy
                text = (file.metadata() or {}).get(_HEADER_KEY)
                if text is None:
                    raise ValueError("another program wrote it")
                values = checked("its header", json.loads(text), dict[str, Any])
                if values.get("format") != FORMAT_VERSION:
                    raise ValueError(
                        f"it has format {values.get('format')}, and this release reads up to {FORMAT_VERSION}"
                    )
                arrays = {name: file.get_tensor(name) for name in ([] if only_header else file.keys())}
            if not only_header and values.get("crc32") != _checksum(arrays):
                raise ValueError("its contents do not match their checksum")
            return cls(checked("its header", values, Header), arrays, path)
        except safetensors.SafetensorError as error:
            raise UsageError(f"{path} is cut off or is not a safetensors file ({error}).") from None
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"{path} cannot be opened as a policygrad checkpoint: {error}.") from None

    def require_resumable(self) -> None:
        if "learned.stream" not in self.arrays:
            raise UsageError(
                f"{self.path or 'This agent'} holds a policy and no training to go on with. "
                "Start a new run from it, with `policygrad train --init` or `pg.Agent(..., init=...)`."
            )

    def require_same_networks(self, algorithm: Algorithm) -> None:
        """Weights mean something else in a network of another kind, even where their shapes fit."""
        given = json.loads(json.dumps(algorithm.to_dict() | {"algorithm": name_of(algorithm)}))
        stored = json.loads(json.dumps(self.header.settings | {"algorithm": self.header.algorithm}))
        for name in _FIXED:
            if (was := stored.get(name)) != (now := given.get(name)):
                raise UsageError(f"{self.path} was made with {name}={was}, which cannot become {now}.")

    def algorithm(self) -> Algorithm:
        if self.header.algorithm not in ALGORITHMS:
            raise UsageError(
                f"{self.path} was made by {self.header.algorithm}, and files hold no code. "
                "Pass the same algorithm again: pg.load(path, algorithm=...)."
            )
        try:
            return algorithm_named(self.header.algorithm).from_dict(self.header.settings)
        except UsageError as error:
            raise UsageError(f"{self.path} has bad settings: {error}") from None

    def spaces(self) -> Spaces:
        try:
            return Spaces.from_dict(self.header.spaces)
        except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
            raise UsageError(f"{self.path} has bad spaces: {error}") from None

    def fill(self, prefix: str, template: Any, device: Any = None) -> Any:
        """The tree that `name_arrays(prefix, tree)` stored, given one of the same shapes.

        A replay's arrays leave this checkpoint for `device` one by one, so that memory never holds it twice.
        """

        def stored(path: Any, like: Any) -> Any:
            name = _name(prefix, path)
            if isinstance(like, Replay):
                return self._move_replay(name, like, device)
            array, is_key = self.arrays.get(name), _is_key(like)
            expected = jax.eval_shape(jax.random.key_data, like) if is_key else like
            if array is None or (array.shape, array.dtype) != (expected.shape, expected.dtype):
                found = "nothing" if array is None else f"{array.dtype}{list(array.shape)}"
                wanted = f"{expected.dtype}{list(expected.shape)}"
                raise UsageError(
                    f"{self.path} does not fit its settings: {name} needs {wanted}, and has {found}."
                )
            return jax.random.wrap_key_data(jax.numpy.asarray(array), dtype=like.dtype) if is_key else array

        return jax.tree.map_with_path(stored, template, is_leaf=_is_replay)

    def _move_replay(self, name: str, like: Replay, device: Any) -> Replay:
        filled, cursor = (int(self.fill(f"{name}.{it}", getattr(like, it))) for it in ("filled", "cursor"))
        capacity = len(like.rows.mask)
        if not 0 <= filled <= capacity:
            raise UsageError(f"{self.path} holds more transitions than fit in this buffer_size.")

        def moved(path: Any, empty: Any) -> Any:
            key = _name(f"{name}.rows", path)
            rows = self.fill(key, empty.update(shape=(filled, *empty.shape[1:])))
            del self.arrays[key]
            if filled < capacity:  # oldest first, in case a full ring has been given more room
                padded = np.zeros(empty.shape, empty.dtype)
                np.concatenate([rows[cursor:], rows[:cursor]], out=padded[:filled])
                rows = padded
            return jax.device_put(rows, device).block_until_ready()

        rows = jax.tree.map_with_path(moved, like.rows)
        return Replay._make((rows, np.int32(cursor if filled == capacity else filled), np.int32(filled)))


def find(path: Path) -> Path:
    """The checkpoint's file, given that or its run folder."""
    path = path.expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise UsageError(f"There is no checkpoint at {path}.")
    return path


def name_arrays(prefix: str, tree: Any) -> Arrays:
    """The arrays of a tree, by their paths. Only the filled rows of a replay are kept."""

    def trimmed(node: Any) -> Any:
        if not isinstance(node, Replay):
            return jax.random.key_data(node) if _is_key(node) else node
        return node._replace(rows=jax.tree.map(lambda rows: np.asarray(rows)[: int(node.filled)], node.rows))

    leaves = jax.tree.leaves_with_path(jax.tree.map(trimmed, tree, is_leaf=_is_replay))
    return {_name(prefix, path): np.asarray(leaf) for path, leaf in leaves}


def _name(prefix: str, path: Any) -> str:
    return ".".join([prefix, *(jax.tree_util.keystr((key,), simple=True) for key in path)])


def _is_replay(node: Any) -> bool:
    return isinstance(node, Replay)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
