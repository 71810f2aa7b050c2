"""Finds the first number in a batch that is not finite, before anything learns from it."""

from typing import Any

from policygrad.batch import Batch
from policygrad.errors import UsageError

FIELDS = ("observation", "action", "next_observation", "reward", "cost")
NO_FAULT = -1


def first_fault(batch: Batch, xp: Any) -> Any:
    """An index into [time, env, field], or `NO_FAULT`. `xp` is NumPy or `jax.numpy`."""
    shape = batch.mask.shape

    def faulty(field: Any) -> Any:
        arrays = field if isinstance(field, tuple) else [] if field is None else [field]
        flags = [
            ~xp.isfinite(array).reshape(*shape, -1).all(-1) for array in arrays if array.dtype.kind == "f"
        ]
        return xp.stack([xp.zeros(shape, bool), *flags]).any(0)

    faults = xp.stack([faulty(getattr(batch, name)) for name in FIELDS], -1).ravel()
    return xp.where(faults.any(), faults.argmax(), NO_FAULT)


def fault_error(fault: int, n_envs: int, steps_before: int, first_env: int = 0) -> UsageError:
    """`steps_before` counts each environment's steps before the batch, whose first column is `first_env`."""
    cell, field = divmod(fault, len(FIELDS))
    row, env = divmod(cell, n_envs)
    name, step = FIELDS[field], steps_before + row + 1
    if name == "action":
        return UsageError(
            f"The policy's action at step {step} is not finite. Training diverged: lower the learning rate."
        )
    when = f"from the reset before step {step}" if name == "observation" else f"at step {step}"
    return UsageError(
        f"Environment {first_env + env} returned NaN or infinity in its {name.removeprefix('next_')} {when}. "
        "Nothing was learned from this rollout."
    )
