"""Copies of a Gymnasium environment, shared out between the calling process and workers."""

import abc
import contextlib
import mmap
import os
import tempfile
from collections.abc import Callable, Sequence

import loky
import numpy as np

from policygrad.envs.group import Group
from policygrad.envs.probe import Probe, probe
from policygrad.envs.processes import Processes
from policygrad.envs.source import Copies
from policygrad.envs.spaces import Spaces
from policygrad.envs.tape import Shape, Tape
from policygrad.envs.worker import READY, Job, Worker, split_columns
from policygrad.errors import UsageError

# A process must save this much of each step to repay its messages and its start-up.
SECONDS_PER_PROCESS = 70e-6
CANNOT_TRAVEL = "Workers cannot make this environment; use workers=0."


class AbstractPool(abc.ABC):
    """Environments that Python steps into a tape, one to a column."""

    tape: Tape
    close: Callable[[], None]

    @abc.abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in each column that has a seed. The others stay idle."""

    @abc.abstractmethod
    def step(self, t: int) -> None: ...

    def metrics(self) -> dict[str, float]:
        return {}


class Pool(AbstractPool):
    """Steps `n_envs` environments into one tape. Which process owns a column never changes its values."""

    def __init__(self, source: Copies, shape: Shape, processes: Processes) -> None:
        self._workers: list[Worker] = []
        n_envs, workers = shape.n_envs, processes.workers
        with contextlib.ExitStack() as stack:
            self.tape, memory = shared_tape(source.spaces, shape, stack)
            n_workers, expected = _survey(source, n_envs) if workers is None else (workers, None)
            # The calling process also runs the policy, so it takes the smallest share.
            own, *shares = split_columns(n_envs, n_workers + 1)
            stack.callback(self._close_workers)
            try:
                for columns in shares:
                    job = Job(source.make, columns, source.spaces, shape, expected)
                    self._workers.append(
                        Worker(job, memory, len(shares) < loky.cpu_count(), processes.timeout)
                    )
                for worker in self._workers:
                    worker.wait_for(READY)
            except Exception as error:  # pickling can raise anything
                if workers is not None:
                    raise UsageError(f"{CANNOT_TRAVEL} {error}") from error
                self._close_workers()
                own = range(n_envs)
            self._group = Group([source.take(stack) for _ in own], own[0], self.tape)
            self.close = stack.pop_all().close

    def reset(self, seeds: Sequence[int]) -> None:
        for worker in self._workers:
            worker.send((seeds, 0))
        self._group.reset(seeds)
        for worker in self._workers:
            worker.wait_for((seeds, 0))

    def step(self, t: int) -> None:
        for worker in self._workers:
            worker.send(t)
        self._group.step(t)
        for worker in self._workers:
            worker.wait_for(t)

    def _close_workers(self) -> None:
        while self._workers:
            self._workers.pop().close()


def shared_tape(spaces: Spaces, shape: Shape, owner: contextlib.ExitStack) -> tuple[Tape, int]:
    """A tape, and the file descriptor through which workers map it."""
    file = owner.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def allocate(size: int) -> mmap.mmap:
        file.truncate(size)
        return mmap.mmap(file.fileno(), size)

    return Tape(spaces, shape, allocate), file.fileno()


def _survey(source: Copies, n_envs: int) -> tuple[int, Probe | None]:
    """How many workers pay, and what their copies must give if the environment is repeatable."""
    most = min(loky.cpu_count(), n_envs) - 1
    if most == 0 or os.name != "posix":
        return 0, None
    with contextlib.ExitStack() as stack:
        env = source.take(stack)
        first = probe(env, source.spaces)
        n_workers = int(np.clip(n_envs * first.seconds_per_step // SECONDS_PER_PROCESS - 1, 0, most))
        repeatable = n_workers and probe(env, source.spaces, first.steps).checksum == first.checksum
    return n_workers, first if repeatable else None
