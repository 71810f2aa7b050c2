"""`metrics.csv`: one row for each iteration."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from policygrad.errors import UsageError
from policygrad.io.atomic import replacing

FILE_NAME = "metrics.csv"


class MetricsFile:
    """Appends rows. A value that is not known is an empty cell, and a new metric adds a column."""

    def __init__(self, path: Path, keep_until_step: int) -> None:
        """Drops the rows after `keep_until_step`, which a killed run wrote after its last checkpoint."""
        self._path = path
        self._columns: list[str] = []
        self._rewrite([], keep_until_step)

    def append(self, metrics: Mapping[str, float]) -> None:
        if new := [name for name in metrics if name not in self._columns]:
            self._rewrite(new, math.inf)
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(_cell(metrics.get(name, math.nan)) for name in self._columns)

    def _rewrite(self, new_columns: list[str], keep_until_step: float) -> None:
        columns, rows = read_metrics(self._path) if self._path.exists() else ([], [])
        self._columns = columns + new_columns
        with replacing(self._path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerows([self._columns] if self._columns else [])
            kept = (row for row in rows if row[columns.index("steps")] <= keep_until_step)
            writer.writerows([*map(_cell, row), *[""] * len(new_columns)] for row in kept)


def read_metrics(path: Path) -> tuple[list[str], list[list[float]]]:
    """The column names and the rows, without a last line that a crash cut off."""
    lines = path.read_text("utf-8-sig", errors="replace").split("\n")[:-1]
    columns, *rows = [row for row in csv.reader(lines) if row] or [[]]
    try:
        if columns and "steps" not in columns:
            raise ValueError("it has no column named steps")
        return columns, [[float(cell or "nan") for cell, _ in zip(row, columns, strict=True)] for row in rows]
    except ValueError as error:
        raise UsageError(f"{path} is not as policygrad wrote it ({error}). Move it away to go on.") from None


def read_columns(path: Path) -> dict[str, np.ndarray]:
    """Each metric by its name, with NaN where it is not known."""
    try:
        names, rows = read_metrics(path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return dict(zip(names, np.array(rows).reshape(len(rows), len(names)).T, strict=True))


def as_number(name: str, value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise UsageError(f"The metric {name!r} must be a number or None, not {value!r}.") from None


def _cell(value: float) -> str:
    return "" if math.isnan(value) else str(int(value)) if float(value).is_integer() else f"{value:.8g}"
