"""What a report knows of one run: its settings, its spaces and its metrics."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policygrad.algorithms import ALGORITHMS, algorithm_named
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.io import checkpoint, metrics
from policygrad.io.checkpoint import Checkpoint, Header
from policygrad.io.config import RunSettings, read_toml
from policygrad.runs import CONFIG_NAME

FEWEST_ROWS = 8  # nothing is judged on fewer


class Level(NamedTuple):
    """The return over a stretch of the run."""

    value: float
    error: float  # the standard error of one of its rows
    steps: float

    def exceeds(self, other: "Level", errors: float) -> bool:
        return self.value - other.value > errors * math.hypot(self.error, other.error)


class Course(NamedTuple):
    """Where the return went."""

    first: Level
    best: Level
    last: Level
    lately: Level  # over the last quarter

    @property
    def rose(self) -> bool:
        return self.last.exceeds(self.first, 2)

    def lost(self, share: float, by: Level) -> bool:
        """Whether the return had given back this share of its gain, and more than noise would."""
        lost, gained = self.best.value - by.value, self.best.value - self.first.value
        return self.best.exceeds(by, 4) and lost > max(share * gained, abs(self.best.value) / 10)

    @property
    def collapsed(self) -> bool:
        """Healthy runs dip too, so a fall must be deep or lasting."""
        return self.lost(0.7, self.last) or (self.lost(0.5, self.last) and self.lost(0.5, self.lately))


@dataclasses.dataclass(frozen=True)
class Run:
    path: Path
    algorithm: str
    env: str | None
    settings: dict[str, Any]
    columns: dict[str, np.ndarray]
    header: Header | None = None
    spaces: Spaces | None = None
    unreadable: str | None = None  # what is wrong with the checkpoint

    @classmethod
    def read(cls, path: Path) -> "Run":
        """`path` is a run folder, or a checkpoint alone. Nothing that it names is imported."""
        if not path.is_dir():
            saved = Checkpoint.read(path, only_header=True)
            header = saved.header
            settings = {"seed": header.seed} | header.settings
            return cls(path, header.algorithm, header.env, settings, {}, header, saved.spaces())
        settings = read_toml(path / CONFIG_NAME)
        algorithm, env = str(settings.pop("algorithm", "unknown")), str(settings.pop("env", "none"))
        table = path / metrics.FILE_NAME
        columns = metrics.read_columns(table) if table.exists() else {}
        columns = {name: column[np.isfinite(columns["steps"])] for name, column in columns.items()}
        run = cls(path, algorithm, None if env == "none" else env, settings, columns)
        try:
            saved = Checkpoint.read(path / checkpoint.FILE_NAME, only_header=True)
            return dataclasses.replace(run, header=saved.header, spaces=saved.spaces())
        except UsageError as error:  # the metrics are still worth seeing
            return dataclasses.replace(run, unreadable=str(error).replace(str(path), path.name))

    def __len__(self) -> int:
        return len(self.columns.get("steps", ()))

    def __getitem__(self, name: str) -> np.ndarray:
        """A metric, which is NaN wherever it is not known or is infinite."""
        column = self.columns.get(name)
        return np.full(len(self), np.nan) if column is None else np.where(np.isinf(column), np.nan, column)

    def infinite(self, name: str) -> np.ndarray:
        return np.isinf(self.columns.get(name, np.zeros(len(self))))

    def known(self, name: str) -> np.ndarray:
        return self[name][np.isfinite(self[name])]

    def latest(self, name: str) -> float:
        return float(values[-1]) if len(values := self.known(name)) else math.nan

    @property
    def lately(self) -> slice:
        """The rows by which the run's present state is judged: the last quarter."""
        return slice(-max(len(self) // 4, FEWEST_ROWS // 2), None)

    def recent(self, name: str) -> float:
        """A metric's mean over those rows. It is NaN, and so passes no threshold, if there are too few."""
        values = self[name][self.lately]
        values = values[np.isfinite(values)]
        return float(values.mean()) if len(values) and len(self.known(name)) >= FEWEST_ROWS else math.nan

    def number(self, setting: str) -> float:
        """A setting's value, or NaN if it is not a number."""
        value = self.settings.get(setting)
        return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else math.nan

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """Each setting's default, as a file holds it. Empty unless the algorithm is one of ours."""
        if self.algorithm not in ALGORITHMS:
            return {}
        return RunSettings().to_dict() | algorithm_named(self.algorithm)().to_dict()

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Which rows are the first of a process, and so include compiling. They follow no pause."""
        resumed = np.isnan(self["pause_seconds"]) & ("pause_seconds" in self.columns)
        return resumed | (np.arange(len(self)) == 0)

    @property
    def working_seconds(self) -> np.ndarray:
        """Each row's seconds without compiling: a first row counts as no slower than the median."""
        seconds, steps = (np.diff(self[name], prepend=0) for name in ("seconds", "steps"))
        later = ~self.starts & (steps > 0)
        usual = steps * np.median(seconds[later] / steps[later]) if later.any() else seconds
        return np.where(self.starts, np.minimum(seconds, usual), seconds)

    @property
    def scored(self) -> np.ndarray:
        """The indices of the rows that have a return and its error."""
        return np.flatnonzero(np.isfinite(self["return"] + self["return_error"]))

    def level(self, rows: np.ndarray) -> Level:
        return Level(*(float(self[name][rows].mean()) for name in ("return", "return_error", "steps")))

    @functools.cached_property
    def course(self) -> Course | None:
        """A return that was bought with more cost than the limit allows is not held against later ones."""
        rows = self.scored
        if len(rows) < FEWEST_ROWS:
            return None
        width = max(len(rows) // 20, 3)
        last, allowed = self.level(rows[-width:]), rows[~(self["cost"] > self["cost_limit"])[rows]]
        if len(allowed) < width:
            return None
        sums = np.cumsum(np.append(0, self["return"][allowed]))
        start = (sums[width:] - sums[:-width]).argmax()
        best = self.level(allowed[start : start + width])
        return Course(self.level(allowed[:1]), best, last, self.level(rows[self.lately]))

    @property
    def is_fine_tuning(self) -> bool:
        """Only a run that starts from a policy has its critic warm up by default."""
        return self.number("critic_warmup") > 0

    @property
    def falters(self) -> bool:
        """Whether the return has collapsed, or has failed to rise from that of an untrained policy."""
        course = self.course
        return course is not None and (course.collapsed or not (course.rose or self.is_fine_tuning))

    @property
    def never_varies(self) -> bool:
        """Whether every episode has earned the same, which leaves nothing to learn or to explain."""
        return len(np.unique(self.known("return"))) == 1 and not self.known("return_error").any()
