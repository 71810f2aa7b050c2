"""Copies of an environment that may crash or hang, each replaced when it does."""

import contextlib
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import loky
import numpy as np

from policygrad.envs.group import Group, Order
from policygrad.envs.pool import CANNOT_TRAVEL, AbstractPool, shared_tape
from policygrad.envs.processes import Processes
from policygrad.envs.seeds import Stream, env_seeds
from policygrad.envs.source import Compiled, Copies, Source
from policygrad.envs.tape import Shape, Tape
from policygrad.envs.worker import READY, Job, Worker, environments_named, split_columns
from policygrad.errors import UsageError, WorkerError


class InProcess:
    """Stands in for a worker where the user wants none. It can survive an exception, and nothing worse."""

    def __init__(self, source: Copies, job: Job, tape: Tape) -> None:
        with contextlib.ExitStack() as stack:
            envs = [source.take(stack) for _ in job.columns]
            self._group = Group(envs, job.columns[0], tape)
            self.close = stack.pop_all().close

    def send(self, order: Order) -> None:
        """The work is done while waiting, where a worker's errors come too."""

    def wait_for(self, order: Any) -> None:
        if order != READY:
            self._group.obey(order)

    def discard(self) -> None:
        with contextlib.suppress(Exception):  # what has crashed may not close either
            self.close()


class RestartingPool(AbstractPool):
    """Unless `workers` says otherwise, each copy has its own process, so a crash costs one episode."""

    def __init__(self, source: Source, shape: Shape, processes: Processes) -> None:
        self._source = source = _restartable(source)
        self._in_process, self._timeout = processes.workers == 0, processes.timeout
        self._most_restarts, self._restarts = processes.restarts, 0
        shares = split_columns(shape.n_envs, processes.workers or shape.n_envs)
        self._jobs = [Job(source.make, columns, source.spaces, shape) for columns in shares]
        self._spin = len(self._jobs) < loky.cpu_count()
        self._runners: dict[range, Worker | InProcess] = {}
        with contextlib.ExitStack() as stack:
            self.tape, self._memory = shared_tape(source.spaces, shape, stack)
            stack.callback(self._close_runners)
            if self._in_process:
                self._start_missing()
            else:
                source.resources.close()  # this process's copy may hold a port that a worker needs
                try:
                    self._start_missing()
                except Exception as error:  # pickling can raise anything
                    raise UsageError(f"{CANNOT_TRAVEL} {error}") from error
            self.close = stack.pop_all().close

    def metrics(self) -> dict[str, float]:
        return {"restarts": self._restarts}

    def reset(self, seeds: Sequence[int]) -> None:
        self._start_missing()  # after Ctrl-C in the middle of a restart
        self._seeds = list(seeds)
        self._under_way = np.zeros(self.tape.n_envs, bool)
        for job, error in self._failures_of((seeds, 0)):
            self._replace(job, error, 0)

    def step(self, t: int) -> None:
        for job, error in self._failures_of(t):
            for column in job.columns:
                self.tape.cut(t, column, self._under_way[column])
            self._replace(job, error, t + 1 if self.tape.autoreset else None)
        terminated, truncated, valid = self.tape.flags[:, t]
        self._under_way = valid & ~(terminated | truncated)

    def _failures_of(self, order: Order) -> list[tuple[Job, Exception]]:
        for runner in self._runners.values():
            runner.send(order)
        failures: list[tuple[Job, Exception]] = []
        for job in self._jobs:
            try:
                self._runners[job.columns].wait_for(order)
            except Exception as error:
                self._require_restart(error, len(failures))
                failures.append((job, error))
        return failures

    def _require_restart(self, error: Exception, n_waiting: int = 0) -> None:
        """Raise `error` if it is a misuse, or if no restart is left after the `n_waiting` already due."""
        if isinstance(error, UsageError):
            raise error
        if self._restarts + n_waiting >= self._most_restarts:
            error.add_note(f"That is one failure more than restarts={self._most_restarts} allows.")
            raise error

    def _replace(self, job: Job, error: Exception, row: int | None) -> None:
        """Make the job's environments anew, and start their episodes at `row`. With None, they wait."""
        while True:
            self._require_restart(error)
            self._restarts += 1
            cause = error if isinstance(error, WorkerError) else "".join(traceback.format_exception(error))
            count = f"{self._restarts} of {self._most_restarts}"
            print(
                f"Restarting {environments_named(job.columns)} ({count}). {cause}".rstrip(), file=sys.stderr
            )
            if job.columns in self._runners:
                self._runners.pop(job.columns).discard()
            try:
                runner = self._start(job)
                runner.wait_for(READY)
                if row is not None:
                    runner.send(order := (self._fresh_seeds(job), row))
                    runner.wait_for(order)
                return
            except Exception as next_error:
                error = next_error

    def _fresh_seeds(self, job: Job) -> list[int]:
        self._seeds = [another_seed(it) if i in job.columns else it for i, it in enumerate(self._seeds)]
        return self._seeds

    def _start(self, job: Job) -> Worker | InProcess:
        self._runners[job.columns] = (
            InProcess(self._source, job, self.tape)
            if self._in_process
            else Worker(job, self._memory, self._spin, self._timeout)
        )
        return self._runners[job.columns]

    def _start_missing(self) -> None:
        for runner in [self._start(job) for job in self._jobs if job.columns not in self._runners]:
            runner.wait_for(READY)

    def _close_runners(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._runners:
                stack.callback(self._runners.popitem()[1].close)


def another_seed(seed: int) -> int:
    """For after a crash, to which `seed` might lead again. Its parity, which marks evaluation, is kept."""
    return env_seeds(seed, Stream.TRAINING, 0, 1)[0] + seed % 2


def can_restart(source: Source) -> bool:
    return isinstance(source, Copies) and source.make is not None


def _restartable(source: Source) -> Copies:
    if isinstance(source, Copies) and can_restart(source):
        return source
    if isinstance(source, Compiled):
        raise UsageError(
            "A JAX environment is compiled with the policy, so it cannot restart. Use restarts=0."
        )
    reason = (
        "this instance is never copied"
        if isinstance(source, Copies)
        else "a vector environment's copies cannot be made one by one"
    )
    raise UsageError(
        f"A restart makes an environment anew, but {reason}. "
        "Pass a Gymnasium id or a function that makes one environment, or use restarts=0."
    )
