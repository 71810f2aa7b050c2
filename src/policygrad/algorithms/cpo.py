"""Constrained Policy Optimization (Achiam et al., 2017).

TRPO with one more constraint: the mean total cost of an episode, J_c, must stay within `cost_limit`. Near the
present policy, J_c changes by (the mean length of an episode) * E[(p'/p - 1) A_c], where A_c is the advantage
in cost. With that and the surrogate taken to first order and the KL to second, the best step has a closed
form. Where no step within the KL reaches the limit, the update only lowers the cost.
"""

import dataclasses
import math
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.base import Plan
from policygrad.algorithms.common.cost_critic import CostCritic, Forecast, Totals, running_totals
from policygrad.algorithms.common.on_policy import Critique, OnPolicy, Samples
from policygrad.algorithms.common.trust_region import CheckedTrustRegion, LocalModel
from policygrad.algorithms.common.value_critic import ValueCritic
from policygrad.batch import Batch, Metrics
from policygrad.envs.spaces import Spaces
from policygrad.maths.constrained_step import constrained_step
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Count, Fraction, setting

ROLLOUT = 4096
LONGEST_WHOLE_EPISODE = 1000


class Critics(NamedTuple):
    reward: ValueCritic
    cost: CostCritic


class Costs(NamedTuple):
    """Shaped [time, env]."""

    advantage: Array  # in the cost's own units, as the limit is
    totals: Totals
    ended: Array


class Carry(NamedTuple):
    rejected: Array
    forecast: Forecast


def cost_change(model: LocalModel, theta: Array, length: Array) -> Array:
    """The surrogate for J_c(theta) - J_c. It is a mean over steps, and an episode has `length` of them."""
    samples = model.samples
    advantage = samples.extra.advantage - samples.mean(samples.extra.advantage)
    return length * samples.mean((samples.ratio(model.distribution(theta)) - 1) * advantage)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class CPO(CheckedTrustRegion):
    """Constrained Policy Optimization: the best return within a limit on the environment's info["cost"]."""

    gae_lambda: Fraction = 0.95
    critic_lambda: Fraction | None = None
    cost_limit: float = setting(25.0, "Most that an episode may cost in all, on average.")
    n_steps: Count | None = setting(
        None, f"Steps per environment in a rollout. By default whole episodes, and {ROLLOUT} or more in all."
    )

    def plan(self, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> Plan:
        return super().plan(spaces, n_envs, time_limit)._replace(costs=True)

    def usual_steps(self, n_envs: int, time_limit: int | None) -> int:
        episode = min(time_limit or 16, LONGEST_WHOLE_EPISODE)
        return episode * math.ceil(ROLLOUT / n_envs / episode)

    def criticise(self, policy: Policy, critic: Critics, batch: Batch, decay: Array, key: Array) -> Critique:
        reward_key, cost_key = jax.random.split(key)
        reward = super().criticise(policy, critic.reward, batch, decay, reward_key)

        totals = running_totals(batch, critic.cost.running)
        clocked, of_costs = critic.cost.view(policy, batch, totals)
        undiscounted = dataclasses.replace(self, gamma=1.0)
        cost = OnPolicy.criticise(undiscounted, clocked, critic.cost.values, of_costs, decay, cost_key)

        running = jax.tree.map(lambda rows: rows[-1], totals)
        return Critique(
            reward.advantage,
            Critics(reward.critic, CostCritic(cost.critic, clocked.clock, running)),
            reward.metrics | {f"cost_{name}": value for name, value in cost.metrics.items()},
            extra=Costs(cost.advantage, totals, batch.done & batch.mask),
        )

    def improve(
        self, actor: Actor, carry: Carry, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Carry, Metrics]:
        model, max_kl = LocalModel(actor, samples), self.target_kl * decay
        forecast = carry.forecast.corrected(samples.extra.totals, samples.extra.ended)
        cost, length = forecast.mean
        # A step that is fitted to one rollout's noise costs more than it seems to, so aim lower by that much.
        excess = cost + jnp.maximum(forecast.drift, 0) - self.cost_limit

        before, gradient = jax.value_and_grad(self.objective, 1)(model, model.theta)
        cost_gradient = jax.grad(cost_change, 1)(model, model.theta, length)
        full_step, feasible = constrained_step(
            model.fisher(self.cg_damping), gradient, cost_gradient, excess, max_kl, self.cg_max_steps
        )

        def acceptable(step: Array) -> Array:
            theta = model.theta + step
            affordable = cost_change(model, theta, length) <= jnp.maximum(-excess, 0)
            worthwhile = (excess > 0) | (self.objective(model, theta) > before)
            return affordable & worthwhile & (model.kl(theta) <= max_kl)

        step, rejected, metrics = self.line_search(acceptable, full_step, carry.rejected)
        theta = model.theta + step
        metrics |= {"kl_limit": max_kl, "cost_limit": self.cost_limit}
        metrics |= {"cost_estimate": cost, "recovering": ~feasible}
        return model.actor(theta), Carry(rejected, forecast.moved(cost_change(model, theta, length))), metrics

    def init_critic(self, key: Array, policy: Policy, plan: Plan) -> Critics:
        reward_key, cost_key = jax.random.split(key)
        optimiser = self.optimiser(0.0, self.max_grad_norm)
        cost = CostCritic.create(policy, self.critic_architecture, optimiser, plan.n_envs, cost_key)
        return Critics(super().init_critic(reward_key, policy, plan), cost)

    def init_carry(self, actor: Actor) -> Any:
        return Carry(super().init_carry(actor), Forecast.empty())
