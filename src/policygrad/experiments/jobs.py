"""Runs jobs side by side, one to a core, on this machine or on a Ray cluster.

A job is a function without arguments. It touches no disk and returns all that is to be stored. This module
imports no JAX, so that a worker can limit its threads before JAX starts them.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import importlib
import os
import signal
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import cloudpickle
import loky
import psutil

from policygrad.envs.channel import pickled
from policygrad.envs.processes import ONE_CORE
from policygrad.errors import UsageError

ENVIRONMENT = ONE_CORE | {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # workers may share a GPU
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",  # compiled programs are kept on purpose
}


class Outcome(NamedTuple):
    tag: Any
    value: Any
    error: str | None  # where the job raised or its process died


@dataclasses.dataclass
class _Slot:
    executor: concurrent.futures.Executor
    group: Hashable = None  # of its latest job


class Jobs:
    """Iterating yields each job's `Outcome` as it ends. More jobs may be added along the way."""

    def __init__(self, executors: list[concurrent.futures.Executor]) -> None:
        self.slots = len(executors)
        self._free = [_Slot(executor) for executor in executors]
        self._waiting: dict[Hashable, collections.deque[tuple[Any, bytes]]] = {}
        self._running: dict[concurrent.futures.Future[Any], tuple[Any, _Slot]] = {}

    def add(self, tag: Any, job: Callable[[], Any], group: Hashable = None) -> None:
        """Jobs of one `group` compile the same programs, so a process keeps to a group while it can."""
        self._waiting.setdefault(group, collections.deque()).append((tag, pickled(job)))

    def __iter__(self) -> Iterator[Outcome]:
        while self._waiting or self._running:
            while self._waiting and self._free:
                self._start(self._free.pop())
            ended, _ = concurrent.futures.wait(self._running, return_when="FIRST_COMPLETED")
            future = ended.pop()
            tag, slot = self._running.pop(future)
            self._free.append(slot)
            try:
                value, error = future.result()
            except Exception as crash:
                value, error = None, f"The process that ran it died. {' '.join(str(crash).split())}"
            yield Outcome(tag, value, error)

    def _start(self, slot: _Slot) -> None:
        if slot.group not in self._waiting:
            crowd = collections.Counter(other.group for _, other in self._running.values())
            slot.group = min(self._waiting, key=crowd.__getitem__)
        tag, job = self._waiting[slot.group].popleft()
        if not self._waiting[slot.group]:
            del self._waiting[slot.group]
        self._running[slot.executor.submit(_call, job)] = tag, slot


@contextlib.contextmanager
def open_jobs(processes: int | None = None, ray: str | None = None) -> Iterator[Jobs]:
    """At most `processes` jobs run at once: by default one for each core, here or at the address `ray`."""
    with contextlib.ExitStack() as stack:
        if ray is None:
            yield Jobs([stack.enter_context(_Process()) for _ in range(processes or loky.cpu_count())])
        else:
            cluster = stack.enter_context(importlib.import_module("policygrad.cluster").executor(ray))
            yield Jobs([cluster] * (processes or cluster.slots))


def explain(error: BaseException) -> str:
    """What to store of a failure. Its last line says what went wrong."""
    return str(error) if isinstance(error, UsageError) else "".join(traceback.format_exception(error)).strip()


class _Process(concurrent.futures.Executor):
    """One worker, started on first use and after a crash. In a shared pool a crash would end every job."""

    def __init__(self) -> None:
        self._pool = self._new_pool()

    @staticmethod
    def _new_pool() -> Any:
        return loky.ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),), env=ENVIRONMENT)

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._pool.submit(function, *args, **kwargs)
        except concurrent.futures.BrokenExecutor:
            self._pool.shutdown()
            self._pool = self._new_pool()
            return self._pool.submit(function, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent and psutil.pid_exists(parent):
            threading.Event().wait(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    os.dup2(2, 1)  # what a simulator prints must not land among the results


def _call(job: bytes) -> tuple[Any, str | None]:
    os.environ.update(ENVIRONMENT)  # for a cluster's workers, which this process did not start
    try:
        return cloudpickle.loads(job)(), None
    except (Exception, SystemExit) as error:
        return None, explain(error)
