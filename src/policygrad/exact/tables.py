"""Checks that turn a user's tables into float64 arrays, and name the state and action at fault."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from policygrad.errors import UsageError

Table: TypeAlias = NDArray[np.float64]

AXES = ("state", "action", "next state")
# Lets float32 tables through. Whatever passes is rescaled to sum to 1.
SUM_TOLERANCE = 1e-5
MAX_DENSE_ENTRIES = 10**8


def numbers(name: str, values: Any) -> Table:
    """A float64 copy of `values`, all finite."""
    try:
        table = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{name} must be a table of numbers. {_irregularity(values)}") from None
    if not np.isfinite(table).all():
        index = np.argwhere(~np.isfinite(table))[0]
        raise UsageError(f"{name}{at(index)} is {table[tuple(index)]}. Expected a finite number.")
    return table


def shaped(name: str, values: Any, shape: tuple[int, ...]) -> Table:
    table = numbers(name, values)
    if table.shape != shape:
        axes = ", ".join(AXES[: len(shape)])
        raise UsageError(f"{name} must have shape {shape}, as [{axes}], and not {table.shape}.")
    return table


def distributions(name: str, table: Table) -> Table:
    """`table`, if its last axis holds probabilities."""
    if (table < 0).any():
        index = np.argwhere(table < 0)[0]
        raise UsageError(f"{name}{at(index)} is {table[tuple(index)]:g}. A probability cannot be negative.")
    return table / _sums_near_one(name, table.sum(-1))[..., None]


def transition_rows(transitions: Any) -> sparse.csr_array:
    """Probabilities as a sparse [s * n_actions + a, s'], from that or from [s, a, s'], dense or sparse."""
    is_sparse = sparse.issparse(transitions)
    table = transitions if is_sparse else numbers("transitions", transitions)
    shape = table.shape
    cube = len(shape) == 3 and shape[0] == shape[2]
    if 0 in shape or not (cube or (is_sparse and len(shape) == 2 and shape[0] % shape[1] == 0)):
        raise UsageError(
            f"transitions must be [state, action, next state], and not of shape {shape}. "
            "A sparse matrix has one row for each state and action, at state * n_actions + action."
        )
    n_states = shape[-1]
    rows = sparse.csr_array(table.reshape((-1, n_states)), dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    for entry in np.flatnonzero(~(rows.data > 0))[:1]:
        row = np.searchsorted(rows.indptr, entry, side="right") - 1
        index = *divmod(row, rows.shape[0] // n_states), rows.indices[entry]
        raise UsageError(f"transitions{at(index)} is {rows.data[entry]:g}. Expected a probability.")
    sums = _sums_near_one("transitions", rows.sum(1).reshape(n_states, -1))
    rows.data /= np.repeat(sums.ravel(), np.diff(rows.indptr))
    return rows


def check_dense_size(name: str, entries: int, instead: str) -> None:
    if entries > MAX_DENSE_ENTRIES:
        raise UsageError(f"{name} would hold {entries:,} numbers, over {MAX_DENSE_ENTRIES:,}. {instead}")


def at(index: Any) -> str:
    place = ", ".join(f"{axis} {position}" for axis, position in zip(AXES, index, strict=False))
    return f" at {place}" if place else ""


def _sums_near_one(name: str, sums: Table) -> Table:
    for index in np.argwhere(np.abs(sums - 1) > SUM_TOLERANCE)[:1]:
        raise UsageError(f"The probabilities of {name}{at(index)} sum to {sums[tuple(index)]:.9g}, not to 1.")
    return sums


def _irregularity(values: Any) -> str:
    """Where nested lists first fail to be a block of numbers."""
    level: list[tuple[tuple[int, ...], Any]] = [((), values)]
    while all(isinstance(item, list | tuple | np.ndarray) for _, item in level):
        first: Sequence[Any] = level[0][1]
        for index, item in level:
            if len(item) != len(first):
                return f"The row{at(index)} has length {len(item)}, and the first has length {len(first)}."
        level = [((*index, n), entry) for index, item in level for n, entry in enumerate(item)]
    for index, item in level:
        try:
            float(item)
        except (TypeError, ValueError, OverflowError):
            return f"The entry{at(index)} is {item!r:.40}."
    return "Its rows differ in shape."
