"""Policy optimisation with nothing sampled. Each method is one rule from logits to better logits."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from policygrad.exact.bounds import Comparison, compare_at
from policygrad.exact.gradients import gradient_at, natural_gradient_at
from policygrad.exact.mdp import MDP
from policygrad.exact.soft import evaluate_soft
from policygrad.exact.tables import Table, check_dense_size
from policygrad.exact.values import Evaluation, evaluate, mean_under
from policygrad.settings import Count, Positive, checked

Rule = Callable[[Table, Evaluation], Table]

ROUNDING = 1e-12  # an advantage this small beside Q is noise
BACKTRACKS = 10
SWEEPS = 50
# How far a line search tries to move the logit whose slope is the steepest.
MOVES = 4.0 ** np.arange(-4, 2)


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    logits: Table  # [steps + 1, s, a], the start included
    j: Table  # [steps + 1]
    comparisons: list[Comparison]  # of each policy with the one before

    @property
    def policy(self) -> Table:
        """The last policy."""
        return special.softmax(self.logits[-1], axis=1)


def optimise(mdp: MDP, rule: Rule, logits: ArrayLike | None = None, steps: int = 50) -> History:
    """Repeat `logits = rule(logits, evaluation)`, by default from `mdp.logits`, until nothing changes."""
    steps = checked("steps", steps, Count)
    check_dense_size("The history", steps * mdp.rewards.size, "Take fewer steps at a time.")
    visited = [mdp.table("logits", mdp.logits if logits is None else logits)]
    old = evaluate(mdp, mdp.softmax(visited[0]))
    returns, comparisons = [old.j], []
    for _ in range(steps):
        logits = mdp.table("logits", rule(visited[-1].copy(), old))
        if np.array_equal(logits, visited[-1]):
            break
        visited.append(logits)
        new = evaluate(mdp, mdp.softmax(logits))
        comparisons.append(compare_at(mdp, old, new, _kl(*visited[-2:])))
        returns.append(new.j)
        old = new
    return History(np.stack(visited), np.array(returns), comparisons)


def gradient_ascent(
    mdp: MDP, logits: ArrayLike | None = None, steps: int = 50, *, rate: float | None = None
) -> History:
    """logits += rate grad J. By default, each step's rate moves the steepest logit by 1."""
    return optimise(mdp, _ascent(mdp, gradient_at, rate), logits, steps)


def natural_ascent(
    mdp: MDP, logits: ArrayLike | None = None, steps: int = 50, *, rate: float | None = None
) -> History:
    """logits += rate pinv(F) grad J, with the same default rate."""
    return optimise(mdp, _ascent(mdp, natural_gradient_at, rate), logits, steps)


def line_search(
    mdp: MDP, logits: ArrayLike | None = None, steps: int = 50, *, rates: Sequence[float] | None = None
) -> History:
    """Try several rates along grad J, and 0, and keep the best J."""
    rates = checked("rates", rates, list[Positive] | None)

    def rule(logits: Table, at: Evaluation) -> Table:
        slope = gradient_at(mdp, at)
        moves = np.multiply.outer(rates, slope) if rates else np.multiply.outer(MOVES, _unit(slope))
        return max([logits, *(logits + moves)], key=lambda tried: evaluate(mdp, mdp.softmax(tried)).j)

    return optimise(mdp, rule, logits, steps)


def trpo(mdp: MDP, logits: ArrayLike | None = None, steps: int = 50, *, max_kl: float = 0.01) -> History:
    """Take the natural step, halved until the surrogate rises and the mean KL is within `max_kl`."""
    max_kl = checked("max_kl", max_kl, Positive)

    def rule(logits: Table, at: Evaluation) -> Table:
        step = natural_step(mdp, at, max_kl)
        for halvings in range(BACKTRACKS):
            tried = logits + step / 2**halvings
            surrogate = at.occupancy @ mean_under(mdp.softmax(tried) - at.policy, at.advantage)
            if surrogate > 0 and at.occupancy @ _kl(logits, tried) <= max_kl:
                return tried
        return logits

    return optimise(mdp, rule, logits, steps)


