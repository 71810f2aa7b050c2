"""How much better a new policy p' is than an old one p, and what p alone can tell of that.

The advantage A and the occupancy d are always the old policy's.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from policygrad.exact.mdp import MDP
from policygrad.exact.tables import Table
from policygrad.exact.values import Evaluation, evaluate, mean_under, shaped_rewards


class Bound(NamedTuple):
    """lower <= J' - J <= upper"""

    radius: float
    lower: float
    upper: float

    @classmethod
    def around(cls, centre: float, radius: float) -> Self:
        return cls(radius, centre - radius, centre + radius)


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    difference: float  # J' - J, as d' . Abar / (1 - gamma)
    surrogate: float  # L = d . Abar
    predicted: float  # L / (1 - gamma)
    gap: float  # difference - predicted
    expected_advantage: Table  # Abar[s] = E_{p'} A
    epsilon: float  # max |Abar|
    epsilon_bound: float  # 2 max_tv max_advantage
    max_advantage: float  # max |A|
    tv: Table  # sum_a |p' - p| / 2
    mean_tv: float  # under d
    max_tv: float
    kl: Table  # KL(p || p'), infinite where p' rules out an action of p's
    mean_kl: float
    max_kl: float
    occupancy_shift: float  # |d' - d|_1
    occupancy_shift_bound: float  # 2 gamma mean_tv / (1 - gamma)
    b1: Bound
    b2: Bound
    b3: Bound
    b4: Bound
    b5: Bound

    @property
    def bounds(self) -> dict[str, Bound]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Bound)}


def compare(mdp: MDP, old: ArrayLike, new: ArrayLike) -> Comparison:
    """The true improvement from the policy `old` to `new`, beside the surrogate and its bounds."""
    before, after = evaluate(mdp, old), evaluate(mdp, new)
    return compare_at(mdp, before, after, special.rel_entr(before.policy, after.policy).sum(1))


def compare_at(mdp: MDP, old: Evaluation, new: Evaluation, kl: Table) -> Comparison:
    """Takes each state's KL, since logits give it even where a probability underflows."""
    d, remainder = old.occupancy, 1 - mdp.gamma
    # E_p A = 0. Taking it off anyway keeps the digits of a small change.
    expected = mean_under(new.policy - old.policy, old.advantage)
    difference, surrogate = float(new.occupancy @ expected) / remainder, float(d @ expected)
    predicted = surrogate / remainder
    epsilon, max_advantage = float(np.abs(expected).max()), float(np.abs(old.advantage).max())
    tv = np.abs(new.policy - old.policy).sum(1) / 2
    mean_tv, max_tv = float(d @ tv), float(tv.max())
    kl = np.maximum(kl, 2 * tv**2)  # Pinsker's inequality, which only rounding can break
    mean_kl, max_kl = float(d[d > 0] @ kl[d > 0]), float(kl.max())
    shift = float(np.abs(new.occupancy - d).sum())

    def bound(advantage: float, distance: float) -> Bound:
        scale = 2 * mdp.gamma * advantage / remainder**2
        return Bound.around(predicted, scale * distance if scale else 0.0)  # the distance may be infinite

    return Comparison(
        difference=difference,
        surrogate=surrogate,
        predicted=predicted,
        gap=difference - predicted,
        expected_advantage=expected,
        epsilon=epsilon,
        epsilon_bound=2 * max_tv * max_advantage,
        max_advantage=max_advantage,
        tv=tv,
        mean_tv=mean_tv,
        max_tv=max_tv,
        kl=kl,
        mean_kl=mean_kl,
        max_kl=max_kl,
        occupancy_shift=shift,
        occupancy_shift_bound=2 * mdp.gamma * mean_tv / remainder,
        b1=Bound.around(predicted, shift * epsilon / remainder),
        b2=bound(epsilon, mean_tv),
        b3=bound(max_advantage, 2 * max_tv**2),
        b4=bound(max_advantage, max_kl),
        b5=bound(epsilon, math.sqrt(mean_kl / 2)),
    )


def return_bound(mdp: MDP, old: ArrayLike, new: ArrayLike, potential: ArrayLike) -> Bound:
    """The bound b1 for any function f of the state in place of V, such as a learned critic.

    J' - J is within |d' - d|_1 max_s |E_{p'} D_f| / (1 - gamma) of E_{d, p}[(p'/p - 1) D_f] / (1 - gamma).
    """
    before, after, shaped = evaluate(mdp, old), evaluate(mdp, new), shaped_rewards(mdp, potential)
    centre = before.occupancy @ mean_under(after.policy - before.policy, shaped)
    radius = np.abs(after.occupancy - before.occupancy).sum() * np.abs(mean_under(after.policy, shaped)).max()
    return Bound.around(float(centre) / (1 - mdp.gamma), float(radius) / (1 - mdp.gamma))
