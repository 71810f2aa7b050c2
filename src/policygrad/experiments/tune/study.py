"""Optuna's part: which settings to try next, and when to give up on them.

The study lives in the calling process alone, and is rebuilt from the stored trials. So a trial that was
killed leaves nothing behind, and a worker needs no storage.
"""

import math
from collections.abc import Iterable
from typing import Any

from policygrad.algorithms.common.base import Algorithm
from policygrad.errors import require
from policygrad.experiments.tune.results import Trial
from policygrad.experiments.tune.space import Space

CHECKS = 10  # of a trial's return, evenly spread over its budget
FIRST_PRUNING_CHECK = 3
TRIALS_BEFORE_PRUNING = 3
RANDOM_TRIALS = 8


def optuna() -> Any:
    return require("optuna", "tune")


def _new_study(**options: Any) -> Any:
    verbosity = optuna().logging.get_verbosity()
    optuna().logging.set_verbosity(optuna().logging.WARNING)
    study = optuna().create_study(direction="maximize", **options)
    optuna().logging.set_verbosity(verbosity)
    return study


class Study:
    """Optuna sees each setting as the number of a rung on its ladder."""

    def __init__(self, base: Algorithm, space: Space, ended: list[Trial]) -> None:
        self._base, self._space = base, space
        self._rungs = {
            name: optuna().distributions.IntDistribution(0, len(rungs) - 1) for name, rungs in space.items()
        }
        # With one fixed seed, a resumed study would draw its first trials again.
        sampler = optuna().samplers.TPESampler(seed=len(ended), n_startup_trials=RANDOM_TRIALS)
        self._study = _new_study(sampler=sampler)
        self._asked: dict[int, Any] = {}
        for trial in ended:
            self.tell(trial)

    def ask(self, number: int) -> dict[str, Any]:
        """The settings that trial `number` changes. The first changes none."""
        if number == 0:
            return {}
        asked = self._asked[number] = self._study.ask(self._rungs)
        values = {name: self._space[name][rung] for name, rung in asked.params.items()}
        changed = {name: value for name, value in values.items() if value != getattr(self._base, name)}
        return {name: "none" if value is None else value for name, value in changed.items()}

    def tell(self, trial: Trial) -> None:
        """A trial that did not finish counts as pruned, for whatever reason, so that its like is avoided."""
        states, finished = optuna().trial.TrialState, trial.state == "finished"
        state, value = (states.COMPLETE, trial.score) if finished else (states.PRUNED, None)
        returns = trial.returns if trial.state in ("finished", "pruned") else {}
        if asked := self._asked.pop(trial.number, None):
            for check, score in returns.items():
                asked.report(score, check)
            self._study.tell(asked, value, state)
            return
        values = vars(self._base) | {name: _as_set(it) for name, it in trial.settings.items()}
        params = {
            name: rungs.index(values[name]) for name, rungs in self._space.items() if values[name] in rungs
        }
        rungs = {name: self._rungs[name] for name in params}
        told = {"state": state, "value": value, "intermediate_values": returns}
        self._study.add_trial(optuna().trial.create_trial(params=params, distributions=rungs, **told))


def _as_set(stored: Any) -> Any:
    return tuple(stored) if isinstance(stored, list) else None if stored == "none" else stored


class Pruner:
    """Travels with a trial. Gives up once its best return is under the median of the finished trials'."""

    def __init__(self, rivals: Iterable[Trial], steps: int) -> None:
        self._rivals = [trial.returns for trial in rivals if trial.state == "finished"]
        self._steps, self._trial = steps, None
        self.returns: dict[int, float] = {}

    def __call__(self, metrics: dict[str, float]) -> bool:
        reached = min(int(metrics["steps"] * CHECKS // self._steps), CHECKS)
        if math.isnan(metrics["return"]) or reached <= max(self.returns, default=0):
            return False
        trial = self._trial = self._trial or self._begin()
        for check in range(max(self.returns, default=reached - 1) + 1, reached + 1):
            self.returns[check] = metrics["return"]
            trial.report(metrics["return"], check)
        return reached < CHECKS and trial.should_prune()

    def _begin(self) -> Any:
        study = _new_study(pruner=optuna().pruners.MedianPruner(TRIALS_BEFORE_PRUNING, FIRST_PRUNING_CHECK))
        for returns in self._rivals:
            study.add_trial(optuna().trial.create_trial(value=0.0, intermediate_values=returns))
        return study.ask()
