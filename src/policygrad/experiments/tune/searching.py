"""Runs whatever trials a study still lacks, and then checks the winner."""

import dataclasses
import functools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from policygrad.algorithms import name_of
from policygrad.envs.channel import pickled
from policygrad.envs.source import EnvLike
from policygrad.errors import WorkerError
from policygrad.experiments.compare import folder as stored
from policygrad.experiments.compare.comparing import complete
from policygrad.experiments.entrants import Task, Variant, VariantLike, changed_settings, variant_of
from policygrad.experiments.jobs import Jobs, open_jobs
from policygrad.experiments.settings import CompareSettings, TuneSettings
from policygrad.experiments.training_job import Training
from policygrad.experiments.tune.results import (
    CONFIG_NAME,
    DEFAULTS,
    State,
    Trial,
    Tuning,
    is_unsafe,
    judge,
    winner_of,
)
from policygrad.experiments.tune.space import Space, held_settings, search_space
from policygrad.experiments.tune.study import Pruner, Study, optuna
from policygrad.io import checkpoint, folders
from policygrad.io.config import write_toml

FIRST_SEED = 10_000  # of the trials, one each: above any that the check can use


class Record(msgspec.Struct):
    """What every trial of a study has in common."""

    budget: stored.Record
    algorithm: stored.Record
    environment: stored.Record
    format: Literal[1] = 1


def tune(
    algorithm: VariantLike,
    env: EnvLike,
    out: str | os.PathLike[str] | None = None,
    *,
    space: Mapping[str, Any] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Tuning:
    """Search the settings that `algorithm` was not given, going on from the trials in `out`.

    `space` maps more settings, or the same ones, to lists of values in order. `settings` are those of
    `TuneSettings`, such as `trials` and `steps`.
    """
    options = TuneSettings.from_dict(settings)
    optuna()
    base, task = variant_of(algorithm), Task.of(env)
    base = base._replace(n_envs=options.n_envs or base.n_envs)
    pickled((base, task))
    ladders = search_space(base.algorithm, task.plan(base), options.steps, space or {})
    name = name_of(base.algorithm)
    folder = (
        Path("runs", stored.file_name(f"tune-{name}-{task.name}")) if out is None else Path(out).expanduser()
    )
    budget = {"steps": options.steps, "episodes": options.episodes}
    with folders.locked(folder), open_jobs(options.processes, options.ray) as jobs:
        held = {"what is held still": sorted(held_settings(base.algorithm))}
        trials = _resume(folder, Record(budget, base.record() | held, {"name": task.name} | task.record()))
        trials = _search(folder, base, task, ladders, trials, options, jobs, progress)
        if all(trial.state == "failed" for trial in trials):
            raise WorkerError(f"Every trial failed. The first did so with:\n\n{trials[0].error}")

        winner, check = winner_of(trials), None
        tuned = _changed(base, winner.settings if winner else {})
        if winner:
            of_check = CompareSettings(
                **{key: value for key, value in options.to_dict().items() if key != "trials"}
            )
            rivals = {winner.name: tuned, DEFAULTS: base}
            check = complete(folder / "check", rivals, {task.name: task}, of_check, jobs, progress)
        improved, verdict = judge(check, tuned.algorithm)
        best = tuned if improved else base
        command = ["policygrad", "train", name, task.env_id or "ENV", "--config", str(folder / CONFIG_NAME)]
        tuning = Tuning(folder, trials, winner, check, verdict, improved, best.algorithm, command)
        about = {"algorithm": name, "env": task.env_id, "steps": options.steps, "n_envs": best.n_envs}
        write_toml(
            tuning.config, {key: it for key, it in about.items() if it} | changed_settings(best.algorithm)
        )
    return tuning


def read(folder: str | os.PathLike[str]) -> list[Trial]:
    """The trials that have ended in a study's folder."""
    trials = (stored.read_json(path, Trial) for path in Path(folder).expanduser().glob("trials/*.json"))
    return sorted(trials, key=lambda trial: trial.number)


def _trial_path(folder: Path, trial: Trial) -> Path:
    return folder / "trials" / f"{trial.number}.json"


def _resume(folder: Path, record: Record) -> list[Trial]:
    """The trials that have ended. If all failed there is nothing to keep, and the study begins again."""
    if (folder / folders.STUDY_NAME).exists():
        was = stored.read_json(folder / folders.STUDY_NAME, Record)
        trials = read(folder)
        if any(trial.state != "failed" for trial in trials):
            for part in "budget", "algorithm", "environment":
                stored.require_same(folder, f"the {part}", getattr(was, part), getattr(record, part))
            return trials
        for trial in trials:
            _trial_path(folder, trial).unlink()
    else:
        folders.require_unused(folder, checkpoint.FILE_NAME, "trials", "check", CONFIG_NAME)
    stored.write_json(folder / folders.STUDY_NAME, record)
    return []


def _search(
    folder: Path,
    base: Variant,
    task: Task,
    space: Space,
    ended: list[Trial],
    options: TuneSettings,
    jobs: Jobs,
    progress: bool,
) -> list[Trial]:
    study, trials = Study(base.algorithm, space, ended), {trial.number: trial for trial in ended}
    numbers = iter([number for number in range(options.trials) if number not in trials])

    def start_one() -> None:
        if (number := next(numbers, None)) is not None:
            begun = Trial(number, study.ask(number), "failed")
            pruner = Pruner(trials.values() if number else [], options.steps)
            jobs.add(begun, functools.partial(_attempt, begun, base, task, options, pruner))

    for _ in range(jobs.slots):
        start_one()
    for begun, trial, error in jobs:
        trial = trials[begun.number] = trial or dataclasses.replace(begun, error=error)
        stored.write_json(_trial_path(folder, trial), trial)
        study.tell(trial)
        if progress:
            print(f"{len(trials)}/{options.trials} {trial}", file=sys.stderr, flush=True)
        start_one()
    return [trials[number] for number in sorted(trials)]


def _attempt(trial: Trial, base: Variant, task: Task, options: TuneSettings, pruner: Pruner) -> Trial:
    variant = _changed(base, trial.settings)
    result = Training(variant, task, options).alone(FIRST_SEED + trial.number, pruner)
    if result is None:
        return dataclasses.replace(trial, state="pruned", returns=pruner.returns)
    state: State = "over its cost limit" if is_unsafe(variant.algorithm, [result.cost]) else "finished"
    return dataclasses.replace(trial, state=state, score=result.score, returns=pruner.returns)


def _changed(base: Variant, settings: Mapping[str, Any]) -> Variant:
    return base._replace(algorithm=dataclasses.replace(base.algorithm, **settings))
