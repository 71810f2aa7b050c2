"""Maximum a Posteriori Policy Optimisation (Abdolmaleki et al., 2018).

A critic learns Q from a replay, and the policy improves in two steps. The E-step tries actions of the old
policy p on the critic, and weights them into the best distribution q within a KL of `target_kl`. The M-step
is cloning: it fits the policy to q by maximum likelihood, within a budget of KL from p. A Gaussian's mean and
deviation are fitted and budgeted apart, or else the deviation would shrink before the mean had arrived.
"""

import dataclasses
import math
from typing import Annotated, Any, NamedTuple, final

import jax
import jax.numpy as jnp
import optax
from jax import Array
from msgspec import Meta

from policygrad.algorithms.common.off_policy import Critics, OffPolicy, Samples
from policygrad.batch import Metrics
from policygrad.maths.distributions import Distribution, Gaussian
from policygrad.maths.statistics import TINY
from policygrad.maths.tilting import Tilted, tilt_within
from policygrad.models.critics import QCritics
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor, Policy
from policygrad.settings import Count, Fraction, Positive, setting

TARGET_KL = 0.1
DISCRETE_TARGET_KL = 0.01  # among a few choices, more would soon allow the greedy one and end exploration
LOWEST_PRICE = 0.01
SQUASHED_EDGE = 2.5  # where tanh is within 2% of its bound


class Carry(NamedTuple):
    old: Actor  # follows the actor slowly
    optimiser: Any
    log_prices: dict[str, Array]  # the Lagrange multiplier of each budget


def matched_samples(gaussian: Gaussian, count: int, key: Array) -> Array:
    """[sample, ...] with exactly the Gaussian's mean and deviation, so equal weights ask for no change."""
    zeros = jnp.zeros((count, *gaussian.mean.shape), gaussian.mean.dtype)
    noise = Gaussian(zeros, zeros).sample(key)
    return gaussian.mean + jnp.exp(gaussian.log_std) * (noise - noise.mean(0)) / (noise.std(0) + TINY)


def likelihoods_and_kls(
    old: Distribution, new: Distribution, drawn: Array | None, target: Tilted
) -> dict[str, tuple[Array, Array]]:
    """E_q log p' and KL(p || p') in each state, for each part of the policy that has its own budget."""
    parts = {}
    if old.gaussian is not None and new.gaussian is not None and drawn is not None:
        for name, moved in (
            ("mean", old.gaussian._replace(mean=new.gaussian.mean)),
            ("std", old.gaussian._replace(log_std=new.gaussian.log_std)),
        ):
            likelihood = (target.weights * moved.log_probs(drawn).sum(-1)).sum(0)
            parts[name] = likelihood, old.gaussian.kls(moved).sum(-1)
    if old.categorical is not None and new.categorical is not None:
        likelihood = (target.choices * new.categorical.log_table).sum((-2, -1))
        parts["discrete"] = likelihood, old.categorical.kls(new.categorical).sum(-1)
    return parts


