"""A comparison on disk. `comparison.json` lists what was asked for, and each run has a folder under `runs`.

A run's `result.json` is written last and atomically, so a run without one has not happened.
"""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from policygrad.errors import UsageError
from policygrad.experiments.compare.results import Comparison, Run
from policygrad.io.atomic import replacing

INDEX_NAME = "comparison.json"
RESULT_NAME = "result.json"
MAX_SEEDS = 4096

Stored = TypeVar("Stored")


class Cell(msgspec.Struct):
    variant: str
    env: str
    seeds: Annotated[int, msgspec.Meta(ge=1, le=MAX_SEEDS)]


class Index(msgspec.Struct):
    steps: int
    episodes: int
    cells: list[Cell]
    format: Literal[1] = 1


class Result(msgspec.Struct):
    settings: dict[str, dict[str, Any]]
    score: float | None = None
    steps: int = 0
    seconds: float = 0.0
    capped: int = 0
    error: str | None = None


def is_comparison(folder: str | os.PathLike[str]) -> bool:
    return (Path(folder).expanduser() / INDEX_NAME).is_file()


def read(folder: str | os.PathLike[str]) -> Comparison:
    """Every run that has been asked for in `folder`, finished or not."""
    folder = Path(folder).expanduser()
    if not is_comparison(folder):
        raise UsageError(f"There is no comparison in {folder}.")
    return read_runs(folder, read_json(folder / INDEX_NAME, Index))


def read_runs(folder: Path, index: Index) -> Comparison:
    runs = []
    for cell in index.cells:
        for seed in range(cell.seeds):
            path = run_folder(folder, cell.variant, cell.env, seed) / RESULT_NAME
            result = msgspec.structs.asdict(read_json(path, Result)) if path.exists() else {}
            runs.append(Run(cell.variant, cell.env, seed, path.parent, **result))
    return Comparison(folder, index.steps, index.episodes, runs)


def run_folder(folder: Path, variant: str, env: str, seed: int) -> Path:
    return folder / "runs" / file_name(variant) / file_name(env) / f"seed-{seed}"


def file_name(name: str) -> str:
    return re.sub(r"[^\w.-]|^\.|\.$", "-", name)[:60]


def read_json(path: Path, kind: type[Stored]) -> Stored:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not as policygrad wrote it ({error}). Move it away to go on.") from None


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(msgspec.to_builtins(value), indent=1), "utf-8")
