"""The actor-critic frame: estimate advantages, improve the actor, fit the critic."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.actor_critic import ActorCritic, Anchor
from policygrad.algorithms.common.base import Plan
from policygrad.algorithms.common.value_critic import ValueCritic
from policygrad.batch import Batch, Metrics
from policygrad.envs.spaces import Spaces
from policygrad.maths import advantages
from policygrad.maths.advantages import Estimator
from policygrad.maths.distributions import Distribution
from policygrad.maths.statistics import explained_variance, masked_mean, standardise
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Count, Fraction, NonNegative, Positive, setting

N_ENVS = 16
ROLLOUT = 2048
BATCH_SIZE = 256
WARM_UP = {"critic_warmup": 8 * ROLLOUT}
# A policy that works has long episodes, and with a short horizon it would trade their ends for quick reward.
LONG_HORIZON = {"gamma": 0.999, "gae_lambda": 0.95, "critic_lambda": 1.0}


class State(NamedTuple):
    policy: Policy
    carry: Any  # the method's own, such as its optimiser's moments
    critic: Any
    anchor: Actor | None
    steps: Array


class Critique(NamedTuple):
    advantage: Array  # in the reward's units
    critic: Any  # fitted
    metrics: Metrics  # of the critic before fitting, or else the actor's half of an update would wait for it
    extra: Any = None  # handed on in the samples


class Samples(NamedTuple):
    """What an actor learns from, shaped [time, env]."""

    inputs: Inputs
    action: Array
    old: Distribution  # of the policy that acted
    old_log_prob: Array
    advantage: Array  # standardised
    mask: Array
    extra: Any = None  # by default the standardised return, for a value head on the actor
    anchor: Anchor | None = None

    def ratio(self, new: Distribution) -> Array:
        """p'(a|s) / p(a|s)."""
        return jnp.exp(new.log_prob(self.action) - self.old_log_prob)

    def mean(self, values: Array) -> Array:
        return masked_mean(values, self.mask)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicy(ActorCritic):
    FINE_TUNING: ClassVar[dict[str, Any]] = WARM_UP

    gamma: Fraction = 0.995
    n_steps: Count | None = setting(None, f"Steps per environment in a rollout. By default {ROLLOUT} in all.")
    n_epochs: Count = setting(10, "Passes over each rollout.")
    batch_size: Count | None = setting(
        None, f"Steps in a minibatch. By default {BATCH_SIZE}, or a sixteenth of a larger rollout."
    )
    critic_learning_rate: Positive = setting(1e-3, "Adam's step size for the critic.")
    max_grad_norm: Positive | None = setting(0.5, "Longest gradient that Adam is given.")
    ent_coef: NonNegative = setting(0.0, "Weight of the entropy bonus.")
    advantage: Literal["gae", "td", "n-step", "monte-carlo"] | Estimator = setting(
        "gae", "Advantage estimator."
    )
    gae_lambda: Fraction = setting(0.9, "GAE's trade of bias (0) for variance (1).")
    critic_lambda: Fraction | None = setting(
        0.98, "With GAE, the same trade in the returns that the critic learns. None takes gae_lambda."
    )
    n_step: Count = setting(5, "Rewards that the n-step advantage sums before it bootstraps.")

    @abc.abstractmethod
    def init_carry(self, actor: Actor) -> Any: ...

    @abc.abstractmethod
    def improve(
        self, actor: Actor, carry: Any, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Any, Metrics]:
        """The method itself: a better actor."""

    def plan(self, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> Plan:
        n_envs = n_envs or N_ENVS
        n_steps = self.n_steps or self.usual_steps(n_envs, time_limit)
        self.require_batch_fits(spaces, n_steps, n_envs, "environments")
        # A rollout of only the ends of episodes would make both networks forget their beginnings.
        return Plan(n_envs, n_steps, staggered=n_envs > 1 and not (time_limit and time_limit <= n_steps))

    def usual_steps(self, n_envs: int, time_limit: int | None) -> int:
        return max(ROLLOUT // n_envs, 16)

    def actor_slowing(self, updates: Array) -> Array | float:
        """A factor on `decay` for the actor alone."""
        return 1.0

    @property
    def critic_is_independent(self) -> bool:
        return True

    @property
    def estimator(self) -> Estimator:
        if callable(self.advantage):
            return self.advantage
        estimators: dict[str, Estimator] = {
            "gae": functools.partial(advantages.gae, gae_lambda=self.gae_lambda),
            "td": advantages.td,
            "n-step": functools.partial(advantages.n_step, n=self.n_step),
            "monte-carlo": advantages.monte_carlo,
        }
        return estimators[self.advantage]

    def epochs(self, mask: Array) -> dict[str, int]:
        return {"n_epochs": self.n_epochs, "batch_size": self.batch_size or max(BATCH_SIZE, mask.size // 16)}

    def init(self, key: Array, policy: Policy, plan: Plan) -> State:
        anchor = policy.actor if self.anchor_coef else None
        critic = self.init_critic(key, policy, plan)
        return State(policy, self.init_carry(policy.actor), critic, anchor, jnp.zeros((), "float32"))

    def init_critic(self, key: Array, policy: Policy, plan: Plan) -> Any:
        return ValueCritic.create(
            policy, self.critic_architecture, self.optimiser(0.0, self.max_grad_norm), plan.n_envs, key
        )

    def criticise(self, policy: Policy, critic: Any, batch: Batch, decay: Array, key: Array) -> Critique:
        """Judge the batch's actions with the critic as it is, and then fit it to the batch."""
        values = critic.values(policy, batch)
        advantage = self.estimator(batch, values.now, values.next, self.gamma)
        returns = advantage + values.now
        if self.advantage == "gae" and self.critic_lambda is not None:
            # The critic averages many returns, so it can bear their variance to be rid of its own bias.
            returns = values.now + advantages.gae(
                batch, values.now, values.next, self.gamma, self.critic_lambda
            )
        optimiser = self.optimiser(self.critic_learning_rate * decay, self.max_grad_norm)
        critic = critic.rescaled(returns, batch.mask)
        fitted = critic.fit(values, returns, batch.mask, optimiser, key, **self.epochs(batch.mask))
        metrics = {
            "value": masked_mean(values.now, batch.mask),
            "explained_variance": explained_variance(values.now, returns, batch.mask),
        }
        return Critique(advantage, fitted, metrics, extra=critic.scale.normalise(returns))

    def bonus(self, samples: Samples, new: Distribution) -> Array | float:
        """What each method adds to its objective: the entropy bonus, less the pull toward the anchor."""
        entropy = self.ent_coef * samples.mean(new.entropy()) if self.ent_coef else 0.0
        return entropy - self.pull(samples.anchor, new, samples.mask)

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        actor_key, critic_key = jax.random.split(key)
        decay = self.decay(state.steps)
        # The statistics stay as they were while acting, so that ratios start at 1. Only a new policy,
        # which ignores its inputs, takes them from the batch first.
        policy = state.policy.observe(batch, only_if_first=True)
        critique = self.criticise(policy, state.critic, batch, decay, critic_key)

        inputs = policy.inputs(batch.observation, batch.episode_start, batch.memory)
        old = policy.actor(inputs)
        samples = Samples(
            inputs=inputs,
            action=batch.action,
            old=old,
            old_log_prob=old.log_prob(batch.action),
            advantage=standardise(critique.advantage, batch.mask),
            mask=batch.mask,
            extra=critique.extra,
            anchor=self.anchor(state.anchor, inputs, batch.mask, state.steps),
        )
        decay *= self.actor_slowing(state.steps / batch.mask.size)
        *improved, metrics = self.improve(policy.actor, state.carry, samples, decay, actor_key)
        waiting = dataclasses.replace(policy.actor, value_head=improved[0].value_head)
        actor, carry = self.after_warmup(state.steps, improved, [waiting, state.carry])

        new = actor(inputs)
        centred = critique.advantage - samples.mean(critique.advantage)
        metrics |= critique.metrics | {
            "kl": samples.mean(old.kl(new)),
            "entropy": samples.mean(new.entropy()),
            "predicted_improvement": samples.mean((samples.ratio(new) - 1) * centred),
        }
        policy = policy.with_actor(actor).observe(batch)
        return State(policy, carry, critique.critic, state.anchor, state.steps + batch.mask.sum()), metrics
