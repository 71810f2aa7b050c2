"""Run folders: training that keeps its settings, metrics and latest checkpoint on disk."""

import contextlib
import dataclasses
import math
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from policygrad.agent import Agent, Callback, evaluate, load
from policygrad.algorithms import name_of
from policygrad.algorithms.common.base import Algorithm
from policygrad.envs.source import EnvLike, names_a_module
from policygrad.errors import UsageError, require
from policygrad.io import checkpoint, folders, metrics
from policygrad.io.checkpoint import Checkpoint
from policygrad.io.config import Hosting, RunSettings, divide, read_toml, write_toml
from policygrad.settings import Count, checked
from policygrad.training.interrupts import STOP_SIGNALS

CONFIG_NAME = "config.toml"
BEST_NAME = "best.safetensors"


class EvaluateEvery:
    """A callback that adds `eval_return` to the metrics, every `steps` steps."""

    def __init__(self, env: EnvLike, steps: int, episodes: int = 10) -> None:
        self._env, self._episodes = env, checked("episodes", episodes, Count)
        self._every = checked("steps", steps, Count)
        self._last_steps = 0

    def __call__(self, agent: Agent, metrics: dict[str, float]) -> None:
        due = agent.steps // self._every > self._last_steps // self._every
        metrics["eval_return"] = (
            evaluate(agent, self._env, self._episodes, agent.seed).mean if due else math.nan
        )
        self._last_steps = agent.steps


