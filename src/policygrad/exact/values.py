"""What a policy is worth: values, advantages, occupancy and return."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from policygrad.exact import tables
from policygrad.exact.linear import Resolvent
from policygrad.exact.mdp import MDP
from policygrad.exact.tables import Table
from policygrad.settings import Count, checked


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    policy: Table  # p[s, a]
    v: Table  # V[s]
    q: Table  # Q[s, a]
    advantage: Table  # A = Q - V
    occupancy: Table  # d[s] = (1 - gamma) sum_t gamma^t Prob(s_t = s)
    j: float  # J = E sum_t gamma^t r_t, with t from 0


def mean_under(policy: Table, table: Table) -> Table:
    """E_{a ~ p} table[s, a]"""
    return np.einsum("...a,...a->...", policy, table)


def evaluate(mdp: MDP, policy: ArrayLike) -> Evaluation:
    """V = (I - gamma M)^-1 r_p,  Q = r + gamma P V,  d = (1 - gamma) (I - gamma M^T)^-1 mu,  J = mu . V"""
    policy = mdp.policy(policy)
    future = Resolvent(mdp.gamma * mdp.chain(policy))
    v = future.backward(mean_under(policy, mdp.rewards))
    q = mdp.rewards + mdp.gamma * mdp.expect_next(v)
    occupancy = (1 - mdp.gamma) * np.maximum(future.forward(mdp.start), 0)
    return Evaluation(policy, v, q, q - v[:, None], occupancy, float(mdp.start @ v))


def evaluate_horizon(mdp: MDP, policy: ArrayLike, horizon: int) -> Evaluation:
    """The same for episodes of `horizon` steps. Values then depend on time, so they lead with an axis t.

    `v[t]` counts the rewards from step t on, and `occupancy[t]` is (1 - gamma) gamma^t Prob(s_t = s).
    """
    policy, horizon = mdp.policy(policy), checked("horizon", horizon, Count)
    tables.check_dense_size("Q[t, s, a]", horizon * policy.size, "Shorten the horizon, or give none.")
    v, q = np.zeros((horizon + 1, mdp.n_states)), np.empty((horizon, *mdp.shape))
    for t in reversed(range(horizon)):
        q[t] = mdp.rewards + mdp.gamma * mdp.expect_next(v[t + 1])
        v[t] = mean_under(policy, q[t])
    arrivals = mdp.gamma * mdp.chain(policy).T
    occupancy = [(1 - mdp.gamma) * mdp.start]
    for _ in range(horizon - 1):
        occupancy.append(arrivals @ occupancy[-1])
    return Evaluation(policy, v[:-1], q, q - v[:-1, :, None], np.stack(occupancy), float(mdp.start @ v[0]))


def shaped_rewards(mdp: MDP, potential: ArrayLike) -> Table:
    """D_f[s, a] = r + gamma E f(s') - f(s). It lowers V by f and J by mu . f, and leaves A as it was."""
    f = tables.shaped("potential", potential, (mdp.n_states,))
    return mdp.rewards + mdp.gamma * mdp.expect_next(f) - f[:, None]
