"""What actors with a critic share: the critic's shape, and a safe start from a policy that is good."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.base import Algorithm
from policygrad.maths.distributions import Distribution
from policygrad.maths.statistics import masked_mean
from policygrad.models.architecture import Activation, Architecture, Widths
from policygrad.settings import NonNegative, Whole, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(Algorithm):
    WARMUP_STEPS: ClassVar[int]

    critic_hidden: Widths | None = setting(None, "Widths of the critic's layers. By default the actor's.")
    critic_activation: Activation | None = setting(None, "The critic's nonlinearity. By default the actor's.")
    critic_warmup: Whole | None = setting(
        None, "Steps for which only the critic learns. By default none, unless training starts from a policy."
    )
    anchor_coef: NonNegative = setting(
        0.0, "Weight of a KL pull toward the policy that training started from."
    )

    @property
    def critic_architecture(self) -> Architecture:
        hidden = self.hidden if self.critic_hidden is None else self.critic_hidden
        return dataclasses.replace(self, hidden=hidden, activation=self.critic_activation or self.activation)

    def starting_from(self, source: Architecture) -> Self:
        critic = self.critic_architecture
        return dataclasses.replace(
            super().starting_from(source),
            critic_hidden=critic.hidden,
            critic_activation=critic.activation,
            critic_warmup=self.WARMUP_STEPS if self.critic_warmup is None else self.critic_warmup,
        )

    def after_warmup(self, steps: Array, improved: Any, unchanged: Any) -> Any:
        """A new critic's advice is noise, and following it would undo a good policy."""
        if not self.critic_warmup:
            return improved
        warm = steps >= float(self.critic_warmup)
        return jax.tree.map(lambda new, old: jnp.where(warm, new, old), improved, unchanged)

    def pull(self, anchor: Distribution | None, new: Distribution, mask: Array) -> Array | float:
        """anchor_coef * E KL(anchor || p'), to be added to an actor's loss."""
        return 0.0 if anchor is None else self.anchor_coef * masked_mean(anchor.kl(new), mask)
