"""What an episode costs in all: a critic of the cost still to come, and a forecast of the mean total."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.optimiser import Optimiser
from policygrad.algorithms.common.value_critic import ValueCritic
from policygrad.batch import Batch, Observation
from policygrad.maths.statistics import Moments, masked_mean
from policygrad.models.architecture import Architecture
from policygrad.models.inputs import Inputs
from policygrad.models.network import Network
from policygrad.models.policy import Policy

DRIFT_RATE = 0.2  # the share of each correction of the forecast that is expected to recur


class Totals(NamedTuple):
    """Of an episode, so far or in all."""

    cost: Array
    length: Array


def running_totals(batch: Batch, carried: Totals) -> Totals:
    """[time, env]: each episode's totals after each step. `carried` is the last row of the batch before."""

    def step(before: Totals, row: tuple[Array, Array, Array]) -> tuple[Totals, Totals]:
        cost, mask, start = row
        kept = ~(start & mask)
        after = Totals(kept * before.cost + jnp.where(mask, cost, 0), kept * before.length + mask)
        return after, after

    assert batch.cost is not None
    return jax.lax.scan(step, carried, (batch.cost, batch.mask, batch.episode_start))[1]


class Clocked(NamedTuple):
    """Stands in for a policy toward a critic, for observations whose last part is the time in the episode."""

    policy: Policy
    clock: Moments

    def inputs(self, observation: Observation, start: Any = None, memory: Any = None) -> Inputs:
        inputs = self.policy.inputs(observation[:-1], start, memory)
        time = self.clock.normalise(observation[-1])[..., None]
        return inputs._replace(vector=jnp.concatenate([inputs.vector, time], -1))


class CostCritic(NamedTuple):
    """The cost to come is not discounted and stops at a time limit, so this critic also reads the time."""

    values: ValueCritic
    clock: Moments
    running: Totals  # one for each environment

    @classmethod
    def create(
        cls, policy: Policy, architecture: Architecture, optimiser: Optimiser, n_envs: int, key: Array
    ) -> "CostCritic":
        network = Network(policy.spaces, architecture, 1, key, gain=0.0, n_extra_inputs=1)
        values = ValueCritic.create(policy, architecture, optimiser, n_envs, key)._replace(
            network=network,
            optimiser=optimiser.init(network),
            memory=network.initial_memory(n_envs),
        )
        zeros = jnp.zeros(n_envs, "float32")
        return cls(values, Moments.empty(), Totals(zeros, zeros))

    def view(self, policy: Policy, batch: Batch, totals: Totals) -> tuple[Any, Batch]:
        """The policy and the batch, such that the undiscounted return is the cost of an episode."""
        assert batch.cost is not None
        clock = self.clock.merge(jnp.stack([totals.length - 1, totals.length]), jnp.stack([batch.mask] * 2))
        return Clocked(policy, clock), batch._replace(
            observation=(*batch.observation, totals.length - 1),
            next_observation=(*batch.next_observation, totals.length),
            reward=batch.cost,
            terminated=batch.done,
        )


class Forecast(NamedTuple):
    """The mean totals of the present policy's episodes.

    Episodes that have ended are few, and may have begun several updates ago. So the forecast moves with each
    update's predicted change in cost, and episodes correct it as they end.
    """

    mean: Totals
    episodes: Array  # how many it rests on
    drift: Array  # by how much an update's change in cost tends to exceed the predicted one

    @classmethod
    def empty(cls) -> "Forecast":
        zero = jnp.zeros((), "float32")
        return cls(Totals(zero, zero), zero, zero)

    def corrected(self, totals: Totals, ended: Array) -> "Forecast":
        n_steps, n_envs = ended.shape
        known = self.episodes > 0
        episodes = jnp.minimum(self.episodes, n_envs) + ended.sum()
        gain = jnp.where(known, ended.sum() / episodes, 1)
        # Until an episode ends, those under way are all there is to go by.
        counted = jnp.where(episodes > 0, ended, (jnp.arange(n_steps) == n_steps - 1)[:, None])
        mean = jax.tree.map(
            lambda old, new: old + gain * (masked_mean(new, counted) - old), self.mean, totals
        )
        updates_per_episode = jnp.maximum(mean.length / n_steps, 1)
        drift = self.drift + known * DRIFT_RATE * (mean.cost - self.mean.cost) / updates_per_episode
        return Forecast(mean, episodes, drift)

    def moved(self, change: Array) -> "Forecast":
        """After an update that is predicted to add `change` to the cost."""
        return self._replace(mean=self.mean._replace(cost=self.mean.cost + change + self.drift))
