"""Trust Region Policy Optimization (Schulman et al., 2015).

Maximise the surrogate L = E[p'/p A] subject to E KL(p || p') <= target_kl. To first order in L and second
order in the KL, the answer is the natural gradient scaled to the limit. Since that is an approximation, a
line search shortens the step until L really rises and the KL really holds, and else takes no step.
"""

import dataclasses
from typing import Annotated, final

import jax
import jax.numpy as jnp
from jax import Array
from msgspec import Meta

from policygrad.algorithms.common.local_model import LocalModel
from policygrad.algorithms.common.on_policy import OnPolicy, Samples
from policygrad.batch import Metrics
from policygrad.maths.trust_region import backtrack, natural_step
from policygrad.models.policy import Actor
from policygrad.settings import Count, NonNegative, Positive, setting


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class TRPO(OnPolicy):
    """Trust Region Policy Optimization: steps of a known size, with no learning rate for the actor."""

    target_kl: Positive = setting(0.01, "Largest mean KL divergence of one update.")
    cg_max_steps: Count = setting(15, "Iterations of conjugate gradient.")
    cg_damping: NonNegative = setting(0.1, "Added to the diagonal of the Fisher matrix.")
    line_search_max_iter: Count = setting(10, "Step lengths to try.")
    line_search_shrinking_factor: Annotated[float, Meta(gt=0, lt=1)] = setting(
        0.8, "Ratio of each step length to the one before."
    )

    def improve(
        self, actor: Actor, carry: Array, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Array, Metrics]:
        model = LocalModel(actor, samples)
        max_kl = self.target_kl * decay

        def surrogate(theta: Array) -> Array:
            return model.surrogate(theta, samples.advantage, self.ent_coef)

        before, gradient = jax.value_and_grad(surrogate)(model.theta)
        full_step = natural_step(model.fisher(self.cg_damping), gradient, max_kl, self.cg_max_steps)

        def acceptable(step: Array) -> Array:
            return (surrogate(model.theta + step) > before) & (model.kl(model.theta + step) <= max_kl)

        step, backtracks = backtrack(
            acceptable, full_step, self.line_search_max_iter, self.line_search_shrinking_factor
        )
        rejected_updates = carry + (backtracks == self.line_search_max_iter)
        metrics = {"kl_limit": max_kl, "backtracks": backtracks, "rejected_updates": rejected_updates}
        return model.actor(model.theta + step), rejected_updates, metrics

    def init_carry(self, actor: Actor) -> Array:
        """The count of updates in which the line search found no step."""
        return jnp.zeros((), "int32")
