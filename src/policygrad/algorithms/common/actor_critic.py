"""What lets an actor and its critic start from a policy that is already good."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.base import Algorithm
from policygrad.maths.distributions import Distribution
from policygrad.maths.statistics import masked_mean
from policygrad.settings import NonNegative, Whole, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(Algorithm):
    critic_warmup: Whole | None = setting(
        None, "Steps for which only the critic learns. By default none, unless training starts from a policy."
    )
    anchor_coef: NonNegative = setting(
        0.0, "Weight of a KL pull toward the policy that training started from."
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
