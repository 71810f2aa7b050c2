"""The measurements as a table, as plain values and as a plot."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policygrad.errors import require
from policygrad.experiments.statistics import Estimate
from policygrad.io.atomic import replacing
from policygrad.io.outputs import explaining_failure, output_path

PLOT_FORMATS = (".png", ".svg", ".pdf")
BLUE, RED, GREY = "#1f6fb2", "#c8452d", "#666666"


class Row(NamedTuple):
    variance: Estimate  # of one batch's estimate, summed over the parameters
    bias: Estimate  # the distance from the estimator's mean to the true gradient
    bias_is_exact: bool


@dataclasses.dataclass(frozen=True)
class Report:
    rows: dict[str, Row]
    gradient_length: Estimate
    reference: str | None  # the unbiased estimator that stands for the true gradient; None if that is exact
    episodes: int
    batches: int
    gamma: float
    max_steps: int

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        rows = [
            {
                "name": name,
                "variance": row.variance._asdict(),
                "bias": row.bias._asdict() | {"exact": row.bias_is_exact},
            }
            for name, row in self.rows.items()
        ]
        fields = {name: value for name, value in vars(self).items() if name != "rows"}
        return fields | {"gradient_length": self.gradient_length._asdict(), "estimators": rows}

    def __str__(self) -> str:
        table = [("estimator", "variance", "95% interval", "bias", "95% interval", "")]
        for name, (variance, bias, is_exact) in self.rows.items():
            biases = ("", "reference") if name == self.reference else _cells(bias)
            if is_exact:
                biases = biases[0], "exact"
            table.append((name, *_cells(variance), *biases, "biased" if bias.low > 0 else ""))
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in table
        ]
        value, interval = _cells(self.gradient_length)
        if self.reference is None:
            truth = f"Bias is the distance from the exact gradient, whose length is {value}."
        else:
            truth = f"Bias is the distance from the reference's mean, whose length is {value} ({interval})."
        if not any(row.variance.value for row in self.rows.values()):
            truth += "\nEvery estimate was 0: no episode had both a reward and a choice of action."
        return "\n".join([self._title(), "", *lines, "", truth])

    def _title(self) -> str:
        return (
            f"{self.batches:,} batches of {self.episodes:,} episodes, "
            f"gamma {self.gamma:g}, at most {self.max_steps:,} steps"
        )

    def plot(self, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Any:
        """A Matplotlib figure, which is also written to `path` if one is given."""
        size = 10, 1.6 + 0.3 * len(self.rows)
        figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True)
        for place, (name, row) in enumerate(self.rows.items()):
            _mark(left, place, row.variance, BLUE)
            if name == self.reference:
                right.annotate(
                    "reference", (0, place), (4, 0), textcoords="offset points", va="center", color=GREY
                )
            else:
                _mark(right, place, row.bias, RED if row.bias.low > 0 else BLUE)
        left.set_yticks(range(len(self.rows)), list(self.rows), parse_math=False)
        left.set_ylim(len(self.rows) - 0.5, -0.5)
        left.set_xscale("log" if all(row.variance.value for row in self.rows.values()) else "linear")
        left.set_xlabel("Variance of one batch's estimate")
        right.set_xlabel("Bias (red where the interval excludes 0)")
        truth = "exact gradient" if self.reference is None else "reference gradient"
        right.axvline(self.gradient_length.value, color=GREY, linestyle="--", label=f"length of the {truth}")
        right.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
        right.set_xlim(left=0)
        for axes in (left, right):
            axes.grid(color="#e6e6e6")
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"Gradient estimators, with 95% intervals: {self._title()}")
        if path is not None:
            path = plot_path(path, overwrite)
            with explaining_failure(path), replacing(path) as draft:
                figure.savefig(draft, dpi=150)
        return figure


def plot_path(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """`path`, if a plot can be drawn there."""
    path = output_path(path, PLOT_FORMATS, overwrite)
    require("matplotlib", "plot")
    return path


def _cells(estimate: Estimate) -> tuple[str, str]:
    value, low, high = (f"{number:,.0f}" if 100 <= number < 1e6 else f"{number:.3g}" for number in estimate)
    return value, f"{low} to {high}"


def _mark(axes: Any, place: int, estimate: Estimate, colour: str) -> None:
    reach = np.abs(np.subtract(estimate[1:], estimate.value))[:, None]
    axes.errorbar(estimate.value, place, xerr=reach, fmt="o", color=colour, capsize=3, clip_on=False)
