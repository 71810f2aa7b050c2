"""What the methods that limit each update's KL share."""

import dataclasses
from collections.abc import Callable
from typing import Annotated

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from msgspec import Meta

from policygrad.algorithms.common.on_policy import OnPolicy, Samples
from policygrad.batch import Metrics
from policygrad.maths.distributions import Distribution
from policygrad.maths.trust_region import Product, backtrack, fisher_product
from policygrad.models.policy import Actor
from policygrad.settings import Count, NonNegative, Positive, setting


class LocalModel:
    """A rollout's view of nearby policies, as functions of one parameter vector, now at `theta`."""

    def __init__(self, actor: Actor, samples: Samples) -> None:
        self.theta, self.actor = ravel_pytree(actor)
        self.samples = samples

    def distribution(self, theta: Array) -> Distribution:
        return self.actor(theta)(self.samples.inputs)

    def surrogate(self, theta: Array, advantage: Array) -> Array:
        """L = E[p'/p A]."""
        return self.samples.mean(self.samples.ratio(self.distribution(theta)) * advantage)

    def kl(self, theta: Array) -> Array:
        """E KL(p || p')."""
        return self._kl_to(self.distribution(theta))

    def fisher(self, damping: float) -> Product:
        return fisher_product(self.distribution, self._kl_to, self.theta, damping)

    def _kl_to(self, new: Distribution) -> Array:
        return self.samples.mean(self.samples.old.kl(new))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrustRegion(OnPolicy):
    target_kl: Positive = setting(0.01, "Mean KL divergence of one update.")
    cg_max_steps: Count = setting(15, "Iterations of conjugate gradient.")
    cg_damping: NonNegative = setting(0.1, "Added to the diagonal of the Fisher matrix.")

    def objective(self, model: LocalModel, theta: Array) -> Array:
        samples = model.samples
        return model.surrogate(theta, samples.advantage) + self.bonus(samples, model.distribution(theta))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckedTrustRegion(TrustRegion):
    """The carry counts the updates in which the line search found no step."""

    line_search_max_iter: Count = setting(10, "Step lengths to try.")
    line_search_shrinking_factor: Annotated[float, Meta(gt=0, lt=1)] = setting(
        0.8, "Ratio of each step length to the one before."
    )

    def line_search(
        self, acceptable: Callable[[Array], Array], full_step: Array, rejected: Array
    ) -> tuple[Array, Array, Metrics]:
        """The step to take, the new carry, and metrics."""
        tries = self.line_search_max_iter
        step, backtracks = backtrack(acceptable, full_step, tries, self.line_search_shrinking_factor)
        rejected += backtracks == tries
        return step, rejected, {"backtracks": backtracks, "rejected_updates": rejected}

    def init_carry(self, actor: Actor) -> Array:
        return jnp.zeros((), "int32")
