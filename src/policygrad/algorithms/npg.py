"""Natural policy gradient (Kakade, 2001), with each step scaled to one KL (Peters and Schaal, 2008).

The plain gradient is the steepest way up for a given change in the parameters, so it depends on how the
policy happens to be written. The natural gradient, pinv(F) grad J, is the steepest for a given change in the
policy itself, since the Fisher matrix F is the Hessian of the KL. F is singular for a softmax and too large
to form, so conjugate gradient solves F x = grad J from products F v alone.

The step is as long as the quadratic model of the KL allows. Nothing checks it: that is what TRPO adds.
"""

import dataclasses
from typing import final

import jax
from jax import Array

from policygrad.algorithms.common.on_policy import Samples
from policygrad.algorithms.common.trust_region import LocalModel, TrustRegion
from policygrad.batch import Metrics
from policygrad.maths.trust_region import natural_step
from policygrad.models.policy import Actor


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class NPG(TrustRegion):
    """Natural policy gradient: TRPO's step without its line search."""

    def improve(
        self, actor: Actor, carry: None, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, None, Metrics]:
        model, max_kl = LocalModel(actor, samples), self.target_kl * decay
        gradient = jax.grad(self.objective, 1)(model, model.theta)
        step = natural_step(model.fisher(self.cg_damping), gradient, max_kl, self.cg_max_steps)
        return model.actor(model.theta + step), None, {"kl_limit": max_kl}

    def init_carry(self, actor: Actor) -> None:
        return None
