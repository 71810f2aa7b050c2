"""The runs of a comparison, and their statistics."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policygrad.experiments import statistics
from policygrad.experiments.plain import plain
from policygrad.experiments.statistics import Estimate
from policygrad.io import metrics

UNEVEN_STEPS = 1.1  # a variant that overshoots the budget by this factor is pointed out


@dataclasses.dataclass(frozen=True)
class Run:
    """One seed. It has a `score` if it finished, an `error` if it failed, and neither if it is yet to run."""

    variant: str
    env: str
    seed: int
    folder: Path  # of a finished run, a run folder that `eval`, `export` and `report` read
    score: float | None = None  # the mean return of the final policy on fresh episodes
    steps: int = 0
    seconds: float = 0.0  # of training
    capped: int = 0  # episodes of the evaluation that never ended
    error: str | None = None
    cost: float | None = None  # of an episode late in training, for a method with a cost limit
    settings: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    @property
    def curve(self) -> dict[str, np.ndarray]:
        """Each column of the run's metrics, such as `steps`, `seconds` and `return`, read from disk."""
        if self.score is None:
            return {}
        return metrics.read_columns(self.folder / metrics.FILE_NAME)


class Summary(NamedTuple):
    """One variant on one environment. Its figures are of the finished runs, and NaN if there are none."""

    variant: str
    env: str
    scores: np.ndarray
    failed: int
    missing: int
    mean: Estimate
    iqm: Estimate
    seconds: float  # the median of a run


