"""The settings of cloning."""

import dataclasses
from typing import Annotated

from msgspec import Meta

from policygrad.errors import UsageError
from policygrad.models.architecture import Architecture
from policygrad.settings import Count, Positive, Whole, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class CloneSettings(Architecture):
    log_std_init: float | None = -0.5
    seed: Whole = setting(0, "Seed of the split, the weights and the minibatches.")
    held_out: Annotated[float, Meta(gt=0, le=0.5)] = setting(0.1, "Share of the steps kept out of training.")
    learning_rate: Positive = setting(3e-3, "Adam's first step size. It falls when the held-out loss stalls.")
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = setting(256, "Steps in a minibatch.")
    max_updates: Count = setting(20_000, "Most minibatches to learn from.")
    patience: Count = setting(8, "Stop after this many checks in a row without a lower held-out loss.")
    min_std: Positive = setting(0.01, "Least deviation of an action, as a share of its spread in the data.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.squash:
            raise UsageError("A clone cannot be squashed, since tanh never reaches an action on a bound.")
