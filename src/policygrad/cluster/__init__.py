"""Work on a Ray cluster that the user has started. Ray is imported only when an address is given."""

import contextlib
from typing import TYPE_CHECKING, Any

from policygrad.envs.processes import Processes
from policygrad.errors import require

if TYPE_CHECKING:
    from policygrad.algorithms.common.base import Plan
    from policygrad.cluster.collector import ClusterCollector
    from policygrad.cluster.tasks import ClusterExecutor
    from policygrad.envs.source import Source


def executor(address: str) -> "ClusterExecutor":
    """A `concurrent.futures.Executor` that runs `slots` jobs at once, one to a core. Use it in a `with`."""
    require("ray", "ray")
    from policygrad.cluster.tasks import ClusterExecutor

    return ClusterExecutor(address)


def open_collector(
    address: str, source: "Source", plan: "Plan", device: Any, **options: Any
) -> "contextlib.closing[ClusterCollector]":
    """As `training.collecting.open_collector`, with actors for `workers`. They act on their own CPUs."""
    require("ray", "ray")
    from policygrad.cluster.collector import ClusterCollector

    return contextlib.closing(ClusterCollector(address, source, plan, Processes(**options)))
