"""Adds up each episode's return, length and cost, in the environment's own units."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from policygrad.batch import Batch

RECENT_EPISODES = 20


class Tally(NamedTuple):
    """The part of a batch that the logs need, shaped [time, env]."""

    reward: Any
    cost: Any
    done: Any
    mask: Any

    @classmethod
    def of(cls, batch: Batch) -> "Tally":
        return cls(batch.reward, batch.cost, batch.done, batch.mask)

    @classmethod
    def join(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(
            *(None if rows[0] is None else np.concatenate(rows) for rows in zip(*tallies, strict=True))
        )


class Episodes:
    """Totals are rows of return, length and cost."""

    def __init__(self, n_columns: int) -> None:
        self.running = np.zeros((n_columns, 3))
        self.recent = np.zeros((0, 3))  # all that ended in the last tally, and at least the last few

    def add(self, tally: Tally) -> np.ndarray:
        """The totals of the episodes that end in `tally`, in the order of their ends."""
        mask, done = np.asarray(tally.mask), np.asarray(tally.done)
        earlier_ends = np.cumsum(done, axis=0) - done
        n_columns, per_column = len(self.running), done.sum(0)
        first = np.cumsum(per_column + 1) - per_column - 1  # each column also has one unfinished episode
        episode = first + earlier_ends
        size = n_columns + per_column.sum()
        totals = np.zeros((size, 3))
        for index, values in enumerate((tally.reward, mask, tally.cost)):
            if values is not None:
                totals[:, index] = np.bincount(episode.ravel(), np.where(mask, values, 0).ravel(), size)
        totals[first] += self.running
        self.running, ended = totals[first + per_column], totals[episode[done]]
        self.recent = np.concatenate([self.recent, ended])[-max(RECENT_EPISODES, len(ended)) :]
        return ended

    def summary(self, costs: bool) -> dict[str, float]:
        """The metrics of the recent episodes."""
        count = len(self.recent)
        mean, length, cost = self.recent.mean(0).tolist() if count else [math.nan] * 3
        error = self.recent[:, 0].std(ddof=1).item() / math.sqrt(count) if count > 1 else math.nan
        return {"return": mean, "return_error": error, "length": length} | ({"cost": cost} if costs else {})
