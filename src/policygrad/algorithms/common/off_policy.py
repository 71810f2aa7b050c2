"""The replay frame: store each rollout, then take gradient steps on samples of all that is stored."""

import abc
import dataclasses
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from msgspec import Meta

from policygrad.algorithms.common.actor_critic import ActorCritic, Anchor
from policygrad.algorithms.common.base import Plan
from policygrad.algorithms.common.replay import Replay
from policygrad.batch import Batch, Metrics
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.maths.statistics import TINY, Moments, masked_mean
from policygrad.models.architecture import Activation, Widths
from policygrad.models.critics import QCritics
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Count, Fraction, Positive, Whole, setting

ROLLOUT = 8


class Critics(NamedTuple):
    online: QCritics
    target: QCritics  # follows `online` slowly
    optimiser: Any


class State(NamedTuple):
    policy: Policy
    carry: Any  # the method's own, such as its optimiser's moments
    critics: Critics
    anchor: Actor | None
    replay: Replay
    rewards: Moments
    steps: Array
    updates_due: Array


class Samples(NamedTuple):
    inputs: Inputs
    action: Array
    mask: Array
    anchor: Anchor | None

    def mean(self, values: Array) -> Array:
        return masked_mean(values, self.mask)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicy(ActorCritic):
    # Q is only right near the actions in the replay, and without the anchor the actor would exploit the rest.
    FINE_TUNING: ClassVar[dict[str, Any]] = {"critic_warmup": 5000, "anchor_coef": 1.0}

    hidden: Widths = (256, 256)
    activation: Activation = "relu"
    state_dependent_std: bool = True
    learning_rate: Positive = setting(3e-4, "Adam's step size for the actor.")
    critic_learning_rate: Positive = setting(1e-3, "Adam's step size for the critics.")
    buffer_size: Count | None = setting(None, "Transitions in the replay: a million, or 50,000 with images.")
    learning_starts: Whole = setting(1000, "Steps collected before the first update.")
    batch_size: Count = setting(256, "Transitions in a gradient step.")
    tau: Fraction = setting(0.02, "How far the target critics move toward the critics in a gradient step.")
    n_steps: Count | None = setting(None, f"Steps per environment in a rollout. By default {ROLLOUT} in all.")
    updates_per_step: Positive = setting(1.0, "Gradient steps for each step of an environment.")
    n_step: Annotated[int, Meta(ge=1, le=1000)] = setting(3, "Rewards summed in a critic's target.")
    n_critics: Count = setting(2, "Number of Q networks.")
    critic_layer_norm: bool = setting(True, "Normalise the critics' hidden layers, which keeps Q in check.")

    @abc.abstractmethod
    def init_carry(self, actor: Actor) -> Any: ...

    @abc.abstractmethod
    def soft_value(self, policy: Policy, carry: Any, critics: QCritics, inputs: Inputs, key: Array) -> Array:
        """The value of states, from which the critics bootstrap."""

    @abc.abstractmethod
    def improve(
        self, policy: Policy, carry: Any, critics: Critics, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Any, Metrics]:
        """The method itself: one gradient step toward a better actor."""

    def plan(self, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> Plan:
        if self.recurrent:
            raise UsageError(
                f"{type(self).__name__} replays single steps, so it cannot be recurrent. Use PPO."
            )
        n_envs = n_envs or 1
        return Plan(n_envs, self.n_steps or max(ROLLOUT // n_envs, 1))

    def init(self, key: Array, policy: Policy, plan: Plan) -> State:
        spaces, zero = policy.spaces, jnp.zeros((), "float32")
        online = QCritics(spaces, self.critic_architecture, self.n_critics, self.critic_layer_norm, key)
        critics = Critics(online, online, self.optimiser(0.0).init(online))
        capacity = self.buffer_size or (50_000 if spaces.has_images else 1_000_000)
        replay = Replay.empty(policy.frames.spaces, capacity, plan.n_envs)
        anchor = policy.actor if self.anchor_coef else None
        return State(
            policy, self.init_carry(policy.actor), critics, anchor, replay, Moments.empty(), zero, zero
        )

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        policy, replay = state.policy.observe(batch), state.replay.add(batch)
        rewards = state.rewards.merge(batch.reward, batch.mask)
        # Critics work in units of a typical reward, so that the size of the rewards does not matter.
        reward_unit = jnp.sqrt(rewards.variance + rewards.mean**2) + TINY
        steps, decay = state.steps + batch.mask.sum(), self.decay(state.steps)
        due = state.updates_due + self.updates_per_step * batch.mask.sum() * (steps >= self.learning_starts)

        @jax.jit  # so that it is traced once, though its metrics are needed before the loop
        def gradient_step(index: Any, actor: Actor, carry: Any, critics: Critics) -> tuple[Any, ...]:
            replay_key, critic_key, actor_key = jax.random.split(jax.random.fold_in(key, index), 3)
            drawn = replay.sample(replay_key, self.batch_size, self.gamma, self.n_step)
            inputs, next_inputs = policy.inputs(drawn.observation), policy.inputs(drawn.next_observation)
            anchor = self.anchor(state.anchor, inputs, drawn.mask, state.steps)
            samples = Samples(inputs, drawn.action, drawn.mask, anchor)
            current = policy.with_actor(actor)
            next_value = self.soft_value(current, carry, critics.target, next_inputs, critic_key)
            targets = drawn.reward / reward_unit + drawn.discount * next_value
            critics, critic_loss = self.fit_critics(critics, samples, targets, decay)
            *improved, metrics = self.improve(current, carry, critics, samples, decay, actor_key)
            actor, carry = self.after_warmup(state.steps, improved, [actor, carry])
            metrics |= {"value": reward_unit * samples.mean(targets), "critic_loss": critic_loss}
            return actor, carry, critics, metrics

        learned = policy.actor, state.carry, state.critics
        names = jax.eval_shape(gradient_step, jnp.zeros((), int), *learned)[-1]
        unknown = {name: jnp.full((), jnp.nan, like.dtype) for name, like in names.items()}
        actor, carry, critics, metrics = jax.lax.fori_loop(
            jnp.zeros((), int),
            due.astype(int),
            lambda index, it: gradient_step(index, *it[:3]),
            (*learned, unknown),
        )
        policy = policy.with_actor(actor)
        return State(policy, carry, critics, state.anchor, replay, rewards, steps, due % 1), metrics

    def fit_critics(
        self, critics: Critics, samples: Samples, targets: Array, decay: Array
    ) -> tuple[Critics, Array]:
        def loss(online: QCritics) -> Array:
            return samples.mean(((online(samples.inputs, samples.action) - targets) ** 2).mean(0))

        error, gradient = jax.value_and_grad(loss)(critics.online)
        optimiser = self.optimiser(self.critic_learning_rate * decay)
        online, moments = optimiser.step(critics.online, critics.optimiser, gradient)
        target: Any = optax.incremental_update(online, critics.target, self.tau)
        return Critics(online, target, moments), error
