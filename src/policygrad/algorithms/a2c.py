"""Advantage Actor-Critic (Mnih et al., 2016), in its synchronous form.

The policy gradient is E[grad log p(a|s) A(s, a)] / (1 - gamma), over the states that the policy visits. A2C
takes one step along it after each short rollout, with a critic to stand in for the rest of the episode. The
gradient is noisy and nothing limits the step, so the rate falls as 1/t, as in stochastic approximation. The
noise also walks mean actions past their bounds. Every draw is then clipped to the same action, so no reward
can call them back, and a penalty does it instead.

A critic of V gives advantages made mostly of real rewards. A critic of Q gives Q(s, a) - E_a Q(s, a), with
no sampled reward in it: that has less variance, and is biased by every error of the critic.
"""

import dataclasses
import math
from typing import Any, Literal, final

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.action_value_critic import ActionValueCritic, Targets
from policygrad.algorithms.common.base import FINAL_RATE, Plan
from policygrad.algorithms.common.first_order import FirstOrder
from policygrad.algorithms.common.on_policy import WARM_UP, Critique, Samples
from policygrad.batch import Batch, Metrics
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.maths.statistics import explained_variance, masked_mean
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Count, Fraction, NonNegative, Positive, setting

ROLLOUT = 256


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class A2C(FirstOrder):
    """Advantage Actor-Critic: one gradient step for each short rollout."""

    FINE_TUNING = WARM_UP | {"learning_rate": 7e-4}

    gae_lambda: Fraction = 0.95
    learning_rate: Positive = 1e-3
    halving_updates: Count | None = setting(
        1500, "The actor's rate halves in this many updates, and falls as 1/t to a twentieth. None holds it."
    )
    bound_coef: NonNegative = setting(0.1, "Weight of a penalty on mean actions that are past their bounds.")
    n_steps: Count | None = setting(None, f"Steps per environment in a rollout. By default {ROLLOUT} in all.")
    n_epochs: Count = setting(4, "The critic's passes over each rollout. The actor takes one step.")
    batch_size: Count = setting(128, "Steps in each of the critic's minibatches.")
    critic: Literal["v", "q"] = setting("v", "Whether the critic learns the values of states or of actions.")

    def loss(self, actor: Actor, samples: Samples) -> Array:
        """-E[A log p(a|s)], whose gradient with A held fixed is minus the policy gradient."""
        new, value_loss = self.heads(actor, samples)
        objective = samples.mean(samples.advantage * new.log_prob(samples.action))
        penalty = self.bound_coef * samples.mean(actor.overshoot(new))
        return value_loss + penalty - objective - self.bonus(samples, new)

    def improve(
        self, actor: Actor, carry: Any, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Any, Metrics]:
        rate = self.learning_rate * decay
        gradient = jax.grad(self.loss)(actor, samples)
        actor, carry = self.optimiser(rate, self.max_grad_norm).step(actor, carry, gradient)
        return actor, carry, {"learning_rate": rate}

    def actor_slowing(self, updates: Array) -> Array | float:
        return jnp.maximum(1 / (1 + updates / (self.halving_updates or math.inf)), FINAL_RATE)

    def criticise(self, policy: Policy, critic: Any, batch: Batch, decay: Array, key: Array) -> Critique:
        if self.critic == "v":
            return super().criticise(policy, critic, batch, decay, key)
        now_key, next_key, fit_key = jax.random.split(key, 3)
        inputs = policy.inputs(batch.observation)
        q, v = critic.q(inputs, batch.action), critic.v(policy.actor, inputs, now_key)
        next_v = critic.v(policy.actor, policy.inputs(batch.next_observation), next_key)
        # With Q(s, a) in the place of V(s), the estimator sums the errors of Expected SARSA.
        returns = q + self.estimator(batch, q, next_v, self.gamma)
        optimiser = self.optimiser(self.critic_learning_rate * decay, self.max_grad_norm)
        targets = Targets(inputs, batch.action, returns, batch.mask)
        fitted = critic.fit(targets, optimiser, fit_key, n_epochs=self.n_epochs, batch_size=self.batch_size)
        metrics = {
            "value": masked_mean(v, batch.mask),
            "explained_variance": explained_variance(q, returns, batch.mask),
        }
        return Critique(q - v, fitted, metrics)

    def plan(self, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> Plan:
        if self.critic == "q" and self.shared_backbone:
            raise UsageError(
                "A Q critic reads the action, so it cannot be a head on the actor's network. "
                'Use critic="v", or turn shared_backbone off.'
            )
        if self.critic == "q" and self.recurrent:
            raise UsageError('A Q critic has no memory. Use critic="v" with recurrent.')
        return super().plan(spaces, n_envs, time_limit)

    def usual_steps(self, n_envs: int, time_limit: int | None) -> int:
        return max(ROLLOUT // n_envs, 8)

    def init_critic(self, key: Array, policy: Policy, plan: Plan) -> Any:
        if self.critic == "v":
            return super().init_critic(key, policy, plan)
        return ActionValueCritic.create(
            policy, self.critic_architecture, self.optimiser(0.0, self.max_grad_norm), key
        )

    def init_carry(self, actor: Actor) -> Any:
        return self.optimiser(0.0, self.max_grad_norm).init(actor)
