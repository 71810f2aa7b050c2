"""The settings of `compare`, `tune` and `variance`, apart from their code so that `--help` needs no JAX."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from policygrad.io.config import Hosting
from policygrad.settings import Count, Fraction, Positive, Settings, Whole, setting

Seeds = Annotated[int, Meta(ge=1, le=4096)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExperimentSettings(Settings):
    steps: Count = setting(100_000, "Environment steps of each run, rounded up to a rollout.")
    episodes: Annotated[int, Meta(ge=1, le=100_000)] = setting(20, "Fresh episodes that score each run.")
    n_envs: Count | None = setting(None, "Copies of the environment. By default the algorithm chooses.")
    processes: Annotated[int, Meta(ge=1, le=10_000)] | None = setting(
        None, "Runs at a time. By default one for each core."
    )
    device: Literal["cpu", "gpu"] | None = setting(None, "By default a GPU, where there is one and it pays.")
    restarts: Whole = setting(0, "Times in each run that a crashed or hung environment is replaced.")
    timeout: Positive = setting(
        Hosting.timeout, "With restarts, seconds after which an environment counts as hung."
    )
    ray: str | None = setting(None, "Address of a Ray cluster over which to spread the runs.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareSettings(ExperimentSettings):
    seeds: Seeds = setting(10, "Runs of each algorithm on each environment, with seeds from 0.")
    vmap: Seeds | None = setting(
        None, "Seeds that train as one program on a JAX environment. By default many on a GPU, else 1."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneSettings(ExperimentSettings):
    trials: Annotated[int, Meta(ge=1, le=10_000)] = setting(30, "Trials in all, with those already done.")
    seeds: Seeds = setting(10, "Fresh seeds on which the winner meets the defaults.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class VarianceSettings(Settings):
    episodes: Annotated[int, Meta(ge=2, le=10_000)] = setting(
        8, "Episodes in a batch, from which each estimator makes one estimate."
    )
    batches: Annotated[int, Meta(ge=8, le=5000)] = setting(
        100, "Estimates to make. Four times as many halve the error bars."
    )
    gamma: Fraction | None = setting(None, "The discount. By default the run's or the MDP's, or else 0.99.")
    max_steps: Count | None = setting(
        None, "Where an episode ends. By default at the time limit, or else after 1000 steps."
    )
    off_policy_kl: Positive = setting(
        0.5, "An episode's KL to the policy that off-policy estimators learn from."
    )
    seed: Whole = setting(0, "Seed of the episodes, the critics and a fresh policy.")
    workers: Whole | None = setting(
        None, "Extra processes that step environments. By default as many as pay."
    )
