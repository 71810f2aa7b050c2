"""What every collector offers."""

import abc
from collections.abc import Sequence
from typing import Any

from policygrad.batch import Batch
from policygrad.envs.spaces import Spaces
from policygrad.training.acting import FlatPolicy
from policygrad.training.episodes import Tally


class Collector(abc.ABC):
    """Runs a policy in `n_envs` environments, `n_steps` at a time.

    Without `autoreset`, each environment plays one episode after a `reset`, and its later rows are masked.
    """

    n_envs: int
    n_steps: int
    raw = False  # whether batches hold observations in the environment's own units

    @abc.abstractmethod
    def reset(self, seeds: Sequence[int], first_column: int = 0) -> None:
        """Start an episode for each seed. `first_column` is where they will stand in the whole batch."""

    @abc.abstractmethod
    def collect(self, policy: FlatPolicy) -> tuple[Batch, Tally]: ...

    def anchored(self, spaces: Spaces) -> Spaces:
        """`spaces` with origins that suit the observations of the last reset."""
        return spaces

    def metrics(self) -> dict[str, float]:
        """Joined to each iteration's metrics."""
        return {}

    @abc.abstractmethod
    def close(self) -> None: ...

    # What a checkpoint needs in order to go on in mid-episode. None where that cannot be saved.
    carry: Any = None
