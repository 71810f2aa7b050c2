"""Statistics over runs, with 95% intervals that hold for as few as ten.

The last axis of `scores` is the runs. Nothing here depends on their order or on a global generator.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2
RESAMPLES = 4000
FEWEST_RUNS = 5  # with fewer, even the range of the scores holds their median under 90% of the time
ENOUGH_RUNS = 10


class Estimate(NamedTuple):
    """A value and its interval, whose ends are NaN where there are under `FEWEST_RUNS` runs."""

    value: Any
    low: Any
    high: Any


def mean(scores: ArrayLike, resamples: int = RESAMPLES) -> Estimate:
    """The studentised bootstrap, kept within the scores. Unlike the percentile one, it follows a skew."""
    scores = np.sort(np.asarray(scores, float))
    value, spread = scores.mean(-1), scores.std(-1)
    if scores.shape[-1] < FEWEST_RUNS:
        return _bare(value)
    drawn = scores[..., _draws(scores.shape[-1], resamples)]
    # A resample of equal scores has no spread, and stretches the interval to the furthest score.
    ratios = (drawn.mean(-1) - value[..., None]) / (drawn.std(-1) + 1e-9 * spread[..., None] + 1e-100)
    ends = value - np.quantile(ratios, [1 - TAIL, TAIL], axis=-1) * spread
    return Estimate(value, *np.clip(ends, scores[..., 0], scores[..., -1]))


def interquartile_mean(scores: ArrayLike, resamples: int = RESAMPLES) -> Estimate:
    """The mean of the middle half. The percentile bootstrap, widened as Student's t widens the normal."""
    scores = np.sort(np.asarray(scores, float))
    runs = scores.shape[-1]
    weights = 2 * np.diff(np.clip(np.arange(runs + 1) / runs, 0.25, 0.75))  # a quartile may split a run
    if runs < FEWEST_RUNS:
        return _bare(scores @ weights)
    tail = special.ndtr(special.stdtrit(runs - 1, TAIL))
    drawn = scores[..., _draws(runs, resamples)] @ weights
    return Estimate(scores @ weights, *np.quantile(drawn, [tail, 1 - tail], axis=-1))


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The chance that a run of `first` outscores a run of `second`, with a tie as half. Each is a vector.

    The interval holds every chance p that is within 1.96 of its own standard errors of the estimate, with
    Hanley and McNeil's variance made symmetric. A bootstrap would claim certainty whenever no scores overlap.
    """
    first, second = np.asarray(first, float), np.sort(np.asarray(second, float))
    m, n = len(first), len(second)
    wins = (second.searchsorted(first, "left") + second.searchsorted(first, "right")).sum() / 2
    value = float(wins) / (m * n)
    if min(m, n) < FEWEST_RUNS:
        return _bare(value)

    def excess(p: float) -> float:
        variance = p * (1 - p) * (1 + ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))) / (m * n)
        return (p - value) ** 2 - special.ndtri(TAIL) ** 2 * variance

    inside = min(max(value, 1e-12), 1 - 1e-12)
    low, high = (end if value == end else optimize.brentq(excess, inside, end) for end in (0.0, 1.0))
    return Estimate(value, low, high)


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of independent estimates. On each side, their margins add as squares."""
    value, low, high = np.array(estimates, float).T
    below, above = (np.linalg.norm(margin) / len(value) for margin in (value - low, high - value))
    return Estimate(value.mean(), value.mean() - below, value.mean() + above)


def caution(runs: int) -> str | None:
    """What a reader must be told about intervals from this many runs."""
    if runs >= ENOUGH_RUNS:
        return None
    if runs >= FEWEST_RUNS:
        return (
            f"Too few runs ({runs}): the intervals miss more often than they claim. Use {ENOUGH_RUNS} seeds."
        )
    return f"Too few runs ({runs}) for any interval: a difference may be luck. Use {ENOUGH_RUNS} seeds."


def _bare(value: Any) -> Estimate:
    return Estimate(value, value * np.nan, value * np.nan)


@functools.lru_cache(4)
def _draws(runs: int, resamples: int) -> np.ndarray:
    """Rows of indices, drawn with replacement. They ascend, so that a resample of sorted scores is sorted."""
    return np.sort(np.random.default_rng(0).integers(runs, size=(resamples, runs)))