def natural_step(mdp: MDP, at: Evaluation, max_kl: float) -> Table:
    """sqrt(2 max_kl / x.Fx) x, for the natural gradient x. Since F x = grad J, x.Fx = x . grad J."""
    direction = natural_gradient_at(mdp, at)
    curvature = float(np.vdot(direction, gradient_at(mdp, at)))
    if curvature <= ROUNDING**2 * np.abs(direction).max() ** 2 or _is_flat(at):
        return np.zeros(mdp.shape)
    return math.sqrt(2 * max_kl / curvature) * direction


def penalised_ascent(mdp: MDP, logits: ArrayLike | None = None, steps: int = 50) -> History:
    """Go to the policy with the highest lower side of the bound b3. Staying put has 0, so J never falls.

    That is to maximise L - C alpha^2, where alpha is the largest TV and C = 4 gamma max |A| / (1 - gamma).
    Given alpha, each state moves that much probability from its worst actions to its best.
    """

    def rule(logits: Table, at: Evaluation) -> Table:
        if _is_flat(at):
            return logits
        worst_first = np.argsort(at.advantage, axis=1)
        advantage, mass = (np.take_along_axis(table, worst_first, 1) for table in (at.advantage, at.policy))
        spent_at = mass[:, :-1].cumsum(1)  # the alpha at which each action has nothing left to give
        penalty = 4 * mdp.gamma * np.abs(advantage).max() / (1 - mdp.gamma)
        alpha = _best_distance(spent_at, at.occupancy[:, None] * np.diff(advantage, axis=1), penalty)
        kept = np.diff(np.maximum(spent_at - alpha, 0), axis=1, prepend=0, append=1)
        policy = np.take_along_axis(kept, np.argsort(worst_first, axis=1), 1)
        return np.log(np.maximum(policy, np.finfo(np.float64).tiny))

    return optimise(mdp, rule, logits, steps)


def soft_policy_iteration(
    mdp: MDP, logits: ArrayLike | None = None, steps: int = 50, *, temperature: float = 0.1
) -> History:
    """logits = soft Q / temperature. This raises the return with entropy; the history holds the plain J."""
    temperature = checked("temperature", temperature, Positive)
    return optimise(
        mdp, lambda _, at: evaluate_soft(mdp, at.policy, temperature).advantage / temperature, logits, steps
    )


def optimum(mdp: MDP) -> Evaluation:
    """A policy that is the best in every state, by policy iteration."""
    at = evaluate(mdp, mdp.softmax(np.zeros(mdp.shape)))
    while True:
        q = at.q
        for _ in range(SWEEPS):  # each carries news one state further, for far less than an evaluation
            q = mdp.rewards + mdp.gamma * mdp.expect_next(q.max(1))
        old, at = at, evaluate(mdp, np.arange(mdp.n_actions) == q.argmax(1, keepdims=True))
        if at.advantage.max() <= ROUNDING * np.abs(at.q).max() or at.v.sum() <= old.v.sum():
            return at


def _ascent(mdp: MDP, direction: Callable[[MDP, Evaluation], Table], rate: float | None) -> Rule:
    rate = checked("rate", rate, Positive | None)

    def rule(logits: Table, at: Evaluation) -> Table:
        slope = direction(mdp, at)
        return logits if _is_flat(at) else logits + (rate * slope if rate else _unit(slope))

    return rule


def _unit(slope: Table) -> Table:
    return slope / (np.abs(slope).max() or 1)


def _best_distance(kinks: Table, drops: Table, penalty: float) -> float:
    """The alpha that maximises L - penalty alpha^2, where L's slope falls by `drops` at `kinks`, to 0."""
    last_first = np.argsort(-kinks, axis=None)
    slopes = drops.ravel()[last_first].cumsum()  # just before each kink
    return float(np.minimum(kinks.ravel()[last_first], slopes / (2 * penalty)).max()) if penalty else 1.0


def _is_flat(at: Evaluation) -> bool:
    return bool(np.abs(at.advantage).max() <= ROUNDING * np.abs(at.q).max())


def _kl(logits: Table, new_logits: Table) -> Table:
    old, new = special.log_softmax([logits, new_logits], axis=-1)
    return mean_under(np.exp(old), old - new)
