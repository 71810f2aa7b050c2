"""Solves x = b + K x and its transpose, for a sparse K >= 0 whose powers vanish, such as gamma M."""

import functools

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from policygrad.errors import UsageError
from policygrad.exact.tables import Table

ALWAYS_FACTORED = 600  # states: even dense factors are quick
# The widest mean band that is worth factoring, over the root of the number of states. A grid's is under 1.
MAX_BAND = 3.0
ROUNDS, ROUND_STEPS = 1000, 100
TOLERANCE = 1e-14


class Resolvent:
    """(I - K)^-1: by sparse factors where they stay sparse, as on chains and grids, and else by iteration."""

    def __init__(self, kernel: sparse.csr_array) -> None:
        self._matrix = sparse.eye_array(kernel.shape[0], format="csr") - kernel
        self._factors = None
        if kernel.shape[0] <= ALWAYS_FACTORED or _is_narrow(self._matrix):
            # The diagonal dominates, so pivoting would only add fill.
            self._factors = linalg.splu(self._matrix.tocsc(), diag_pivot_thresh=0)

    def backward(self, b: Table) -> Table:
        """sum_t K^t b: what is yet to come from each state."""
        return self._factors.solve(b) if self._factors else _iterate(self._matrix, b, np.inf)

    def forward(self, b: Table) -> Table:
        """sum_t (K^T)^t b: what arrives at each state."""
        return self._factors.solve(b, trans="T") if self._factors else _iterate(self._matrix.T, b, 1)


def _is_narrow(matrix: sparse.csr_array) -> bool:
    """Whether the states can be ordered so that each links only to near ones. Random graphs cannot."""
    size = matrix.shape[0]
    # A state that very many enter, such as a start or an end, is factored last and fills nothing in.
    hubs = np.bincount(matrix.indices, minlength=size) > 10 * np.sqrt(size)
    if hubs.sum() > np.sqrt(size):
        return False
    links = abs(matrix[~hubs][:, ~hubs])
    links = links + links.T
    position = np.argsort(csgraph.reverse_cuthill_mckee(links, symmetric_mode=True))
    earliest = np.minimum.reduceat(position[links.indices], links.indptr[:-1])
    return bool((position - earliest).mean() <= MAX_BAND * np.sqrt(size))


def _iterate(matrix: sparse.sparray, b: Table, order: float) -> Table:
    """BiCGSTAB is quick but can break down. Then sweeps x <- b + K x take over, which contract in `order`."""

    def size(vector: Table) -> float:
        return float(np.linalg.norm(vector, order))

    x = np.zeros_like(b)
    for _ in range(ROUNDS):
        residual = b - matrix @ x
        error = size(residual)
        if error <= TOLERANCE * (size(b) + size(x)):
            return x
        with np.errstate(all="ignore"):
            step = _bicgstab(matrix, residual / error) * error
            if size(residual - matrix @ step) < error / 2:
                x += step
                continue
        for _ in range(4 * ROUND_STEPS):
            x += b - matrix @ x
    raise UsageError("This MDP is too large to factor and mixes too slowly to iterate on. Lower gamma.")


def _bicgstab(matrix: sparse.sparray, b: Table) -> Table:
    """One round. SciPy's wakes BLAS's threads for every dot product, which crawls on a busy machine."""
    dot = functools.partial(np.einsum, "i,i")
    x, residual, direction = np.zeros_like(b), b, b
    size = rho = dot(b, b)
    for _ in range(ROUND_STEPS):
        moved = matrix @ direction
        alpha = rho / dot(b, moved)
        residual = residual - alpha * moved
        smoothed = matrix @ residual
        omega = dot(smoothed, residual) / (dot(smoothed, smoothed) or 1)
        x += alpha * direction + omega * residual
        residual = residual - omega * smoothed
        if not dot(residual, residual) > 1e-16 * size:  # solved, or broken down
            break
        previous, rho = rho, dot(b, residual)
        direction = residual + rho / previous * alpha / omega * (direction - omega * moved)
    return x
