"""Minari data sets on this machine. Nothing is downloaded, and nothing that a data set names is imported."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from policygrad.envs.layout import Layout
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError, require
from policygrad.io.demonstrations.data_set import Episode
from policygrad.io.demonstrations.names import array_name

DATA = "data"
METADATA = "metadata.json"
ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def storage_class() -> Any:
    return require("minari.dataset.minari_storage", "minari").MinariStorage


def installed_folder(dataset_id: str) -> Path:
    folder = require("minari.storage", "minari").get_dataset_path(dataset_id)
    if not folder.is_dir():
        raise UsageError(
            f"{dataset_id} is not a file, a folder or an installed Minari data set. "
            f"To install one, run: minari download {dataset_id}"
        )
    return folder


def read_minari(folder: Path) -> dict[str, np.ndarray]:
    """Named arrays, without the last observation of each episode, which has no action."""
    data = folder if (folder / METADATA).is_file() else folder / DATA
    if not (data / METADATA).is_file():
        raise UsageError(f"{folder} is a folder with no Minari data set in it. Name a CSV or NPZ file.")
    kind = storage_class()
    try:
        # Without its spaces, Minari would make the environment that the file names.
        if not {"observation_space", "action_space"} <= set(kind.read_raw_metadata(data)):
            raise ValueError(f"its {METADATA} does not give the observation and action spaces")
        storage = kind.read(data)
        episodes = list(storage.get_episodes(range(storage.total_episodes)))
        if not episodes:
            raise ValueError("it has no episodes")
        lengths = [len(episode["rewards"]) for episode in episodes]
        arrays = {"episode": np.repeat(np.arange(len(episodes)), lengths)}
        for role, key, layout in (
            ("obs", "observations", Layout(storage.observation_space)),
            ("action", "actions", Layout(storage.action_space)),
        ):
            pieces = zip(*(layout.split(episode[key]) for episode in episodes), strict=True)
            for part, piece in zip(layout.parts, pieces, strict=True):
                steps = [array[:length] for array, length in zip(piece, lengths, strict=True)]
                arrays[array_name(role, part)] = np.concatenate(steps)
    except ImportError as error:
        raise UsageError(f"{folder} is stored in a form that needs another package: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, AssertionError, NotImplementedError) as error:
        raise UsageError(f"{folder} cannot be read as a Minari data set: {error}.") from None
    return arrays


def write_minari(folder: Path, spaces: Spaces, episodes: Iterable[Episode]) -> None:
    minari, buffers = require("minari", "minari"), require("minari.data_collector", "minari")
    folder.mkdir()
    # JPEG, Minari's default for images, would change them.
    storage = storage_class().new(
        folder / DATA, spaces.observation.space, spaces.action.space, jpeg_encoding=False
    )
    name = re.sub(r"[^-\w]", "-", folder.name)
    dataset_id = name if ID.fullmatch(name) else f"{name}-v0"
    storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})

    def buffer(episode: Episode) -> Any:
        return buffers.EpisodeBuffer(
            observations=spaces.observation.join(episode.observation),
            actions=spaces.action.join(episode.action),
            rewards=episode.reward,
            terminations=episode.terminated,
            truncations=episode.truncated,
        )

    storage.update_episodes(map(buffer, episodes))
