"""A search for better settings, whose winner is checked on fresh seeds."""

from policygrad.experiments.tune.results import Trial, Tuning
from policygrad.experiments.tune.searching import read, tune

__all__ = ["Trial", "Tuning", "read", "tune"]
