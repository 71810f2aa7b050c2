"""A state-value critic, and how it is fitted."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.optimiser import Optimiser, descend
from policygrad.batch import Batch
from policygrad.maths.statistics import Moments, masked_mean
from policygrad.models.architecture import Architecture
from policygrad.models.critics import state_values
from policygrad.models.inputs import Inputs
from policygrad.models.network import Network
from policygrad.models.policy import Policy

# Returns grow as the policy learns, so their scale forgets all but this many steps or batches.
SCALE_MEMORY_STEPS = 20_000
SCALE_MEMORY_BATCHES = 5


class Targets(NamedTuple):
    inputs: Inputs
    target: Array  # standardised
    mask: Array


class Values(NamedTuple):
    """A critic's view of a batch, in the reward's own units."""

    now: Array
    next: Array
    inputs: Inputs  # with the critic's own memory
    last_memory: Array | None


def value_loss(predictions: Array, targets: Array, mask: Array) -> Array:
    return masked_mean((predictions - targets) ** 2, mask)


class ValueCritic(NamedTuple):
    """The network predicts standardised returns, so the size of the rewards does not matter."""

    network: Network | None  # None where it is a head on the policy's backbone
    optimiser: Any
    scale: Moments
    memory: Array | None  # one row for each environment

    @classmethod
    def create(
        cls, policy: Policy, architecture: Architecture, optimiser: Optimiser, n_envs: int, key: Array
    ) -> "ValueCritic":
        scale = Moments.empty()._replace(variance=jnp.zeros((), "float32"))
        if policy.actor.value_head is not None:
            return cls(None, None, scale, None)
        network = Network(policy.spaces, architecture, 1, key, gain=0.0)
        return cls(network, optimiser.init(network), scale, network.initial_memory(n_envs))

    def values(self, policy: Policy, batch: Batch) -> Values:
        if self.network is None:
            network, head, memory = policy.actor.network, policy.actor.value_head, batch.memory
        else:
            network, head = self.network, self.network.head
            memory = None if self.memory is None else self.memory[None]
        assert head is not None
        inputs = policy.inputs(batch.observation, batch.episode_start, memory)
        next_inputs = policy.inputs(batch.next_observation)
        now, following, after = state_values(network, head, inputs, next_inputs, batch.done)
        last_memory = None
        if self.memory is not None and after is not None:
            inputs, last_memory = (
                inputs._replace(memory=jnp.concatenate([self.memory[None], after[:-1]])),
                after[-1],
            )
        return Values(self.scale.restore(now), self.scale.restore(following), inputs, last_memory)

    def rescaled(self, returns: Array, mask: Array) -> "ValueCritic":
        memory = max(SCALE_MEMORY_STEPS, SCALE_MEMORY_BATCHES * mask.size)
        return self._replace(scale=self.scale.merge(returns, mask, memory))

    def fit(
        self, values: Values, returns: Array, mask: Array, optimiser: Optimiser, key: Array, **epochs: int
    ) -> "ValueCritic":
        """Regress on `returns`, at the present scale."""
        if self.network is None:
            return self

        def loss(network: Network, data: Targets) -> tuple[Array, bool]:
            return value_loss(network(data.inputs)[..., 0], data.target, data.mask), False

        data = Targets(values.inputs, self.scale.normalise(returns), mask)
        network, state = descend(loss, self.network, optimiser, self.optimiser, data, key, **epochs)
        return ValueCritic(network, state, self.scale, values.last_memory)
