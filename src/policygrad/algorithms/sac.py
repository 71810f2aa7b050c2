"""Soft Actor-Critic (Haarnoja et al., 2018).

The policy maximises reward plus `temperature` times its entropy. The critics learn that soft return from a
replay, and the actor climbs the lower of their estimates. Continuous actions are differentiated through
their noise; discrete ones are averaged over exactly. The temperature rises while the entropy is below its
target, and falls while it is above.
"""

import dataclasses
import math
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.off_policy import Critics, OffPolicy, Samples
from policygrad.batch import Metrics
from policygrad.envs.spaces import Spaces
from policygrad.maths.distributions import log_tanh_slope
from policygrad.models.critics import QCritics
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Positive, setting

DISCRETE_ENTROPY = 0.3  # the default target, as a share of a uniform choice's entropy


class Carry(NamedTuple):
    log_temperature: Array
    optimiser: Any


def value_and_entropy(policy: Policy, critics: QCritics, inputs: Inputs, key: Array) -> tuple[Array, Array]:
    """One-sample estimates of E_a min_i Q_i(s, a) and of the entropy."""
    gaussian, categorical = policy.actor(inputs)
    drawn, entropy = None, jnp.zeros(())
    if gaussian is not None:
        drawn = gaussian.sample(key)
        squashed = policy.squash & policy.spaces.bounded
        entropy += (squashed * log_tanh_slope(drawn) - gaussian.log_probs(drawn)).sum(-1)
    table = critics.table(inputs, drawn)
    if categorical is not None:
        table *= categorical.table
        entropy += categorical.entropies().sum(-1)
    return table.sum((-2, -1)).min(0), entropy


def temperature_loss(log_temperature: Array, entropy: Array, target_entropy: float) -> Array:
    return log_temperature * jax.lax.stop_gradient(entropy - target_entropy)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft Actor-Critic: the first choice when steps of the environment are dear."""

    FINE_TUNING = OffPolicy.FINE_TUNING | {"learning_rate": 3e-4, "tau": 0.005}

    learning_rate: Positive = 1e-3
    squash: bool = True
    log_std_init: float | None = 0.0
    initial_temperature: Positive = setting(0.1, "First weight of the entropy, in units of a typical reward.")
    target_entropy: float | None = setting(
        None, "By default -1 for each continuous element, and 30% of the most for each discrete one."
    )

    def soft_value(
        self, policy: Policy, carry: Carry, critics: QCritics, inputs: Inputs, key: Array
    ) -> Array:
        value, entropy = value_and_entropy(policy, critics, inputs, key)
        return value + jnp.exp(carry.log_temperature) * entropy

    def improve(
        self, policy: Policy, carry: Carry, critics: Critics, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Carry, Metrics]:
        temperature = jnp.exp(carry.log_temperature)

        def loss(params: tuple[Actor, Array]) -> tuple[Array, Array]:
            actor, log_temperature = params
            value, entropy = value_and_entropy(policy.with_actor(actor), critics.online, samples.inputs, key)
            entropy = samples.mean(entropy)
            pull = self.pull(samples.anchor, actor(samples.inputs), samples.mask)
            actor_loss = pull - samples.mean(value) - temperature * entropy
            actor_loss += temperature_loss(log_temperature, entropy, self.entropy_goal(policy.spaces))
            return actor_loss, entropy

        params, rate = (policy.actor, carry.log_temperature), self.learning_rate * decay
        gradient, entropy = jax.grad(loss, has_aux=True)(params)
        (actor, log_temperature), moments = self.optimiser(rate).step(params, carry.optimiser, gradient)
        metrics = {"learning_rate": rate, "entropy": entropy, "temperature": temperature}
        return actor, Carry(log_temperature, moments), metrics

    def entropy_goal(self, spaces: Spaces) -> float:
        if self.target_entropy is not None:
            return self.target_entropy
        return DISCRETE_ENTROPY * sum(map(math.log, spaces.choices)) - spaces.n_continuous

    def init_carry(self, actor: Actor) -> Carry:
        log_temperature = jnp.full((), math.log(self.initial_temperature), "float32")
        return Carry(log_temperature, self.optimiser(0.0).init((actor, log_temperature)))
