"""The variance and the bias of each gradient estimator, at one policy on one environment."""

from policygrad.experiments.statistics import Estimate
from policygrad.experiments.variance.measuring import variance
from policygrad.experiments.variance.report import Report, Row

__all__ = ["Estimate", "Report", "Row", "variance"]
