"""What the methods that learn from whole episodes share: their batches, their critic and their step."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.actor_critic import ActorCritic
from policygrad.algorithms.common.base import Plan
from policygrad.algorithms.common.value_critic import ValueCritic, Values
from policygrad.batch import Batch, Metrics
from policygrad.envs.spaces import Spaces
from policygrad.maths.distributions import Distribution
from policygrad.maths.estimators import count_episodes, likelihood_loss, reward_to_go
from policygrad.maths.statistics import Moments, explained_variance, masked_mean
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Count, NonNegative, Positive, setting

N_STEPS = 1000
CRITIC_MINIBATCHES = 8


def episode_inputs(policy: Policy, batch: Batch) -> Inputs:
    """What the actor reads. Each column begins with an episode, and so with an empty memory."""
    memory = policy.actor.network.initial_memory(batch.mask.shape[1])
    return policy.inputs(batch.observation, batch.episode_start, None if memory is None else memory[None])


def distribution_of(policy: Policy, batch: Batch) -> Distribution:
    return policy.actor(episode_inputs(policy, batch))


def policy_gradient(policy: Policy, batch: Batch, weights: Array) -> Actor:
    """(1/N) sum_{episodes, t} w_t z_t. `weights` has one entry for each step, or for each factor of each."""
    inputs = episode_inputs(policy, batch)

    def objective(actor: Actor) -> Array:
        log_probs = actor(inputs).log_probs(batch.action)
        return -likelihood_loss(log_probs if weights.ndim > 2 else log_probs.sum(-1), weights, batch.mask)

    return jax.grad(objective)(policy.actor)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Episodic(ActorCritic):
    FINE_TUNING: ClassVar[dict[str, Any]] = {"critic_warmup": 10_000}
    N_EPISODES: ClassVar[int]

    n_episodes: Count | None = setting(
        None, "Episodes in a batch. By default one for each environment, and at least a few."
    )
    n_steps: Count | None = setting(
        None, f"Steps at which an episode is cut short. By default the time limit, or else {N_STEPS}."
    )
    outer_discount: bool = setting(
        False, "Weigh step t by gamma^t. That is unbiased, but learns little from late steps."
    )
    learning_rate: Positive = setting(6e-3, "Adam's step size for the actor.")
    critic_learning_rate: Positive = setting(3e-3, "Adam's step size for the critic.")
    critic_epochs: Count = setting(1, "The critic's passes over each batch.")
    max_grad_norm: Positive | None = setting(0.5, "Longest gradient that Adam is given.")
    ent_coef: NonNegative = setting(0.0, "Weight of the entropy bonus.")

    def plan(self, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> Plan:
        episodes = self.n_episodes or max(n_envs or 0, self.N_EPISODES)
        n_steps = self.n_steps or time_limit or N_STEPS
        self.require_batch_fits(spaces, n_steps, self.episodes_held(episodes), "episodes")
        return Plan(n_envs or episodes, n_steps, episodes)

    def episodes_held(self, per_batch: int) -> int:
        """How many episodes an update learns from."""
        return per_batch

    def init_critic(self, key: Array, policy: Policy, n_episodes: int) -> ValueCritic:
        optimiser = self.optimiser(0.0, self.max_grad_norm)
        return ValueCritic.create(policy, self.critic_architecture, optimiser, n_episodes, key)

    def critic_passes(self, mask: Array) -> dict[str, int]:
        """A fixed number of minibatches, since the share of a batch that is padding varies widely."""
        return {"n_epochs": self.critic_epochs, "batch_size": math.ceil(mask.size / CRITIC_MINIBATCHES)}

    def fit_critic(
        self, critic: ValueCritic, values: Values, targets: Array, mask: Array, decay: Array, key: Array
    ) -> tuple[ValueCritic, Metrics]:
        optimiser = self.optimiser(self.critic_learning_rate * decay, self.max_grad_norm)
        rescaled = critic.rescaled(targets, mask)
        fitted = rescaled.fit(values, targets, mask, optimiser, key, **self.critic_passes(mask))
        return fitted._replace(memory=critic.memory), {
            "value": masked_mean(values.now, mask),
            "explained_variance": explained_variance(values.now, targets, mask),
        }

    def direction(self, gradient: Actor, policy: Policy, state: Any, batch: Batch) -> Actor:
        """The gradient per step and per deviation of the return, plus that of the entropy and the anchor.

        In these units, no setting depends on the size of the rewards or the length of the episodes.
        """
        deviation = Moments.empty().merge(reward_to_go(batch, self.gamma), batch.mask).deviation
        unit = deviation * jnp.maximum(batch.mask.sum(), 1) / count_episodes(batch.mask)
        inputs = episode_inputs(policy, batch)
        anchor = self.anchor(state.anchor, inputs, batch.mask, state.steps)

        def bonus(actor: Actor) -> Array:
            new = actor(inputs)
            entropy = self.ent_coef * masked_mean(new.entropy(), batch.mask) if self.ent_coef else 0.0
            return jnp.asarray(entropy - self.pull(anchor, new, batch.mask))

        return jax.tree.map(lambda a, b: a / unit + b, gradient, jax.grad(bonus)(policy.actor))

    def ascend(self, actor: Actor, moments: Any, direction: Actor, rate: Array) -> tuple[Actor, Any]:
        downhill = jax.tree.map(jnp.negative, direction)
        return self.optimiser(rate, self.max_grad_norm).step(actor, moments, downhill)


def policy_metrics(old: Policy, actor: Actor, batch: Batch) -> Metrics:
    before, after = distribution_of(old, batch), distribution_of(old.with_actor(actor), batch)
    return {
        "kl": masked_mean(before.kl(after), batch.mask),
        "entropy": masked_mean(after.entropy(), batch.mask),
    }
