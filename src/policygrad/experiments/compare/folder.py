"""A comparison on disk. `comparison.json` lists what was asked for, and each run has a folder under `runs`.

A run's `result.json` is written last and atomically, so a run without one has not happened.
"""

import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from policygrad.errors import UsageError
from policygrad.experiments.compare.results import Comparison, Run
from policygrad.experiments.settings import Seeds
from policygrad.experiments.training_job import Finished
from policygrad.io import checkpoint, metrics
from policygrad.io.atomic import replacing
from policygrad.io.config import write_toml
from policygrad.io.folders import INDEX_NAME, require_unused
from policygrad.runs import CONFIG_NAME

RESULT_NAME = "result.json"
LONGEST_FILE_NAME = 60

Stored = TypeVar("Stored")
Record = dict[str, Any]


class Cell(msgspec.Struct):
    variant: str
    env: str
    seeds: Seeds


class Index(msgspec.Struct):
    steps: int
    episodes: int
    cells: list[Cell]
    format: Literal[1] = 1

    @property
    def budget(self) -> Record:
        return {"steps": self.steps, "episodes": self.episodes}


class Result(msgspec.Struct):
    settings: dict[str, Record]
    score: float | None = None
    steps: int = 0
    seconds: float = 0.0
    capped: int = 0
    error: str | None = None
    cost: float | None = None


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
    """Safe on any system. Where more than a colon is lost, a checksum keeps names apart."""
    safe = re.sub(r"(?a)[^\w.=-]|^\.|\.$", "-", name)[:LONGEST_FILE_NAME]
    return safe if safe == name.replace(":", "-") else f"{safe}-{zlib.crc32(name.encode()):08x}"


def enter(folder: Path, asked: Index, variants: Mapping[str, Record], envs: Mapping[str, Record]) -> None:
    """Add `asked` to the folder's index, unless a finished run there gave a name another meaning."""
    if is_comparison(folder):
        cells = {(cell.variant, cell.env): cell for cell in read_json(folder / INDEX_NAME, Index).cells}
    else:
        require_unused(folder, checkpoint.FILE_NAME)
        cells = {}
    for cell in asked.cells:
        names = cell.variant, cell.env
        cells[names] = Cell(*names, max(cell.seeds, cells.get(names, cell).seeds))
    owners: dict[str, tuple[str, str]] = {}
    for names in cells:
        other = owners.setdefault(str(run_folder(folder, *names, 0)).lower(), names)
        if other != names:
            raise UsageError(
                f"{' on '.join(other)} and {' on '.join(names)} would share a folder. Rename one."
            )
    index = Index(asked.steps, asked.episodes, list(cells.values()))
    for run in read_runs(folder, index).runs:
        if run.score is not None:
            require_same(folder, "the budget", run.settings.get("budget", {}), asked.budget)
            for kind, name, records in ("variant", run.variant, variants), ("env", run.env, envs):
                fix = "Give the new one another name, or give --out a new folder."
                require_same(folder, name, run.settings.get(kind, {}), records.get(name, {}), fix)
    write_json(folder / INDEX_NAME, index)


def require_same(
    folder: Path, name: str, stored: Record, given: Record, fix: str = "Give --out a new folder."
) -> None:
    for key, now in given.items():
        was = stored.get(key, "unset")
        if was != now and not (key == "first_steps" and None in (was, now)):
            changes = {"code": "its code has changed", "first_steps": "it now behaves differently"}
            change = changes.get(key, f"{key} was {was}, and is now {now}")
            raise UsageError(f"{folder} holds results from before {name} changed: {change}. {fix}")


def store(run: Run, settings: dict[str, Record], outcome: Finished | str) -> None:
    """Write a run that has finished, or the error of one that has failed."""
    try:
        if isinstance(outcome, str):
            return write_json(run.folder / RESULT_NAME, Result(settings, error=outcome))
        header = outcome.policy.header
        outcome.policy.write(run.folder / checkpoint.FILE_NAME)
        config = {"env": header.env or "none", "seed": run.seed, "steps": settings["budget"]["steps"]}
        config |= {key: value for key, value in settings["variant"].items() if key != "code"}
        write_toml(run.folder / CONFIG_NAME, config)
        table = metrics.MetricsFile(run.folder / metrics.FILE_NAME, keep_until_step=-1)
        for row in outcome.rows:
            table.append(row)
        result = Result(
            settings, outcome.score, header.steps, header.seconds, outcome.capped, cost=outcome.cost
        )
        write_json(run.folder / RESULT_NAME, result)
    except OSError as error:
        raise UsageError(
            f"Cannot write in {run.folder}: {error.strerror}. The earlier runs are kept."
        ) from None


def read_json(path: Path, kind: type[Stored]) -> Stored:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not as policygrad wrote it ({error}). Move it away to go on.") from None


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(msgspec.to_builtins(value), indent=1), "utf-8")
