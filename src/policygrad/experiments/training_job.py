"""The job that experiments send to other processes: train, then score on fresh episodes."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cloudpickle
import numpy as np

from policygrad.agent import Agent, evaluate, load
from policygrad.envs.channel import pickled
from policygrad.envs.source import open_source
from policygrad.experiments.entrants import Task, Variant
from policygrad.experiments.jobs import explain
from policygrad.experiments.settings import ExperimentSettings
from policygrad.io.checkpoint import Checkpoint
from policygrad.models.policy import AbstractPolicy
from policygrad.training.acting import PROGRAMS_KEPT
from policygrad.training.devices import learning_device
from policygrad.training.many_seeds import train_together

Rows = list[dict[str, float]]

# A user's function is a new object each time that it is unpickled, and would be compiled anew.
_unpickled_once = functools.lru_cache(PROGRAMS_KEPT)(cloudpickle.loads)


@functools.lru_cache(PROGRAMS_KEPT)
def _require_unchanged(task: bytes) -> None:
    """Once in each process, since it may compile."""
    cloudpickle.loads(task).require_unchanged()


class Finished(NamedTuple):
    score: float
    capped: int
    rows: Rows
    policy: Checkpoint

    @property
    def cost(self) -> float | None:
        """Of an episode in the last quarter of training, where the algorithm keeps count."""
        costs = np.array([row.get("cost", np.nan) for row in self.rows[len(self.rows) * 3 // 4 :]])
        return float(np.nanmean(costs)) if np.isfinite(costs).any() else None


class Training:
    """One variant on one task. Its methods are what runs in the other process."""

    def __init__(self, variant: Variant, task: Task, settings: ExperimentSettings) -> None:
        self._pickled_variant, self._task, self._settings = pickled(variant), task, settings
        self._pickled_task = pickled(task)
        self._hosting = {name: getattr(settings, name) for name in ("device", "restarts", "timeout")}
        self._hosting["workers"] = min(settings.restarts, 1)  # a crash must not take the run's own process

    @property
    def _variant(self) -> Variant:
        return _unpickled_once(self._pickled_variant)

    def alone(self, seed: int, give_up: Callable[[dict[str, float]], bool] | None = None) -> Finished | None:
        """What `train` would do with this seed. None if `give_up(metrics)` ends it early."""
        _require_unchanged(self._pickled_task)
        (algorithm, n_envs), rows = self._variant, []
        with Agent(algorithm, self._task.env, seed, n_envs=n_envs, **self._hosting) as agent:
            for row in agent.iterate(self._settings.steps):
                rows.append(row)
                if give_up and give_up(row):
                    return None
        return self._scored(agent.policy, seed, rows)

    def seeds(self, seeds: Sequence[int]) -> dict[int, Finished | str | None]:
        """Each seed's result or error. Several are vmapped."""
        if len(seeds) == 1:
            return {seeds[0]: self.alone(seeds[0])}
        algorithm, plan = self._variant.algorithm, self._task.plan(self._variant)
        source = open_source(self._task.env)
        _require_unchanged(self._pickled_task)
        in_all = plan._replace(n_envs=plan.n_envs * len(seeds))
        device = learning_device(self._settings.device, algorithm, source, in_all)
        results: dict[int, Finished | str | None] = {}
        for lane in train_together(algorithm, source, plan, seeds, self._settings.steps, device):
            try:
                results[lane.seed] = self._scored(lane.result(), lane.seed, lane.rows)
            except Exception as error:
                results[lane.seed] = explain(error)
        return results

    def _scored(self, policy: AbstractPolicy, seed: int, rows: Rows) -> Finished:
        algorithm, last = self._variant.algorithm, rows[-1]
        saved = Checkpoint.of_policy(
            algorithm,
            policy,
            self._task.env_id,
            seed,
            n_envs=self._task.plan(self._variant).n_envs,
            steps=int(last["steps"]),
            episodes=int(last["episodes"]),
            seconds=last["seconds"],
        )
        agent = load(saved, algorithm=algorithm, **self._hosting)
        result = evaluate(agent, self._task.env, self._settings.episodes, seed)
        return Finished(result.mean, result.capped, rows, saved)
