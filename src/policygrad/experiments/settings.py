"""The settings of `compare` and `tune`, apart from their code so that `--help` needs no JAX."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from policygrad.io.config import Hosting
from policygrad.settings import Count, Positive, Settings, Whole, setting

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
