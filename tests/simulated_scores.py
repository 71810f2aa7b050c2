"""Scores whose true statistics are known, and how often the intervals hold them."""

import numpy as np

from policygrad.experiments import statistics

SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "exponential": lambda random, size: -random.exponential(size=size),
    "log-normal": lambda random, size: random.lognormal(size=size),
    "two modes, 50:50": lambda random, size: random.normal(size=size) + 10 * (random.random(size) < 0.5),
    "two modes, 70:30": lambda random, size: random.normal(size=size) + 10 * (random.random(size) < 0.7),
    "half at a ceiling": lambda random, size: np.minimum(random.normal(size=size), 0),
}


def coverage(draw, experiments, runs=10, resamples=statistics.RESAMPLES):
    """Of the mean, the interquartile mean, and the chance of beating a rival half a deviation worse."""
    random = np.random.default_rng(0)
    population = np.sort(draw(random, 400_000))
    gap = population.std() / 2
    chance = np.mean(draw(random, 400_000) > draw(random, 400_000) - gap)
    truths = population.mean(), population[100_000:300_000].mean(), chance
    held = []
    for scores, rival in draw(random, (experiments, 2, runs)):
        estimates = (
            statistics.mean(scores, resamples),
            statistics.interquartile_mean(scores, resamples),
            statistics.probability_of_improvement(scores, rival - gap),
        )
        held.append([low <= truth <= high for truth, (_, low, high) in zip(truths, estimates, strict=True)])
    return np.mean(held, 0)
