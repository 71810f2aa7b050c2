"""A learned baseline for each factor of an action, which knows what the other factors did."""

import dataclasses
from typing import Any, NamedTuple

from jax import Array

from policygrad.algorithms.common.optimiser import Optimiser, descend
from policygrad.algorithms.common.value_critic import value_loss
from policygrad.batch import Batch
from policygrad.maths.baselines import action_dependent
from policygrad.maths.distributions import Distribution
from policygrad.models.architecture import Architecture
from policygrad.models.critics import QCritics
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Policy


class Targets(NamedTuple):
    inputs: Inputs
    action: Array
    target: Array
    mask: Array


class ActionBaseline(NamedTuple):
    """The network predicts Q - V, the part of a return that a state-value critic leaves unexplained."""

    network: QCritics
    optimiser: Any

    @classmethod
    def create(
        cls, policy: Policy, architecture: Architecture, optimiser: Optimiser, key: Array
    ) -> "ActionBaseline":
        network = QCritics(policy.spaces, dataclasses.replace(architecture, recurrent=False), 1, False, key)
        return cls(network, optimiser.init(network))

    def values(self, policy: Policy, batch: Batch, distribution: Distribution) -> Array:
        """Shaped [time, episode, factor]."""
        inputs = policy.inputs(batch.observation)
        return action_dependent(
            lambda action: self.network.table(inputs, action)[0], distribution, batch.action
        )

    def fit(
        self, policy: Policy, batch: Batch, targets: Array, optimiser: Optimiser, key: Array, **epochs: int
    ) -> "ActionBaseline":
        def loss(network: QCritics, data: Targets) -> tuple[Array, bool]:
            return value_loss(network(data.inputs, data.action)[0], data.target, data.mask), False

        data = Targets(policy.inputs(batch.observation), batch.action, targets, batch.mask)
        return ActionBaseline(*descend(loss, self.network, optimiser, self.optimiser, data, key, **epochs))
