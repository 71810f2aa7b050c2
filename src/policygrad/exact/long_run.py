"""The objectives of a task that never ends, which weigh states by where the policy settles."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from policygrad.errors import UsageError
from policygrad.exact.gradients import expected_score
from policygrad.exact.linear import Resolvent
from policygrad.exact.mdp import MDP
from policygrad.exact.tables import Table
from policygrad.exact.values import mean_under

FAR_SIGHTED = 1 - 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class Average:
    stationary: Table  # w = M^T w, which sums to 1
    reward: float  # J_R = w . r_p
    value: float  # w . V = J_R / (1 - gamma), which is J only if episodes start from w
    differential: Table  # h = r_p - J_R + M h, with w . h = 0
    reward_gradient: Table  # E_{w, p}[z (r - J_R + P h)], in the logits of a softmax policy
    value_gradient: Table


def average(mdp: MDP, policy: ArrayLike) -> Average:
    """The average reward and the average value, with their gradients. Needs one recurrent class."""
    policy = mdp.policy(policy)
    chain, rewards = mdp.chain(policy), mean_under(policy, mdp.rewards)
    # Both w and h are sums over one excursion from a recurrent state, which keeps the algebra sparse.
    home = _busiest_recurrent_state(chain)
    excursion = Resolvent(chain @ sparse.diags_array(1 - home))
    visits = np.maximum(excursion.forward(home), 0)
    w = visits / visits.sum()
    reward = float(w @ rewards)
    h = excursion.backward(rewards - reward)
    h -= w @ h
    slope = expected_score(w, policy, mdp.rewards - reward + mdp.expect_next(h))
    return Average(w, reward, reward / (1 - mdp.gamma), h, slope, slope / (1 - mdp.gamma))


def _busiest_recurrent_state(chain: sparse.csr_array) -> Table:
    """That state, one-hot. Excursions from a rare one would be too long to sum accurately."""
    count, classes = csgraph.connected_components(chain, connection="strong")
    sources, targets = (classes[states] for states in chain.nonzero())
    closed = np.setdiff1d(np.arange(count), sources[sources != targets])
    if len(closed) > 1:
        one, other = (np.argmax(classes == label) for label in closed[:2])
        raise UsageError(
            f"Under this policy, states {one} and {other} never reach each other, so the long-run average "
            "depends on the start. Use evaluate, or let ended episodes lead back to a start."
        )
    visits = Resolvent(FAR_SIGHTED * chain).forward((classes == closed[0]).astype(np.float64))
    return np.eye(1, len(visits), int(visits.argmax()))[0]
