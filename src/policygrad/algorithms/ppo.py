"""Proximal Policy Optimization (Schulman et al., 2017).

Several epochs of gradient ascent on one rollout's surrogate, E[ratio * A], where ratio = p'(a|s) / p(a|s).
The surrogate is only good near the policy p that acted. In the clipped form, a sample stops paying once its
ratio has moved by `clip_range` the way that its advantage asks; that discourages a large KL but does not
bound it, and as a policy narrows the same step means an ever larger KL. So a price on the KL adapts to keep
it near a target. The clipped form divides its learning rate by that price; the penalty form charges it.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple, final

import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.first_order import FirstOrder
from policygrad.algorithms.common.on_policy import LONG_HORIZON, WARM_UP, Samples
from policygrad.algorithms.common.optimiser import descend
from policygrad.batch import Metrics
from policygrad.maths.distributions import Distribution
from policygrad.models.policy import Actor
from policygrad.settings import Positive, setting

KL_TOLERANCE = 1.5  # a KL within this factor of its target is on target
PENALTY_TARGET_KL = 0.01
KL_PRICE_RANGE = (1e-3, 1e3)
RATE_DIVISOR_RANGE = (0.3, 30.0)


class Carry(NamedTuple):
    optimiser: Any
    kl_price: Array


def clipped_surrogate(ratio: Array, advantage: Array, clip_range: float) -> Array:
    """min(ratio * A, clip(ratio, 1 - e, 1 + e) * A)."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)


def adapt_price(price: Array, kl: Array, target_kl: float) -> Array:
    """Double the price of a KL that was too large, and halve that of one that was too small."""
    factor = jnp.where(kl > KL_TOLERANCE * target_kl, 2, jnp.where(kl < target_kl / KL_TOLERANCE, 0.5, 1))
    return jnp.clip(price * factor, *KL_PRICE_RANGE)


def adapt_divisor(price: Array, kl: Array, target_kl: Array) -> Array:
    """A gentle move toward the target, since one update's KL is noisy."""
    factor = jnp.clip((jnp.maximum(kl, 0) / target_kl) ** 0.2, 1 / 1.3, 1 / 0.7)
    return jnp.clip(price * factor, *RATE_DIVISOR_RANGE)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(FirstOrder):
    """Proximal Policy Optimization: the first choice for a fast simulator."""

    FINE_TUNING = WARM_UP | LONG_HORIZON | {"adaptive_kl": 0.02}

    clip_range: Positive = setting(0.2, "How far a probability ratio may move from 1 and still pay.")
    adaptive_kl: Positive | None = setting(
        0.03, "With clipping, the learning rate adapts to keep an update's KL near this. None holds it still."
    )
    kl_penalty: Literal["forward", "reverse"] | None = setting(
        None, "Charge KL(old||new), or the reverse, instead of clipping."
    )
    target_kl: Positive | None = setting(
        None,
        f"With clipping, end an update well past this KL. With a penalty, aim at it ({PENALTY_TARGET_KL}).",
    )

    def loss(
        self, actor: Actor, samples: Samples, kl_price: Array | float = 1.0
    ) -> tuple[Array, Array | bool]:
        """The loss of a minibatch, and whether to stop."""
        new, value_loss = self.heads(actor, samples)
        ratio, kl = samples.ratio(new), self.kl(samples, new)
        stop: Array | bool = False
        if self.kl_penalty:
            objective = samples.mean(ratio * samples.advantage) - kl_price * kl
        else:
            objective = samples.mean(clipped_surrogate(ratio, samples.advantage, self.clip_range))
            stop = self.target_kl is not None and kl > KL_TOLERANCE * self.target_kl
        return value_loss - objective - self.bonus(samples, new), stop

    def kl(self, samples: Samples, new: Distribution) -> Array:
        return samples.mean(new.kl(samples.old) if self.kl_penalty == "reverse" else samples.old.kl(new))

    def improve(
        self, actor: Actor, carry: Carry, samples: Samples, decay: Array, key: Array
    ) -> tuple[Actor, Carry, Metrics]:
        price, adaptive_kl = carry.kl_price, None if self.kl_penalty else self.adaptive_kl
        rate = self.learning_rate * decay / (price if adaptive_kl else 1)
        loss = functools.partial(self.loss, kl_price=price)
        optimiser = self.optimiser(rate, self.max_grad_norm)
        actor, moments = descend(
            loss, actor, optimiser, carry.optimiser, samples, key, **self.epochs(samples.mask)
        )

        new = actor(samples.inputs)
        if self.kl_penalty:
            metrics = {"kl_price": price}
            price = adapt_price(price, self.kl(samples, new), self.target_kl or PENALTY_TARGET_KL)
        else:
            metrics = {"clip_fraction": samples.mean(jnp.abs(samples.ratio(new) - 1) > self.clip_range)}
        if adaptive_kl:
            price = adapt_divisor(price, self.kl(samples, new), adaptive_kl * decay)
        return actor, Carry(moments, price), metrics | {"learning_rate": rate}

    def init_carry(self, actor: Actor) -> Carry:
        return Carry(self.optimiser(0.0, self.max_grad_norm).init(actor), jnp.ones((), "float32"))
