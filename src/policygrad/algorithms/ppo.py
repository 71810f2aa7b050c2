"""Proximal Policy Optimization (Schulman et al., 2017).

Several epochs of gradient ascent on one rollout's surrogate, E[ratio * A], where ratio = p'(a|s) / p(a|s).
The surrogate is only good near the policy p that acted, so a sample stops paying once its ratio has moved
by `clip_range` in the direction that its advantage asks for.
That discourages a large KL; it does not bound it.
"""

import dataclasses
from typing import Any, final

import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.on_policy import OnPolicy, Samples
from policygrad.algorithms.common.optimiser import descend
from policygrad.algorithms.common.value_critic import value_loss
from policygrad.batch import Metrics
from policygrad.envs.spaces import Spaces
from policygrad.models.policy import Actor, Policy
from policygrad.settings import NonNegative, Positive, setting

KL_TOLERANCE = 1.5  # epochs stop at this multiple of `target_kl`, as in Stable-Baselines3


def clipped_surrogate(ratio: Array, advantage: Array, clip_range: float) -> Array:
    """min(ratio * A, clip(ratio, 1 - e, 1 + e) * A)."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(OnPolicy):
    """Proximal Policy Optimization: the first choice for a fast simulator."""

    learning_rate: Positive = setting(3e-4, "Adam's step size for the actor.")
    clip_range: Positive = setting(0.2, "How far a probability ratio may move from 1 and still pay.")
    target_kl: Positive | None = setting(None, "End an update early once the KL is well past this.")
    shared_backbone: bool = setting(False, "Make the critic a second head on the actor's network.")
    vf_coef: NonNegative = setting(0.5, "Weight of the value loss on a shared backbone.")

    def loss(self, actor: Actor, samples: Samples) -> tuple[Array, Array | bool]:
        """The loss of a minibatch, and whether to stop."""
        features, _ = actor.network.features(samples.inputs)
        new = actor.distribution(actor.network.head(features), samples.inputs.legal)
        objective = clipped_surrogate(samples.ratio(new), samples.advantage, self.clip_range)
        if self.ent_coef:
            objective += self.ent_coef * new.entropy()
        loss = -samples.mean(objective)
        if actor.value_head is not None:
            loss += self.vf_coef * value_loss(
                actor.value_head(features)[..., 0], samples.target, samples.mask
            )
        if self.target_kl is None:
            return loss, False
        return loss, samples.mean(samples.old.kl(new)) > KL_TOLERANCE * self.target_kl

    def improve(
        self, actor: Actor, carry: Any, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Any, Metrics]:
        rate = self.learning_rate * decay
        optimiser = self.optimiser(rate, self.max_grad_norm)
        actor, carry = descend(
            self.loss,
            actor,
            optimiser,
            carry,
            samples,
            key,
            n_epochs=self.n_epochs,
            batch_size=self.batch_size,
        )
        clipped = jnp.abs(samples.ratio(actor(samples.inputs)) - 1) > self.clip_range
        return actor, carry, {"learning_rate": rate, "clip_fraction": samples.mean(clipped)}

    def init_policy(self, key: Array, spaces: Spaces) -> Policy:
        return Policy.create(spaces, self, key, value_head=self.shared_backbone)

    def init_carry(self, actor: Actor) -> Any:
        return self.optimiser(self.learning_rate, self.max_grad_norm).init(actor)

    @property
    def critic_is_independent(self) -> bool:
        return not self.shared_backbone
