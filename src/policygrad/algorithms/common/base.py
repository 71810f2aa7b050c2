"""What every algorithm is: settings, and pure functions over an explicit state."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms.common.optimiser import Optimiser
from policygrad.batch import Batch, Metrics
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.models.architecture import Architecture
from policygrad.models.policy import AbstractPolicy, Policy
from policygrad.settings import Count, Fraction, setting

FINAL_RATE = 0.05  # of the initial one; learning goes on at it after a decay
MAX_BATCH_BYTES = 8e9


class Plan(NamedTuple):
    """The shape of the batches that an algorithm wants."""

    n_envs: int
    n_steps: int
    episodes: int | None = None  # if set, a batch has this many columns, each one whole episode
    episodes_per_seed: int = 1  # neighbouring columns that share the environment's random numbers
    costs: bool = False
    staggered: bool = False  # whether episodes of one fixed length must be put out of step


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(Architecture, abc.ABC):
    """A state is a NamedTuple whose first field is `policy`. Nothing here knows of environments or files."""

    gamma: Fraction = setting(0.99, "Discount per step.")
    decay_steps: Count | None = setting(
        None, "Steps over which learning rates fall linearly to a twentieth, where they then stay."
    )
    optimizer: Callable[..., Any] | None = setting(
        None, "A function from a learning rate to an Optax optimiser, in place of Adam."
    )

    @abc.abstractmethod
    def plan(self, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> Plan:
        """`n_envs` is None where the algorithm may choose. Raises `UsageError` for what cannot work."""

    def require_batch_fits(
        self, spaces: Spaces, n_steps: int, n_columns: int, columns: str, floats_each: int = 0
    ) -> None:
        """`floats_each` is what a column needs beside its steps."""
        parts = zip(spaces.observation.parts, spaces.observation_dtypes, strict=True)
        observed = self.frame_stack * sum(part.size * np.dtype(dtype).itemsize for part, dtype in parts)
        size = n_steps * n_columns * (2 * observed + 4 * (spaces.action_size + sum(self.hidden)))
        size += 4 * n_columns * floats_each
        if size > MAX_BATCH_BYTES:
            raise UsageError(
                f"{n_columns:,} {columns} of {n_steps:,} steps need {size / 1e9:,.1f} GB, and the limit is "
                f"{MAX_BATCH_BYTES / 1e9:.0f} GB. Lower n_steps, or use fewer {columns}."
            )

    def init_policy(self, key: Array, spaces: Spaces) -> AbstractPolicy:
        return Policy.create(spaces, self, key)

    @abc.abstractmethod
    def init(self, key: Array, policy: Any, plan: Plan) -> Any:
        """The state that starts from `policy`."""

    @abc.abstractmethod
    def update(self, state: Any, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        """Learn from a batch that `state.policy` collected. Each metric is a scalar."""

    def explorer(self, state: Any) -> AbstractPolicy:
        """The policy that plays the next batch, where the plan asks for whole episodes."""
        return state.policy

    def starting_from(self, source: Architecture) -> Self:
        """These settings, fitted to go on from a policy that `source` shaped."""
        for name in ("recurrent", "frame_stack", "squash", "network"):
            if getattr(self, name) not in (getattr(source, name), self.describe()[name].default):
                raise UsageError(
                    f"The starting policy has {name}={getattr(source, name)}, which cannot change."
                )
        return dataclasses.replace(self, **{name: getattr(source, name) for name in Architecture.describe()})

    @property
    def critic_is_independent(self) -> bool:
        """Whether the new `state.critic` and the rest of an update can be computed on two cores at once."""
        return False

    def decay(self, steps: Array) -> Array:
        """The factor on every learning rate after `steps` steps."""
        if self.decay_steps is None:
            return jnp.ones((), "float32")
        return 1 - (1 - FINAL_RATE) * jnp.minimum(steps / float(self.decay_steps), 1)

    def optimiser(self, rate: float | Array, max_grad_norm: float | None = None) -> Optimiser:
        return Optimiser(rate, max_grad_norm, self.optimizer)
