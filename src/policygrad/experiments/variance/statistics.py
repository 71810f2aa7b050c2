"""What independent estimates of one vector, shaped [sample, coordinate], say of their spread and mean."""

import numpy as np
from scipy import special

from policygrad.experiments.statistics import TAIL, Estimate

MAX_COORDINATES = 2**13


def exactly(value: float | np.floating) -> Estimate:
    return Estimate(*[float(value)] * 3)


def total_variance(samples: np.ndarray) -> Estimate:
    """The trace of the covariance. Its interval is even on a log scale, since squares are skewed."""
    n = len(samples)
    squares = ((samples - samples.mean(0, np.float64)) ** 2).sum(1) * n / (n - 1)
    value = squares.mean()
    factor = np.exp(_quantile(n) * squares.std(ddof=1) / np.sqrt(n) / value) if value else 1.0
    return Estimate(float(value), float(value / factor), float(value * factor))


def length_of_mean(samples: np.ndarray) -> Estimate:
    """|E x|. The length of the samples' own mean would overstate it, because noise has a length too.

    The mean of x_i . x_j over pairs i != j is unbiased for |E x|^2, and the jackknife gives its error.
    """
    n, samples = len(samples), samples.astype(np.float64)
    with_others = np.einsum("ij,ij->i", samples, samples.sum(0) - samples)
    square = with_others.sum() / (n * (n - 1))
    without_each = (with_others.sum() - 2 * with_others) / ((n - 1) * (n - 2))
    margin = _quantile(n) * np.sqrt((n - 1) * without_each.var())
    square = max(square, 0)
    return Estimate(*np.sqrt([square, max(square - margin, 0), square + margin]).tolist())


def shortened(vectors: np.ndarray) -> np.ndarray:
    """Long vectors folded with fixed random signs, which keeps dot products to within about 2%."""
    size = vectors.shape[-1]
    if size <= MAX_COORDINATES:
        return vectors
    signed = vectors * (1 - 2 * np.random.default_rng(0).integers(2, size=size, dtype=np.int8))
    padded = np.pad(signed, [(0, 0)] * (vectors.ndim - 1) + [(0, -size % MAX_COORDINATES)])
    return padded.reshape(*vectors.shape[:-1], -1, MAX_COORDINATES).sum(-2)


def _quantile(n: int) -> float:
    return float(special.stdtrit(n - 1, 1 - TAIL))
