"""Derivatives of the return in the logits of a tabular softmax policy. z is the score, grad log p(a|s)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from policygrad.exact.mdp import MDP
from policygrad.exact.tables import Table, check_dense_size
from policygrad.exact.values import Evaluation, evaluate, evaluate_horizon, mean_under


def expected_score(states: Table, policy: Table, weights: Table) -> Table:
    """sum_s states[s] E_{a ~ p}[z weights[s, a]], where z[s, b] = 1(a = b) - p(b|s)."""
    # A baseline changes nothing, and this one keeps the digits of a nearly deterministic policy.
    weights = weights - weights[..., np.arange(len(policy)), policy.argmax(1), None]
    return states[..., None] * policy * (weights - mean_under(policy, weights)[..., None])


def gradient_at(mdp: MDP, at: Evaluation) -> Table:
    """grad J = E_{d, p}[z A] / (1 - gamma). A finite horizon has one such term for each t."""
    terms = expected_score(at.occupancy, at.policy, at.advantage) / (1 - mdp.gamma)
    return terms.reshape(-1, *mdp.shape).sum(0)


def gradient(mdp: MDP, logits: ArrayLike, horizon: int | None = None) -> Table:
    """grad J, or with a `horizon` the gradient of that many steps' discounted return."""
    policy = mdp.softmax(logits)
    at = evaluate(mdp, policy) if horizon is None else evaluate_horizon(mdp, policy, horizon)
    return gradient_at(mdp, at)[: np.shape(logits)[0]]


def sparse_fisher(mdp: MDP, logits: ArrayLike) -> sparse.csr_array:
    """F = E_{d, p}[z z^T] over the logits, state-major. The block of state s is d(s) (diag p - p p^T)."""
    at = evaluate(mdp, mdp.softmax(logits))
    weighted = at.occupancy[:, None] * at.policy
    blocks = weighted[:, :, None] * (np.eye(mdp.n_actions) - at.policy[:, None, :])
    states = np.arange(np.shape(logits)[0] + 1)
    return sparse.bsr_array((blocks[states[:-1]], states[:-1], states)).tocsr()


def fisher(mdp: MDP, logits: ArrayLike) -> Table:
    """`sparse_fisher` as a dense matrix."""
    check_dense_size("The Fisher matrix", mdp.rewards.size**2, "Use sparse_fisher.")
    return sparse_fisher(mdp, logits).toarray()


def natural_gradient_at(mdp: MDP, at: Evaluation) -> Table:
    """pinv(F) grad J = (A - mean_a A) / (1 - gamma) in the states that the policy visits, and else 0.

    F has no inverse: adding a constant to one state's logits changes nothing.
    """
    centred = at.advantage - at.advantage.mean(1, keepdims=True)
    return np.where(at.occupancy[:, None] > 0, centred / (1 - mdp.gamma), 0)


def natural_gradient(mdp: MDP, logits: ArrayLike) -> Table:
    """pinv(F) grad J, without forming F."""
    return natural_gradient_at(mdp, evaluate(mdp, mdp.softmax(logits)))[: np.shape(logits)[0]]
