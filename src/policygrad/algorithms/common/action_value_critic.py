"""A critic of the present policy's action values, fitted to that policy's own rollouts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.optimiser import Optimiser, descend
from policygrad.algorithms.common.value_critic import SCALE_MEMORY_BATCHES, SCALE_MEMORY_STEPS, value_loss
from policygrad.maths.statistics import Moments
from policygrad.models.architecture import Architecture
from policygrad.models.critics import QCritics
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor, Policy

DRAWS = 4  # of a continuous action, to average Q over the policy


class Targets(NamedTuple):
    inputs: Inputs
    action: Array
    target: Array
    mask: Array


class ActionValueCritic(NamedTuple):
    """The network predicts standardised returns, so the size of the rewards does not matter."""

    network: QCritics
    optimiser: Any
    scale: Moments

    @classmethod
    def create(
        cls, policy: Policy, architecture: Architecture, optimiser: Optimiser, key: Array
    ) -> "ActionValueCritic":
        network = QCritics(policy.spaces, architecture, count=1, layer_norm=False, key=key)
        scale = Moments.empty()._replace(variance=jnp.zeros((), "float32"))
        return cls(network, optimiser.init(network), scale)

    def q(self, inputs: Inputs, action: Array) -> Array:
        return self.scale.restore(self.network(inputs, action)[0])

    def v(self, actor: Actor, inputs: Inputs, key: Array) -> Array:
        """E_a Q(s, a): exact over discrete choices, and from fresh draws of continuous ones."""
        gaussian, categorical = actor(inputs)
        if gaussian is None:
            table = self.network.table(inputs, None)[0]
        else:
            drawn = jnp.stack([gaussian.sample(key) for key in jax.random.split(key, DRAWS)])
            table = jax.vmap(lambda action: self.network.table(inputs, action)[0])(drawn).mean(0)
        weights = 1 if categorical is None else categorical.table
        return self.scale.restore((weights * table).sum((-2, -1)))

    def fit(self, data: Targets, optimiser: Optimiser, key: Array, **epochs: int) -> "ActionValueCritic":
        """Regress on `data.target`, which is in the reward's own units."""
        memory = max(SCALE_MEMORY_STEPS, SCALE_MEMORY_BATCHES * data.mask.size)
        scale = self.scale.merge(data.target, data.mask, memory)

        def loss(network: QCritics, data: Targets) -> tuple[Array, bool]:
            return value_loss(network(data.inputs, data.action)[0], data.target, data.mask), False

        data = data._replace(target=scale.normalise(data.target))
        network, moments = descend(loss, self.network, optimiser, self.optimiser, data, key, **epochs)
        return ActionValueCritic(network, moments, scale)