class Improvement(NamedTuple):
    """The chance that a run of `first` outscores one of `second`: on `env`, or with None on average."""

    first: str
    second: str
    env: str | None
    probability: Estimate


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Prints as a table."""

    folder: Path
    steps: int
    episodes: int
    runs: list[Run]

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(run.variant for run in self.runs))

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(run.env for run in self.runs))

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if run.error is not None]

    @functools.cached_property
    def summaries(self) -> dict[tuple[str, str], Summary]:
        """By variant and environment."""
        return {names: _summarise(*names, runs) for names, runs in self._cells.items()}

    @functools.cached_property
    def improvements(self) -> list[Improvement]:
        found = []
        scores = {names: summary.scores for names, summary in self.summaries.items() if len(summary.scores)}
        for first, second in itertools.combinations(self.variants, 2):
            chances = {
                env: statistics.probability_of_improvement(scores[first, env], scores[second, env])
                for env in self.envs
                if (first, env) in scores and (second, env) in scores
            }
            found += [Improvement(first, second, env, chance) for env, chance in chances.items()]
            if len(chances) == len(self.envs) > 1:
                found.append(Improvement(first, second, None, statistics.average(list(chances.values()))))
        return found

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the figures."""
        counts = [len(summary.scores) for summary in self.summaries.values() if len(summary.scores)]
        notes = [statistics.caution(min(counts))] if counts else []
        for (variant, env), runs in self._cells.items():
            notes += [f"{variant} on {env}: {note}" for note in self._notes_on(variant, env, runs)]
        return [note for note in notes if note]

    def _notes_on(self, variant: str, env: str, runs: list[Run]) -> Iterable[str]:
        summary = self.summaries[variant, env]
        if summary.failed and len(summary.scores):
            yield f"{summary.failed} of {len(runs)} runs failed. The figures leave them out, and may flatter."
        if summary.missing:
            yield f"{summary.missing} of {len(runs)} runs are not done."
        if len(summary.scores) >= statistics.FEWEST_RUNS and not np.ptp(summary.scores):
            unseen = 1 - (1 - statistics.CONFIDENCE) ** (1 / len(summary.scores))
            yield f"every run scored the same, yet up to {unseen:.0%} of other seeds may not."
        if (most := max(run.steps for run in runs)) > UNEVEN_STEPS * self.steps:
            yield f"whole rollouts took up to {most:,} steps, which is well over the budget."
        if costs := [run.cost for run in runs if run.cost is not None]:
            yield f"an episode cost {shown(statistics.mean(costs))} late in training, which no score counts."
        if capped := sum(run.capped for run in runs):
            yield f"{capped} episodes of evaluation never ended, and were stopped."

    @functools.cached_property
    def _cells(self) -> dict[tuple[str, str], list[Run]]:
        cells: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            cells.setdefault((run.variant, run.env), []).append(run)
        return cells

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for what is not known."""
        fields = ("variant", "env", "seed", "score", "steps", "seconds", "error", "folder")
        return plain(
            {
                "steps": self.steps,
                "episodes": self.episodes,
                "confidence": statistics.CONFIDENCE,
                "summaries": list(self.summaries.values()),
                "improvements": self.improvements,
                "notes": self.notes,
                "runs": [{name: getattr(run, name) for name in fields} for run in self.runs],
            }
        )

    def __str__(self) -> str:
        heading = (
            f"Return after {self.steps:,} steps, on {self.episodes} fresh episodes a run. "
            f"Brackets are {statistics.CONFIDENCE:.0%} intervals over runs."
        )
        parts = [heading, *map(self._table_of, self.envs), _aligned(self.chances)]
        return "\n\n".join(filter(None, [*parts, self._list_of_failures(), "\n".join(self.notes)]))

    def _table_of(self, env: str) -> str:
        rows = [[env, "runs", "mean", "interquartile mean", "seconds a run"]]
        for summary in self.summaries.values():
            if summary.env == env:
                done, undone = len(summary.scores), summary.failed + summary.missing
                figures = [shown(summary.mean), shown(summary.iqm), f"{summary.seconds:.1f}" if done else "-"]
                rows.append(
                    [summary.variant, f"{done} of {done + undone}" if undone else f"{done}", *figures]
                )
        return _aligned(rows)

    @property
    def chances(self) -> list[list[str]]:
        """The improvements as a table of text, with its header. Empty if there are none."""
        cells: dict[str, dict[str | None, str]] = {}
        for first, second, env, probability in self.improvements:
            cells.setdefault(f"{first} beats {second}", {})[env] = shown(probability, 2)
        columns = [*self.envs, *[None] * (len(self.envs) > 1)]
        rows = [[pair, *(row.get(env, "-") for env in columns)] for pair, row in cells.items()]
        return [["Probability that", *(env or "average" for env in columns)], *rows] if rows else []

    @property
    def alike_failures(self) -> dict[tuple[str, str, str], list[Run]]:
        """By variant, environment and the error's last line."""
        alike: dict[tuple[str, str, str], list[Run]] = {}
        for run in self.failures:
            alike.setdefault((run.variant, run.env, last_line(run.error or "")), []).append(run)
        return alike

    def _list_of_failures(self) -> str:
        return "\n".join(
            f"Failed: {variant} on {env}, seed {', '.join(str(run.seed) for run in runs)}: {error}\n"
            f"  The whole error is in {runs[0].folder}"
            for (variant, env, error), runs in self.alike_failures.items()
        )


def _summarise(variant: str, env: str, runs: list[Run]) -> Summary:
    finished = [run for run in runs if run.score is not None]
    scores, failed = np.array([run.score for run in finished]), sum(run.error is not None for run in runs)
    counted = variant, env, scores, failed, len(runs) - len(finished) - failed
    if not finished:
        unknown = Estimate(math.nan, math.nan, math.nan)
        return Summary(*counted, unknown, unknown, math.nan)
    seconds = float(np.median([run.seconds for run in finished]))
    return Summary(*counted, statistics.mean(scores), statistics.interquartile_mean(scores), seconds)


def shown(estimate: Estimate, decimals: int | None = None) -> str:
    """By default with four significant digits, or more where the interval is narrower than that."""
    value, low, high = estimate
    if math.isnan(value):
        return "-"
    if decimals is None:
        size, width = np.nanmax(np.abs(estimate)), high - low
        scale = min(size, 100 * width) if width > 1e-9 * size else size
        decimals = max(3 - math.floor(math.log10(scale or 1)), 0)
    return f"{value:.{decimals}f}" + (
        "" if math.isnan(low) else f" [{low:.{decimals}f}, {high:.{decimals}f}]"
    )


def last_line(error: str) -> str:
    return error.strip().rpartition("\n")[2]


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
