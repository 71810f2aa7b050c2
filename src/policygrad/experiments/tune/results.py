"""The trials of a study, and the verdict on its winner."""

import collections
import dataclasses
import shlex
from pathlib import Path
from typing import Any, Literal

import numpy as np

from policygrad.algorithms.common.base import Algorithm
from policygrad.experiments import statistics
from policygrad.experiments.compare.results import Comparison, last_line
from policygrad.experiments.plain import plain

CONFIG_NAME = "best.toml"
DEFAULTS = "defaults"
COST_TOLERANCE = 1.1

State = Literal["finished", "pruned", "over its cost limit", "failed"]


@dataclasses.dataclass(frozen=True)
class Trial:
    number: int
    settings: dict[str, Any]  # those that it changes
    state: State
    score: float | None = None
    returns: dict[int, float] = dataclasses.field(default_factory=dict)  # by tenths of the budget
    error: str | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.number}" if self.number else DEFAULTS

    def __str__(self) -> str:
        news = {"finished": f"{self.score or 0:.5g}", "failed": f"failed. {last_line(self.error or '')}"}
        return f"{self.name}: {news.get(self.state, self.state)}"


def winner_of(trials: list[Trial]) -> Trial | None:
    """The best challenger of the defaults. Of equal scores, the one that learned soonest."""
    finished = [trial for trial in trials if trial.state == "finished" and trial.settings]
    return max(finished, key=lambda trial: (trial.score, sum(trial.returns.values())), default=None)


def is_unsafe(algorithm: Algorithm, costs: list[float | None]) -> bool:
    """A search for return alone would favour whichever settings ignore a cost limit."""
    known = [cost for cost in costs if cost is not None]
    return bool(known and np.mean(known) > COST_TOLERANCE * getattr(algorithm, "cost_limit", np.inf))


def judge(check: Comparison | None, tuned: Algorithm) -> tuple[bool, str]:
    """Whether the winner should replace the defaults, and why."""
    if check is None:
        return False, "No trial with other settings reached the end."
    winner, defaults = check.summaries.values()
    if winner.failed > defaults.failed or not len(winner.scores):
        return False, f"The winner failed on {winner.failed} of the fresh seeds."
    if is_unsafe(tuned, [run.cost for run in check.runs if run.variant == winner.variant]):
        return False, "On fresh seeds, the winner is over its cost limit."
    if not len(defaults.scores):
        return True, "The defaults failed on every fresh seed."
    chance = statistics.probability_of_improvement(winner.scores, defaults.scores)
    ahead = bool(winner.mean.value > defaults.mean.value)
    if np.isnan(chance.low):
        return ahead, "There are too few fresh seeds to tell the winner from the defaults."
    if chance.low > 0.5 and ahead:
        return True, "The winner beats the defaults on fresh seeds."
    if chance.high < 0.5 and not ahead:
        return False, "The winner is worse than the defaults on fresh seeds: its trial was lucky."
    return ahead, "On fresh seeds, the winner is not clearly better or worse than the defaults."


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Prints as a summary."""

    folder: Path
    trials: list[Trial]
    winner: Trial | None
    check: Comparison | None  # of the winner and the defaults, on seeds that no trial used
    verdict: str
    improved: bool  # whether `algorithm` has the winner's settings, rather than the defaults
    algorithm: Algorithm
    command: list[str]  # that trains with them

    @property
    def config(self) -> Path:
        return self.folder / CONFIG_NAME

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return plain(
            {
                "verdict": self.verdict,
                "improved": self.improved,
                "config": self.config,
                "settings": self.algorithm.to_dict(),
                "winner": self.winner and self.winner.number,
                "trials": [dataclasses.asdict(trial) for trial in self.trials],
                "check": self.check and self.check.to_dict(),
            }
        )

    def __str__(self) -> str:
        states = collections.Counter(trial.state for trial in self.trials)
        lines = [f"{len(self.trials)} trials: {', '.join(f'{n} {state}' for state, n in states.items())}."]
        lines += [f"  {trial}" for trial in self.trials if trial.state == "failed"]
        if self.winner:
            lines += [
                f"\nThe winner is {self.winner.name}, which scored {self.winner.score:.5g} on its one seed:"
            ]
            lines += [f"  {name} = {value}" for name, value in self.winner.settings.items()]
            lines += [f"\n{self.check}"]
        held = "the winner's settings, which did better" if self.improved else "the defaults"
        lines += [
            f"\n{self.verdict}",
            f"{self.config} holds {held}. To use them:",
            f"  {shlex.join(self.command)}",
        ]
        return "\n".join(lines)
