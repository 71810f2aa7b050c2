"""Fast policy-gradient reinforcement learning, tested against exact answers."""

import importlib
from typing import TYPE_CHECKING, Any

from policygrad.algorithms import ALGORITHMS
from policygrad.errors import UsageError as UsageError
from policygrad.errors import WorkerError as WorkerError

if TYPE_CHECKING:
    from policygrad import exact as exact
    from policygrad.agent import Agent as Agent
    from policygrad.agent import evaluate as evaluate
    from policygrad.agent import load as load
    from policygrad.algorithms.a2c import A2C as A2C
    from policygrad.algorithms.cpo import CPO as CPO
    from policygrad.algorithms.finite_difference import FiniteDifference as FiniteDifference
    from policygrad.algorithms.mpo import MPO as MPO
    from policygrad.algorithms.npg import NPG as NPG
    from policygrad.algorithms.off_policy_pg import OffPolicyPG as OffPolicyPG
    from policygrad.algorithms.ppo import PPO as PPO
    from policygrad.algorithms.reinforce import Reinforce as Reinforce
    from policygrad.algorithms.sac import SAC as SAC
    from policygrad.algorithms.trpo import TRPO as TRPO
    from policygrad.cloning.clone import clone as clone
    from policygrad.cloning.record import record as record
    from policygrad.envs.jax_env import JaxEnv as JaxEnv
    from policygrad.experiments.compare import compare as compare
    from policygrad.experiments.report import report as report
    from policygrad.experiments.tune import tune as tune
    from policygrad.experiments.variance import variance as variance
    from policygrad.exporting.export import export as export
    from policygrad.runs import EvaluateEvery as EvaluateEvery
    from policygrad.runs import resume as resume
    from policygrad.runs import train as train
    from policygrad.video import record_video as record_video

# Names are imported on first use, so that `--help` and worker processes start without JAX.
_HOMES = {
    **{name: f"algorithms.{command.replace('-', '_')}" for command, name in ALGORITHMS.items()},
    "Agent": "agent",
    "evaluate": "agent",
    "load": "agent",
    "clone": "cloning.clone",
    "record": "cloning.record",
    "variance": "experiments.variance",
    "compare": "experiments.compare",
    "tune": "experiments.tune",
    "report": "experiments.report",
    "export": "exporting.export",
    "record_video": "video",
    "JaxEnv": "envs.jax_env",
    "EvaluateEvery": "runs",
    "resume": "runs",
    "train": "runs",
}
__all__ = ["UsageError", "WorkerError", "exact", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "exact":
        return importlib.import_module(f"{__name__}.exact")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
