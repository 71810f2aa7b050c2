"""The policy gradient from episodes that earlier policies played.

An episode of the policy b counts toward the gradient of p with the weight W = prod_t p(a_t|s_t) / b(a_t|s_t).
That removes the bias, but a long product has an enormous variance. Per-decision weights give each reward only
the ratios that came before it, and stay unbiased. V-trace caps each ratio, and accepts a bias in exchange.
"""

import dataclasses
from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.base import Plan
from policygrad.algorithms.common.episodic import Episodic, distribution_of, policy_gradient, policy_metrics
from policygrad.algorithms.common.replay import Replay
from policygrad.algorithms.common.value_critic import ValueCritic, Values
from policygrad.batch import Batch, Metrics
from policygrad.errors import UsageError
from policygrad.maths import advantages, estimators, importance
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Count, Fraction, Positive, setting


class Played(NamedTuple):
    """Episodes, the newest first, and what is needed of the policies that played them."""

    episodes: Batch
    log_prob: Array  # log b(a_t|s_t)

    @classmethod
    def by(cls, policy: Policy, batch: Batch) -> "Played":
        log_prob = distribution_of(policy, batch).log_prob(batch.action)
        return cls(batch._replace(memory=None), jnp.where(batch.mask, log_prob, 0))

    def add(self, new: "Played") -> "Played":
        return jax.tree.map(lambda new, old: jnp.concatenate([new, old], 1)[:, : old.shape[1]], new, self)

    def log_ratios(self, policy: Policy) -> Array:
        log_prob = distribution_of(policy, self.episodes).log_prob(self.episodes.action)
        return jnp.where(self.episodes.mask, log_prob - self.log_prob, 0)


class State(NamedTuple):
    policy: Policy
    optimiser: Any
    critic: ValueCritic
    played: Played
    anchor: Actor | None
    steps: Array


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyPG(Episodic):
    """The importance-weighted policy gradient, which learns from each episode many times."""

    N_EPISODES = 4

    weights: Literal["v-trace", "per-decision", "trajectory"] = setting("v-trace", "Importance weights.")
    kept_batches: Count = setting(4, "Batches to learn from: the newest, and those of earlier policies.")
    n_epochs: Count = setting(2, "Gradient steps on the kept episodes after each new batch.")
    rho_cap: Positive = setting(1.0, "V-trace's cap on the ratio of a step. A higher one has less bias.")
    trace_cap: Positive = setting(1.0, "V-trace's cap on the ratios that carry later steps back.")
    trace_lambda: Fraction = setting(0.95, "V-trace's trade of bias (0) for variance (1).")
    learning_rate: Positive = 1e-3
    critic_learning_rate: Positive = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trace_cap > self.rho_cap:
            raise UsageError(
                f"trace_cap cannot be {self.trace_cap}. It must not exceed rho_cap, {self.rho_cap}."
            )

    def v_trace(self, batch: Batch, values: Values, log_ratios: Array) -> importance.VTrace:
        caps = self.rho_cap, self.trace_cap, self.trace_lambda
        return importance.v_trace(batch, values.now, values.next, self.gamma, log_ratios, *caps)

    def gradient(self, policy: Policy, played: Played, values: Values) -> tuple[Actor, Array]:
        """The estimate of grad J at `policy`, and the importance weight that each step had in it."""
        batch, log_ratios = played.episodes, played.log_ratios(policy)
        critique = batch, values.now, values.next, self.gamma
        if self.weights == "trajectory":
            ratios = importance.trajectory_weights(log_ratios, batch.mask)
            weights = ratios * advantages.monte_carlo(*critique)
        elif self.weights == "per-decision":
            ratios = importance.cumulative_weights(log_ratios, batch.mask)
            weights = importance.per_decision(batch, advantages.td(*critique), log_ratios, self.gamma)
        else:
            ratios = importance.capped_ratios(log_ratios, self.rho_cap)
            weights = self.v_trace(batch, values, log_ratios).advantages
        if self.outer_discount:
            weights *= estimators.outer_discount(batch, self.gamma)
        return policy_gradient(policy, batch, weights), ratios

    def episodes_held(self, per_batch: int) -> int:
        return self.kept_batches * per_batch

    def init(self, key: Array, policy: Policy, plan: Plan) -> State:
        assert plan.episodes is not None
        columns = self.episodes_held(plan.episodes)
        episodes = Replay.empty(policy.frames.spaces, plan.n_steps * columns, columns).rows
        return State(
            policy=policy,
            optimiser=self.optimiser(0.0, self.max_grad_norm).init(policy.actor),
            critic=self.init_critic(key, policy, columns),
            played=Played(episodes, jnp.zeros_like(episodes.reward)),
            anchor=policy.actor if self.anchor_coef else None,
            steps=jnp.zeros((), "float32"),
        )

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        played = state.played.add(Played.by(state.policy, batch))
        # The ratios also correct for this change of the observation statistics.
        policy, kept, decay = state.policy.observe(batch), played.episodes, self.decay(state.steps)
        values, rate = state.critic.values(policy, kept), self.learning_rate * decay

        def epoch(carry: tuple[Actor, Any], _: None) -> tuple[tuple[Actor, Any], Array]:
            current = policy.with_actor(carry[0])
            gradient, ratios = self.gradient(current, played, values)
            direction = self.direction(gradient, current, state, kept)
            return self.ascend(*carry, direction, rate), importance.effective_sample_size(ratios, kept.mask)

        before = policy.actor, state.optimiser
        improved, sizes = jax.lax.scan(epoch, before, length=self.n_epochs)
        actor, moments = self.after_warmup(state.steps, improved, before)

        targets = self.v_trace(kept, values, played.log_ratios(policy)).targets
        critic, metrics = self.fit_critic(state.critic, values, targets, kept.mask, decay, key)
        metrics |= policy_metrics(policy, actor, batch) | {
            "effective_sample_size": sizes.mean(),
            "effective_share": sizes.mean() / kept.mask.sum(),
            "learning_rate": rate,
        }
        steps = state.steps + batch.mask.sum()
        return State(policy.with_actor(actor), moments, critic, played, state.anchor, steps), metrics
