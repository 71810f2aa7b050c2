"""The estimators that are compared. Each is a call of the function that its algorithm trains with."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.common.episodic import policy_gradient
from policygrad.algorithms.common.value_critic import Values
from policygrad.algorithms.off_policy_pg import OffPolicyPG, Played
from policygrad.algorithms.ppo import PPO
from policygrad.algorithms.reinforce import Reinforce, State
from policygrad.batch import Batch
from policygrad.errors import UsageError
from policygrad.maths.advantages import Estimator
from policygrad.maths.estimators import outer_discount
from policygrad.models.policy import Actor

# From the policy and its critics, the policy's own episodes, and those of an older policy.
Gradient = Callable[[State, Batch, Played], Actor]
# From the episodes, and the critic's values before and after each step.
Weights = Callable[[Batch, Array, Array], Array]

REFERENCE = "reward-to-go, value"
REINFORCE: dict[str, dict[str, Any]] = {
    "full return": {"returns": "full", "baseline": "none"},
    "full return, mean": {"returns": "full", "baseline": "mean"},
    "full return, optimal": {"returns": "full", "baseline": "optimal"},
    "full return, optimal per coordinate": {"returns": "full", "baseline": "optimal-per-coordinate"},
    "reward-to-go": {"baseline": "none"},
    "reward-to-go, mean": {"baseline": "mean"},
    REFERENCE: {"baseline": "value"},
    "reward-to-go, action-dependent": {"baseline": "action-dependent"},
    "reward-to-go, value, no outer discount": {"baseline": "value", "outer_discount": False},
}


class Candidate(NamedTuple):
    gradient: Gradient
    weights: Weights | None = None  # where they are all that the gradient is made of


def candidates(gamma: float, advantage: Estimator | Mapping[str, Estimator] | None) -> dict[str, Candidate]:
    found = {name: _reinforce(gamma, settings) for name, settings in REINFORCE.items()}
    for name in ("gae", "n-step", "td"):
        found[name] = _advantage(gamma, name, PPO.from_dict({"advantage": name}).estimator)
    for name in ("trajectory", "per-decision", "v-trace"):
        found[f"off-policy, {name}"] = _off_policy(gamma, name)
    for name, estimator in _named(advantage).items():
        found[f"{name} (yours)" if name in found else str(name)] = _advantage(gamma, name, estimator)
    return found


def _named(advantage: Any) -> Mapping[str, Estimator]:
    if callable(advantage):
        return {getattr(advantage, "__name__", "yours"): advantage}
    if advantage is None or (isinstance(advantage, Mapping) and all(map(callable, advantage.values()))):
        return advantage or {}
    raise UsageError(
        f"advantage cannot be {advantage!r}. Expected a function (batch, values, next_values, gamma), "
        "or a dict of them by name."
    )


def _reinforce(gamma: float, settings: dict[str, Any]) -> Candidate:
    algorithm = Reinforce.from_dict({"gamma": gamma, "outer_discount": True} | settings)
    weights = algorithm.weights if algorithm.baseline in ("none", "value") else None
    return Candidate(lambda state, batch, _: algorithm.gradient(state, batch), weights)


def _advantage(gamma: float, name: str, estimator: Estimator) -> Candidate:
    def weights(batch: Batch, values: Array, next_values: Array) -> Array:
        advantage = estimator(batch, values, next_values, gamma)
        if jnp.shape(advantage) != batch.mask.shape:
            raise UsageError(
                f"{name} gave the shape {jnp.shape(advantage)}. Expected one advantage for each step, "
                f"shaped as batch.reward is: {batch.mask.shape}."
            )
        return outer_discount(batch, gamma) * advantage

    def gradient(state: State, batch: Batch, _: Played) -> Actor:
        values = critic_values(state, batch)
        return policy_gradient(state.policy, batch, weights(batch, values.now, values.next))

    return Candidate(gradient, weights)


def _off_policy(gamma: float, weights: str) -> Candidate:
    algorithm = OffPolicyPG.from_dict({"gamma": gamma, "outer_discount": True, "weights": weights})

    def gradient(state: State, _: Batch, older: Played) -> Actor:
        return algorithm.gradient(state.policy, older, critic_values(state, older.episodes))[0]

    return Candidate(gradient)


def critic_values(state: State, batch: Batch) -> Values:
    assert state.critic is not None
    return state.critic.values(state.policy, batch)
