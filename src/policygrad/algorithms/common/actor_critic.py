"""What actors with a critic share: the critic's shape, and a safe start from a policy that is good."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.base import Algorithm
from policygrad.maths.distributions import Distribution
from policygrad.maths.statistics import masked_mean
from policygrad.models.architecture import Activation, Architecture, Widths
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor
from policygrad.settings import Count, NonNegative, Whole, setting


class Anchor(NamedTuple):
    """What the starting policy would do at each sample, and how strongly to stay near that."""

    start: Distribution
    weight: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(Algorithm):
    FINE_TUNING: ClassVar[dict[str, Any]]  # the defaults where training starts from a policy

    critic_hidden: Widths | None = setting(None, "Widths of the critic's layers. By default the actor's.")
    critic_activation: Activation | None = setting(None, "The critic's nonlinearity. By default the actor's.")
    critic_warmup: Whole | None = setting(
        None, "Steps for which only the critic learns. By default none, unless training starts from a policy."
    )
    anchor_coef: NonNegative | None = setting(
        None,
        "Weight of a KL pull toward the starting policy. By default only SAC and MPO use one, with --init.",
    )
    anchor_half_life: Count | None = setting(25_000, "Steps in which that pull halves.")

    @property
    def critic_architecture(self) -> Architecture:
        hidden = self.hidden if self.critic_hidden is None else self.critic_hidden
        return dataclasses.replace(self, hidden=hidden, activation=self.critic_activation or self.activation)

    def starting_from(self, source: Architecture) -> Self:
        critic = self.critic_architecture
        unset = {name for name in self.FINE_TUNING if name not in self.given}
        # For these two, None asks for the default, as in a run's own config.toml.
        unset |= {name for name in ("critic_warmup", "anchor_coef") if getattr(self, name) is None}
        return dataclasses.replace(
            super().starting_from(source),
            critic_hidden=critic.hidden,
            critic_activation=critic.activation,
            **{name: value for name, value in self.FINE_TUNING.items() if name in unset},
        )

    def after_warmup(self, steps: Array, improved: Any, unchanged: Any) -> Any:
        """A new critic's advice is noise, and following it would undo a good policy."""
        if not self.critic_warmup:
            return improved
        warm = steps >= float(self.critic_warmup)
        return jax.tree.map(lambda new, old: jnp.where(warm, new, old), improved, unchanged)

    def anchor(self, start: Actor | None, inputs: Inputs, mask: Array, steps: Array) -> Anchor | None:
        if start is None or not self.anchor_coef:
            return None
        fading = 1.0 if self.anchor_half_life is None else 0.5 ** (steps / float(self.anchor_half_life))
        return Anchor(start(inputs), jnp.full(mask.shape, self.anchor_coef * fading))

    def pull(self, anchor: Anchor | None, new: Distribution, mask: Array) -> Array | float:
        """weight * E KL(start || p'), to be added to an actor's loss."""
        return 0.0 if anchor is None else masked_mean(anchor.weight * anchor.start.kl(new), mask)