def overshoot(policy: Policy, gaussian: Gaussian) -> Array:
    """Past an action's bound Q is flat, so without this charge nothing would bring a mean back."""
    beyond = jax.nn.relu(jnp.abs(gaussian.mean) - (SQUASHED_EDGE if policy.squash else 1))
    return (policy.spaces.bounded * beyond**2).sum(-1)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class MPO(OffPolicy):
    """Maximum a Posteriori Policy Optimisation: learns from a replay, in steps of a known size."""

    log_std_init: float | None = -0.5
    n_critics: Count = 1
    n_step: Annotated[int, Meta(ge=1, le=1000)] = 4
    updates_per_step: Positive = 0.5
    actor_batch_size: Count = setting(64, "States of each batch that the actor learns from, at most.")
    n_action_samples: Annotated[int, Meta(ge=2, le=10_000)] = setting(
        20, "Continuous actions tried in each state. Discrete ones are all tried."
    )
    target_kl: Positive | None = setting(
        None,
        f"KL of the E-step from the old policy: {TARGET_KL}, or {DISCRETE_TARGET_KL} if all is discrete.",
    )
    mean_kl: Positive = setting(0.01, "Budget of KL from the old policy, for the mean.")
    std_kl: Positive = setting(1e-4, "Budget of KL from the old policy, for the deviation.")
    discrete_kl: Positive = setting(0.01, "Budget of KL from the old policy, for discrete actions.")
    actor_tau: Fraction = setting(0.02, "How far the old policy moves toward the policy in a gradient step.")
    dual_learning_rate: Positive = setting(0.01, "Most that a budget's log-price moves in a gradient step.")

    def soft_value(
        self, policy: Policy, carry: Carry, critics: QCritics, inputs: Inputs, key: Array
    ) -> Array:
        """E_a Q(s, a). One sample will do, since the critic's regression averages over many."""
        gaussian, categorical = policy.actor(inputs)
        table = critics.table(inputs, None if gaussian is None else gaussian.sample(key))
        return (table if categorical is None else table * categorical.table).sum((-2, -1)).min(0)

    def e_step(
        self, old: Distribution, critics: QCritics, samples: Samples, key: Array
    ) -> tuple[Array | None, Tilted, Array]:
        """Continuous actions drawn from the old policy, the target q, and its temperature."""
        if old.gaussian is None:
            drawn, values = None, critics.table(samples.inputs, None)[None]
        else:
            drawn = matched_samples(old.gaussian, self.n_action_samples, key)
            values = jax.vmap(lambda action: critics.table(samples.inputs, action))(drawn)
        log_prior = jnp.zeros(()) if old.categorical is None else old.categorical.log_table
        max_kl = self.target_kl or (DISCRETE_TARGET_KL if old.gaussian is None else TARGET_KL)
        return drawn, *tilt_within(values.mean(1), log_prior, samples.mask, max_kl)

    def improve(
        self, policy: Policy, carry: Carry, critics: Critics, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Carry, Metrics]:
        samples = jax.tree.map(lambda array: array[: self.actor_batch_size], samples)
        old = carry.old(samples.inputs)
        drawn, target, temperature = self.e_step(old, critics.online, samples, key)

        def m_step_loss(actor: Actor) -> tuple[Array, dict[str, Array]]:
            new = actor(samples.inputs)
            parts = likelihoods_and_kls(old, new, drawn, target)
            loss = jnp.zeros(()) if new.gaussian is None else overshoot(policy, new.gaussian)
            for name, (likelihood, kl) in parts.items():
                loss += jnp.exp(carry.log_prices[name]) * kl - likelihood
            pull = self.pull(samples.anchor, new, samples.mask)
            return samples.mean(loss) + pull, {name: samples.mean(kl) for name, (_, kl) in parts.items()}

        rate = self.learning_rate * decay
        gradient, kls = jax.grad(m_step_loss, has_aux=True)(policy.actor)
        actor, moments = self.optimiser(rate).step(policy.actor, carry.optimiser, gradient)
        following: Any = optax.incremental_update(actor, carry.old, self.actor_tau)
        metrics = {"learning_rate": rate, "entropy": samples.mean(old.entropy()), "temperature": temperature}
        metrics |= {f"kl_{name}": kl for name, kl in kls.items()}
        return actor, Carry(following, moments, self.repriced(carry.log_prices, kls)), metrics

    def repriced(self, log_prices: dict[str, Array], kls: dict[str, Array]) -> dict[str, Array]:
        """Each price rises while its KL is over budget, and falls while it is under."""
        budgets = {"mean": self.mean_kl, "std": self.std_kl, "discrete": self.discrete_kl}

        def ascend(name: str) -> Array:
            excess = jnp.minimum(kls[name] / budgets[name] - 1, 1)  # or one outlier would freeze the policy
            # A price divides the step toward q by 1 + price. Far above what the budget then needs, it would
            # only fight the optimiser's own noise, and drown the other parts' gradients.
            highest = 1 + 3 * math.sqrt((self.target_kl or TARGET_KL) / budgets[name])
            moved = log_prices[name] + self.dual_learning_rate * excess
            return jnp.clip(moved, math.log(LOWEST_PRICE), math.log(highest))

        return {name: ascend(name) for name in kls}

    def init_carry(self, actor: Actor) -> Carry:
        parts = {"mean": actor.n_continuous, "std": actor.n_continuous, "discrete": len(actor.choices)}
        log_prices = {name: jnp.zeros((), "float32") for name, size in parts.items() if size}
        return Carry(actor, self.optimiser(0.0).init(actor), log_prices)
