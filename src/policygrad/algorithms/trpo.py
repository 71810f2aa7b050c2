"""Trust Region Policy Optimization (Schulman et al., 2015).

Maximise the surrogate L = E[p'/p A] subject to E KL(p || p') <= target_kl. To first order in L and second
order in the KL, the answer is the natural gradient scaled to the limit. Since that is an approximation, a
line search shortens the step until L really rises and the KL really holds, and else takes no step.
"""

import dataclasses
from typing import final

import jax
from jax import Array

from policygrad.algorithms.common.on_policy import LONG_HORIZON, WARM_UP, Samples
from policygrad.algorithms.common.trust_region import CheckedTrustRegion, LocalModel
from policygrad.batch import Metrics
from policygrad.maths.trust_region import natural_step
from policygrad.models.policy import Actor
from policygrad.settings import Positive


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class TRPO(CheckedTrustRegion):
    """Trust Region Policy Optimization: steps of a known size, with no learning rate for the actor."""

    FINE_TUNING = WARM_UP | LONG_HORIZON | {"target_kl": 0.01}

    target_kl: Positive = 0.015

    def improve(
        self, actor: Actor, carry: Array, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Array, Metrics]:
        model, max_kl = LocalModel(actor, samples), self.target_kl * decay
        before, gradient = jax.value_and_grad(self.objective, 1)(model, model.theta)
        full_step = natural_step(model.fisher(self.cg_damping), gradient, max_kl, self.cg_max_steps)

        def acceptable(step: Array) -> Array:
            theta = model.theta + step
            return (self.objective(model, theta) > before) & (model.kl(theta) <= max_kl)

        step, carry, metrics = self.line_search(acceptable, full_step, carry)
        return model.actor(model.theta + step), carry, metrics | {"kl_limit": max_kl}