def train(
    algorithm: Algorithm,
    env: EnvLike,
    out: str | os.PathLike[str],
    *,
    init: Agent | str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> Agent:
    """Train into the run folder `out`. `settings` are those of `RunSettings`, such as `steps` and `seed`."""
    run, folder = RunSettings.from_dict(settings), Path(out).expanduser()
    require_no_run(folder)
    with (
        Agent(algorithm, env, run.seed, init=init, progress=progress, **run.values_of(Hosting)) as agent,
        folders.locked(folder),
    ):
        require_no_run(folder)  # again, since another may have begun before the lock
        agent.save(folder / checkpoint.FILE_NAME)
        _learn_into(folder, agent, env, run, callbacks)
    return agent


def resume(
    path: str | os.PathLike[str],
    steps: int | None = None,
    env: EnvLike | None = None,
    *,
    algorithm: Algorithm | None = None,
    callbacks: Iterable[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> Agent:
    """Go on with a run for `steps` more steps, or else to the end of its budget.

    Given a checkpoint outside a run folder, this updates that file alone.
    """
    file = checkpoint.find(Path(path))
    config = file.with_name(CONFIG_NAME)
    in_folder = file.name == checkpoint.FILE_NAME and config.exists()
    # Locked before it is read, since a run that is still stopping will save once more.
    with folders.locked(file.parent) if in_folder else contextlib.nullcontext():
        saved = Checkpoint.read(file)
        saved.require_resumable()
        stored = read_toml(config) if in_folder else {}
        if in_folder and algorithm is None:  # the user may have edited the file
            written = {name: value for name, value in stored.items() if name not in ("algorithm", "env")}
            _, algorithm = divide(written, RunSettings, type(saved.algorithm()))
        known = RunSettings.describe().keys() - {"ray"}  # a file never decides where policygrad connects
        values = {name: stored[name] for name in stored.keys() & known} | settings
        if steps is not None:
            values["steps"] = saved.header.steps + checked("steps", steps, Count)
        elif values.get("steps") is None or checked("steps", values["steps"], Count) <= saved.header.steps:
            raise UsageError(f"{path} has done its {saved.header.steps:,} steps. For more, give --steps.")
        run, env = RunSettings.from_dict(values), env or stored_env(saved)
        with load(saved, env, algorithm=algorithm, progress=progress, **run.values_of(Hosting)) as agent:
            if in_folder:
                _learn_into(file.parent, agent, env, run, callbacks)
            else:
                with _saving(agent, file, run) as saver:
                    _learn(agent, env, run, [*callbacks, saver])
    return agent


def stored_env(saved: Checkpoint) -> str:
    """The environment that a checkpoint names, unless that would import code."""
    name = saved.header.env
    if name is None:
        raise UsageError(f"{saved.path} was not trained on an environment with an id. Name one with --env.")
    if names_a_module(name):
        raise UsageError(
            f"{saved.path} names an environment that imports a module. "
            f"If you trust it, add --env {shlex.quote(name)}"
        )
    return name


def require_no_run(folder: Path) -> None:
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Give a new folder for the run.")
    if any((folder / name).exists() for name in (CONFIG_NAME, metrics.FILE_NAME, checkpoint.FILE_NAME)):
        raise UsageError(
            f"{folder} already holds a run. Choose another folder, or go on with: "
            f"policygrad resume {shlex.quote(str(folder))}"
        )
    folders.require_unused(folder)


def _learn(agent: Agent, env: EnvLike, run: RunSettings, callbacks: list[Callback]) -> None:
    evaluation = [EvaluateEvery(env, run.eval_every, run.eval_episodes)] if run.eval_every else []
    agent.learn(run.steps - agent.steps, [*evaluation, *callbacks], run.target_return)


def _learn_into(
    folder: Path, agent: Agent, env: EnvLike, run: RunSettings, callbacks: Iterable[Callback]
) -> None:
    tensorboard = require("tensorboardX", "tensorboard") if run.tensorboard else None
    with contextlib.ExitStack() as stack:
        names = {"algorithm": name_of(agent.algorithm), "env": agent.env_id or "none"}
        settings = dataclasses.replace(run, seed=agent.seed).to_dict() | agent.algorithm.to_dict()
        del settings["ray"]
        write_toml(folder / CONFIG_NAME, names | settings)
        table = metrics.MetricsFile(folder / metrics.FILE_NAME, agent.steps)
        board = tensorboard and stack.enter_context(
            tensorboard.SummaryWriter(str(folder / "tensorboard"), purge_step=agent.steps + 1)
        )

        def record(agent: Agent, row: dict[str, float]) -> None:
            row = {name: metrics.as_number(name, value) for name, value in row.items()}
            table.append(row)
            for name, value in row.items():
                if board and not math.isnan(value):
                    board.add_scalar(name, value, agent.steps)

        saver = stack.enter_context(_saving(agent, folder / checkpoint.FILE_NAME, run))
        keeper = [_keep_best(agent, env, run, folder / BEST_NAME)] if run.eval_every else []
        _learn(agent, env, run, [*callbacks, record, *keeper, saver])


def _keep_best(agent: Agent, env: EnvLike, run: RunSettings, path: Path) -> Callback:
    """A callback that saves the policy whenever its evaluation beats that of the one at `path`."""
    best = -math.inf

    def keep(agent: Agent, row: dict[str, float]) -> None:
        nonlocal best
        if row["eval_return"] > best:
            best = row["eval_return"]
            kept = Checkpoint.of_policy(
                agent.algorithm, agent.policy, agent.env_id, agent.seed, steps=agent.steps
            )
            kept.write(path)

    if path.exists():
        agent._require_trainer().lend(env)
        holder = load(path, algorithm=agent.algorithm, **run.values_of(Hosting))
        best = evaluate(holder, env, run.eval_episodes, agent.seed).mean
    else:
        keep(agent, {"eval_return": evaluate(agent, env, run.eval_episodes, agent.seed).mean})
    return keep


@contextlib.contextmanager
def _saving(agent: Agent, path: Path, run: RunSettings) -> Iterator[Callback]:
    """Yields a callback that saves now and then. Also saves on the way out, whatever the cause."""
    saved_at, saved_steps = time.monotonic(), agent.steps

    def save() -> None:
        nonlocal saved_at, saved_steps
        healthy = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(agent.policy))
        if healthy and agent.steps != saved_steps:  # a diverged policy never replaces a good one
            agent.save(path)
        saved_at, saved_steps = time.monotonic(), agent.steps

    def save_if_due(*_: Any) -> None:
        if time.monotonic() - saved_at >= run.checkpoint_seconds:
            save()

    with contextlib.ExitStack() as stack:
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        stack.callback(save)
        yield save_if_due
