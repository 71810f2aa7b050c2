"""Finite MDPs solved in float64, with NumPy and SciPy alone: the answers that sampled methods estimate."""

from policygrad.exact.bounds import Bound, Comparison, compare, return_bound
from policygrad.exact.env import MDPEnv
from policygrad.exact.gradients import fisher, gradient, natural_gradient, sparse_fisher
from policygrad.exact.long_run import Average, average
from policygrad.exact.mdp import MDP
from policygrad.exact.optimisers import (
    History,
    gradient_ascent,
    line_search,
    natural_ascent,
    natural_step,
    optimise,
    optimum,
    penalised_ascent,
    soft_policy_iteration,
    trpo,
)
from policygrad.exact.soft import boltzmann, evaluate_soft, kl_to_boltzmann, tilted
from policygrad.exact.values import Evaluation, evaluate, evaluate_horizon, shaped_rewards

__all__ = [
    "MDP",
    "Average",
    "Bound",
    "Comparison",
    "Evaluation",
    "History",
    "MDPEnv",
    "average",
    "boltzmann",
    "compare",
    "evaluate",
    "evaluate_horizon",
    "evaluate_soft",
    "fisher",
    "gradient",
    "gradient_ascent",
    "kl_to_boltzmann",
    "line_search",
    "natural_ascent",
    "natural_gradient",
    "natural_step",
    "optimise",
    "optimum",
    "penalised_ascent",
    "return_bound",
    "shaped_rewards",
    "soft_policy_iteration",
    "sparse_fisher",
    "tilted",
    "trpo",
]
