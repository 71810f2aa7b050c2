"""REINFORCE (Williams, 1992).

Play whole episodes, and make each action likelier in proportion to the return that went with it:

    grad J = E sum_t gamma^t (G_t - B) grad log p(a_t|s_t).

The environment's own probabilities do not depend on the parameters, so no model of it is needed. The choice
of return and of baseline B changes the variance of the estimate, and never its mean.
"""

import dataclasses
from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.common.action_baseline import ActionBaseline
from policygrad.algorithms.common.base import Plan
from policygrad.algorithms.common.episodic import Episodic, distribution_of, policy_gradient, policy_metrics
from policygrad.algorithms.common.value_critic import ValueCritic
from policygrad.batch import Batch, Metrics
from policygrad.errors import UsageError
from policygrad.maths import baselines, estimators
from policygrad.maths.importance import estimated_gain
from policygrad.maths.statistics import TINY
from policygrad.models.policy import Actor, Policy
from policygrad.settings import setting

Baseline = Literal["none", "mean", "optimal", "optimal-per-coordinate", "value", "action-dependent"]
STEP_LENGTHS = (0, 1, 2, 4, 8, 16, 32, 64, 128)  # that the line search tries, in learning rates


class State(NamedTuple):
    policy: Policy
    optimiser: Any
    critic: ValueCritic | None
    action_baseline: ActionBaseline | None
    anchor: Actor | None
    steps: Array


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Reinforce(Episodic):
    """REINFORCE: one step along the likelihood-ratio gradient for each batch of whole episodes."""

    N_EPISODES = 8

    returns: Literal["reward-to-go", "full"] = setting(
        "reward-to-go", "Credit an action with the rewards that follow it, or with its whole episode's."
    )
    baseline: Baseline = setting("value", "What is taken from each return.")
    line_search: bool = setting(
        False, "Instead of Adam, try several step lengths and keep the best by the batch's own estimate."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.baseline == "action-dependent" and self.returns == "full":
            raise UsageError(
                "An action-dependent baseline predicts the reward to go. Leave returns as it is."
            )
        if self.n_episodes == 1 and not (self.learns_values or self.baseline == "none"):
            raise UsageError(
                f"The {self.baseline} baseline comes from the other episodes of a batch, so n_episodes "
                "must be at least 2."
            )

    @property
    def learns_values(self) -> bool:
        return self.baseline in ("value", "action-dependent")

    def gradient(self, state: State, batch: Batch) -> Actor:
        """The estimate of grad J."""
        policy, critic, discount = state.policy, state.critic, self.discount(batch)
        weights = self.weights(batch, *(critic.values(policy, batch)[:2] if critic else (None, None)))
        if self.baseline.startswith("optimal"):
            return self.with_optimal_baseline(policy, batch, weights)
        if self.baseline == "action-dependent":
            assert critic is not None and state.action_baseline is not None
            by_factor = state.action_baseline.values(policy, batch, distribution_of(policy, batch))
            weights = weights[..., None] - discount[..., None] * critic.scale.deviation * by_factor
        return policy_gradient(policy, batch, weights)

    def weights(self, batch: Batch, values: Any, next_values: Any) -> Array:
        """gamma^t (G_t - B_t), or R - B_0, shaped [time, episode]. Without a critic, `values` is None."""
        returns = estimators.full_return if self.returns == "full" else estimators.reward_to_go
        observed = returns(batch, self.gamma, next_values if self.learns_values else None)
        baseline = jnp.zeros_like(observed)
        if self.baseline == "mean":
            baseline = baselines.leave_one_out(observed, batch.mask)
        elif self.learns_values:
            baseline = values
        return self.discount(batch) * (observed - (baseline[0] if self.returns == "full" else baseline))

    def discount(self, batch: Batch) -> Array:
        applies = self.outer_discount and self.returns != "full"  # a full return is discounted from step 0
        return estimators.outer_discount(batch, self.gamma if applies else 1.0)

    def with_optimal_baseline(self, policy: Policy, batch: Batch, weights: Array) -> Actor:
        """The baseline that gives the least variance needs each episode's own gradient X and score Y."""

        def of_episode(episode: Batch, weights: Array) -> Array:
            episode, weights = jax.tree.map(lambda array: array[:, None], (episode, weights))
            return ravel_pytree(policy_gradient(policy, episode, weights))[0]

        x, y = (jax.vmap(of_episode, 1)(batch, it) for it in (weights, self.discount(batch)))
        baseline = baselines.optimal(x, y, per_coordinate=self.baseline == "optimal-per-coordinate")
        return ravel_pytree(policy.actor)[1](
            (x - baseline * y).sum(0) / estimators.count_episodes(batch.mask)
        )

    def search(self, policy: Policy, batch: Batch, direction: Actor, rate: Array) -> tuple[Actor, Metrics]:
        """The naive line search. It can be fooled, since the episodes that chose the direction judge it."""
        old = distribution_of(policy, batch).log_prob(batch.action)
        norm = optax.tree.norm(direction) + TINY

        def moved(length: Array) -> Actor:
            return optax.tree.add_scale(policy.actor, length / norm, direction)

        def gain(length: Array) -> Array:
            new = distribution_of(policy.with_actor(moved(length)), batch).log_prob(batch.action)
            return estimated_gain(batch, new - old, self.gamma)

        lengths = rate * jnp.array(STEP_LENGTHS)
        gains = jnp.concatenate([jnp.zeros(1), jax.lax.map(gain, lengths[1:])])
        best = jnp.nanargmax(gains)
        return moved(lengths[best]), {"step_length": lengths[best], "estimated_gain": gains[best]}

    def fit_baselines(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        if state.critic is None:
            return state, {}
        decay, values = self.decay(state.steps), state.critic.values(state.policy, batch)
        returns = estimators.reward_to_go(batch, self.gamma, values.next)
        critic, metrics = self.fit_critic(state.critic, values, returns, batch.mask, decay, key)
        action_baseline = state.action_baseline
        if action_baseline is not None:
            unexplained = (returns - values.now) / critic.scale.deviation
            optimiser = self.optimiser(self.critic_learning_rate * decay, self.max_grad_norm)
            passes = self.critic_passes(batch.mask)
            action_baseline = action_baseline.fit(state.policy, batch, unexplained, optimiser, key, **passes)
        return state._replace(critic=critic, action_baseline=action_baseline), metrics

    def init(self, key: Array, policy: Policy, plan: Plan) -> State:
        assert plan.episodes is not None
        optimiser, keys = self.optimiser(0.0, self.max_grad_norm), jax.random.split(key)
        action_baseline = None
        if self.baseline == "action-dependent":
            action_baseline = ActionBaseline.create(policy, self.critic_architecture, optimiser, keys[1])
        return State(
            policy=policy,
            optimiser=None if self.line_search else optimiser.init(policy.actor),
            critic=self.init_critic(keys[0], policy, plan.episodes) if self.learns_values else None,
            action_baseline=action_baseline,
            anchor=policy.actor if self.anchor_coef else None,
            steps=jnp.zeros((), "float32"),
        )

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        # Only a new policy, which ignores its inputs, may change its statistics between acting and learning.
        state = state._replace(policy=state.policy.observe(batch, only_if_first=True))
        policy, rate = state.policy, self.learning_rate * self.decay(state.steps)
        direction = self.direction(self.gradient(state, batch), policy, state, batch)
        if self.line_search:
            (actor, metrics), moments = self.search(policy, batch, direction, rate), None
        else:
            (actor, moments), metrics = self.ascend(policy.actor, state.optimiser, direction, rate), {}
        actor, moments = self.after_warmup(state.steps, (actor, moments), (policy.actor, state.optimiser))

        # Fitted only now: a baseline that had seen these returns would depend on these actions.
        state, critic_metrics = self.fit_baselines(state, batch, key)
        metrics |= critic_metrics | policy_metrics(policy, actor, batch) | {"learning_rate": rate}
        policy, steps = policy.with_actor(actor).observe(batch), state.steps + batch.mask.sum()
        return state._replace(policy=policy, optimiser=moments, steps=steps), metrics
