"""A rollout's view of the policies near the one that acted, for the methods that use a trust region."""

from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.common.on_policy import Samples
from policygrad.maths.distributions import Distribution
from policygrad.maths.trust_region import Product, fisher_product
from policygrad.models.policy import Actor


class LocalModel:
    """Functions of the actor's parameters as one vector. `theta` is their present value."""

    def __init__(self, actor: Actor, samples: Samples) -> None:
        self.theta, self.actor = ravel_pytree(actor)
        self.samples = samples

    def distribution(self, theta: Array) -> Distribution:
        return self.actor(theta)(self.samples.inputs)

    def surrogate(self, theta: Array, advantage: Array, ent_coef: float = 0.0) -> Array:
        """L = E[p'/p A], plus the entropy bonus."""
        new = self.distribution(theta)
        return self.samples.mean(self.samples.ratio(new) * advantage + ent_coef * new.entropy())

    def kl(self, theta: Array) -> Array:
        """E KL(p || p')."""
        return self._kl_to(self.distribution(theta))

    def fisher(self, damping: float) -> Product:
        return fisher_product(self.distribution, self._kl_to, self.theta, damping)

    def _kl_to(self, new: Distribution) -> Array:
        return self.samples.mean(self.samples.old.kl(new))
