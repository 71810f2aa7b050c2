"""The settings that decide a policy's shape."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta

from policygrad.settings import Settings, setting

Activation = Literal["tanh", "relu", "silu", "elu"]
Widths = Annotated[tuple[Annotated[int, Meta(ge=1, le=16_384)], ...], Meta(max_length=64)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(Settings):
    hidden: Widths = setting((64, 64), "Widths of the hidden layers.")
    activation: Activation = setting("tanh", "Nonlinearity of the hidden layers.")
    network: Callable[..., Any] | None = setting(
        None, "A function (n_inputs, key) -> Equinox module that replaces the hidden layers."
    )
    recurrent: bool = setting(False, "Give the policy and the critic a GRU memory.")
    frame_stack: Annotated[int, Meta(ge=1, le=1000)] = setting(
        1, "How many of the latest observations the networks see."
    )
    squash: bool = setting(False, "Keep continuous actions in bounds with tanh instead of clipping.")
    state_dependent_std: bool = setting(False, "Let the network, not a free parameter, set the deviation.")
    log_std_init: float | None = setting(
        None,
        "First log-deviation of continuous actions, whose bounds are ±1. By default -0.5 or less.",
    )
    normalize_observations: bool = setting(True, "Standardise observations by running statistics.")
