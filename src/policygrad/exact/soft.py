"""Policies that trade reward against entropy, or against their distance from an older policy."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from policygrad.exact.mdp import MDP
from policygrad.exact.tables import Table, distributions, numbers
from policygrad.exact.values import Evaluation, evaluate, mean_under
from policygrad.settings import Positive, checked


def tilted(policy: ArrayLike, advantage: ArrayLike, temperature: float) -> Table:
    """The q that maximises E_q A - temperature KL(q || p): proportional to p exp(A / temperature)."""
    with np.errstate(divide="ignore"):
        log_policy = np.log(distributions("policy", numbers("policy", policy)))
    return special.softmax(log_policy + _cooled(advantage, temperature), axis=-1)


def boltzmann(q: ArrayLike, temperature: float) -> Table:
    """The policy that maximises E Q + temperature entropy: proportional to exp(Q / temperature)."""
    return special.softmax(_cooled(q, temperature), axis=-1)


def kl_to_boltzmann(policy: ArrayLike, q: ArrayLike, temperature: float) -> Table:
    """KL(p || boltzmann) = E_p[log p - Q / temperature] + logsumexp(Q / temperature), in each state."""
    policy, logits = distributions("policy", numbers("policy", policy)), _cooled(q, temperature)
    return -special.entr(policy).sum(-1) - mean_under(policy, logits) + special.logsumexp(logits, axis=-1)


def evaluate_soft(mdp: MDP, policy: ArrayLike, temperature: float) -> Evaluation:
    """Values that also count entropy: V = E_p Q + temperature entropy, and Q = r + gamma P V."""
    policy = mdp.policy(policy)
    bonus = checked("temperature", temperature, Positive) * special.entr(policy).sum(1, keepdims=True)
    at = evaluate(mdp.replace(rewards=mdp.rewards + bonus), policy)
    return dataclasses.replace(at, q=at.q - bonus, advantage=at.advantage - bonus)


def _cooled(values: ArrayLike, temperature: float) -> Table:
    return numbers("values", values) / checked("temperature", temperature, Positive)
