"""Finite MDPs solved in float64, with NumPy and SciPy alone: the answers that sampled methods estimate."""

from policygrad.exact.env import MDPEnv
from policygrad.exact.gradients import fisher, gradient, natural_gradient, sparse_fisher
from policygrad.exact.mdp import MDP
from policygrad.exact.values import Evaluation, evaluate, evaluate_horizon, shaped_rewards

__all__ = [
    "MDP",
    "Evaluation",
    "MDPEnv",
    "evaluate",
    "evaluate_horizon",
    "fisher",
    "gradient",
    "natural_gradient",
    "shaped_rewards",
    "sparse_fisher",
]
