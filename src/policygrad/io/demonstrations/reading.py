"""From whatever the user passed as demonstrations to a data set."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.io.demonstrations import minari_folder
from policygrad.io.demonstrations.csv_file import CsvFile
from policygrad.io.demonstrations.data_set import Demonstrations, Table
from policygrad.io.demonstrations.names import Names, array_name, plain
from policygrad.io.demonstrations.settings import ReadSettings

IN_MEMORY = "The data"


def read_demonstrations(source: Any, spaces: Spaces, settings: ReadSettings | None = None) -> Demonstrations:
    """`source` is a path, a Minari id, `(observations, actions)`, named arrays or a data frame."""
    settings = settings or ReadSettings()
    if not isinstance(source, str | os.PathLike):
        return _from_arrays(_named(source, spaces), IN_MEMORY, spaces, settings)
    path = Path(source).expanduser()
    try:
        if not path.exists() and minari_folder.ID.fullmatch(str(source)):
            path = minari_folder.installed_folder(str(source))
        if path.is_dir():
            return _from_arrays(minari_folder.read_minari(path), str(source), spaces, settings)
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file. Save the data to one first.")
        return (_from_npz if path.suffix.lower() == ".npz" else _from_csv)(path, spaces, settings)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None


def _from_csv(path: Path, spaces: Spaces, settings: ReadSettings) -> Demonstrations:
    file = CsvFile(path, settings)
    binding = Names(file.header.names, str(path)).bind(spaces.observation, spaces.action, settings)
    return file.table(binding).demonstrations(binding, spaces, settings.clip_actions)


def _from_npz(path: Path, spaces: Spaces, settings: ReadSettings) -> Demonstrations:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return _from_arrays(arrays, str(path), spaces, settings)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UsageError(f"{path} is cut off or is not an NPZ file ({error}).") from None


def _from_arrays(
    arrays: Mapping[str, Any], source: str, spaces: Spaces, settings: ReadSettings
) -> Demonstrations:
    binding = Names(list(arrays), source).bind(spaces.observation, spaces.action, settings)
    return Table(arrays, source).demonstrations(binding, spaces, settings.clip_actions)


def _named(source: Any, spaces: Spaces) -> dict[str, Any]:
    if isinstance(source, tuple) and len(source) in (2, 3):
        source = dict(zip(("obs", "action", "episode"), source, strict=False))
    elif hasattr(source, "columns"):
        source = {name: source[name].to_numpy() for name in source.columns}
    elif not isinstance(source, Mapping):
        raise UsageError(
            "Demonstrations are a path, a Minari id, a tuple (observations, actions), a dict of arrays "
            f"or a data frame. This is a {type(source).__name__}."
        )
    arrays = {}
    for name, value in source.items():
        role = plain(str(name))
        layout = {"obs": spaces.observation, "action": spaces.action}.get(role)
        if layout is None or layout.is_flat:
            arrays[str(name)] = value
            continue
        try:
            if not isinstance(value, Mapping | tuple):
                raise TypeError(f"it is a {type(value).__name__}")
            pairs = zip(layout.parts, layout.split(value), strict=True)
        except (LookupError, TypeError) as error:
            raise UsageError(f"{name} must be arrays nested as {layout.space} is: {error!r}.") from None
        arrays.update({array_name(role, part): array for part, array in pairs})
    return arrays
