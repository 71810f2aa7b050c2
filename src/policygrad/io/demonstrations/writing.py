"""Writes episodes in each format that can be read back."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from policygrad.envs.layout import Part
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.io.demonstrations import minari_folder
from policygrad.io.demonstrations.data_set import Episode
from policygrad.io.demonstrations.names import array_name, column_names, require_distinct
from policygrad.io.outputs import explaining_failure

MAX_COLUMNS = 16_000  # about all that a spreadsheet shows


def require_writable(path: Path, spaces: Spaces) -> None:
    """Refuse what would fail or overwrite, before any episode is played."""
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path} already exists. Choose another name, or remove it.")
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise UsageError(
            f"Cannot record to {path}. End it in .csv or .npz, or in nothing for a Minari folder."
        )
    if not suffix:
        minari_folder.storage_class()
    if suffix == ".csv" and (width := sum(part.size for _, part in _parts(spaces))) > MAX_COLUMNS:
        raise UsageError(f"A CSV would need {width:,} columns; the limit is {MAX_COLUMNS:,}. Record to .npz.")
    names = [[array_name(*pair)] if suffix != ".csv" else column_names(*pair) for pair in _parts(spaces)]
    require_distinct((name for group in names for name in group), "the spaces")


def write_episodes(path: Path, spaces: Spaces, episodes: Sequence[Episode]) -> None:
    """`path` appears whole or not at all."""
    with explaining_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".recording-", dir=path.parent) as scratch:
            draft = Path(scratch, path.name).resolve()  # Minari cannot write to a relative path
            _WRITERS[path.suffix.lower()](draft, spaces, episodes)
            require_writable(path, spaces)
            draft.rename(path)


def _parts(spaces: Spaces) -> Iterator[tuple[str, Part]]:
    yield from (("obs", part) for part in spaces.observation.parts)
    yield from (("action", part) for part in spaces.action.parts)


def _arrays(spaces: Spaces, episodes: Sequence[Episode]) -> dict[str, np.ndarray]:
    """One row for each action."""
    lengths = [len(episode.reward) for episode in episodes]
    rows = [[*(array[:-1] for array in it.observation), *it.action, *it[2:]] for it in episodes]
    names = [*(array_name(*pair) for pair in _parts(spaces)), *Episode._fields[2:]]
    return {
        "episode": np.repeat(np.arange(len(episodes)), lengths),
        "step": np.concatenate([np.arange(length) for length in lengths]),
        **dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True)),
    }


def _write_npz(path: Path, spaces: Spaces, episodes: Sequence[Episode]) -> None:
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **_arrays(spaces, episodes))


def _write_csv(path: Path, spaces: Spaces, episodes: Sequence[Episode]) -> None:
    headings = {array_name(*pair): column_names(*pair) for pair in _parts(spaces)}
    columns: dict[str, np.ndarray] = {}
    for name, array in _arrays(spaces, episodes).items():
        numbers = array.astype(np.uint8) if array.dtype == bool else array
        columns.update(zip(headings.get(name, [name]), numbers.reshape(len(array), -1).T, strict=True))
    pl.DataFrame(columns).write_csv(path)


_WRITERS = {".csv": _write_csv, ".npz": _write_npz, "": minari_folder.write_minari}
