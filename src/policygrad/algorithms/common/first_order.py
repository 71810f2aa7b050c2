"""What the actor-critics that descend a loss share: a learning rate, and the choice of one backbone."""

import dataclasses

from jax import Array

from policygrad.algorithms.common.on_policy import OnPolicy, Samples
from policygrad.algorithms.common.value_critic import value_loss
from policygrad.envs.spaces import Spaces
from policygrad.maths.distributions import Distribution
from policygrad.models.policy import Actor, Policy
from policygrad.settings import NonNegative, Positive, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class FirstOrder(OnPolicy):
    learning_rate: Positive = setting(3e-4, "Adam's step size for the actor.")
    shared_backbone: bool = setting(False, "Make the critic a second head on the actor's network.")
    vf_coef: NonNegative = setting(0.5, "Weight of the value loss on a shared backbone.")

    def heads(self, actor: Actor, samples: Samples) -> tuple[Distribution, Array | float]:
        """From one pass through the backbone: the policy, and the value head's share of the loss."""
        features, _ = actor.network.features(samples.inputs)
        new = actor.distribution(actor.network.head(features), samples.inputs.legal)
        if actor.value_head is None:
            return new, 0.0
        return new, self.vf_coef * value_loss(actor.value_head(features)[..., 0], samples.extra, samples.mask)

    def init_policy(self, key: Array, spaces: Spaces) -> Policy:
        return Policy.create(spaces, self, key, value_head=self.shared_backbone)

    @property
    def critic_is_independent(self) -> bool:
        return not self.shared_backbone
