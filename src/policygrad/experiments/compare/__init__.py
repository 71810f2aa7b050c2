"""Algorithms x environments x seeds, on equal budgets, with intervals over runs."""

from policygrad.experiments.compare.comparing import compare
from policygrad.experiments.compare.folder import is_comparison, read
from policygrad.experiments.compare.results import Comparison, Improvement, Run, Summary

__all__ = ["Comparison", "Improvement", "Run", "Summary", "compare", "is_comparison", "read"]
