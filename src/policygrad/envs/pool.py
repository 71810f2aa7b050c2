"""Copies of a Gymnasium environment, shared out between the calling process and workers."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Sequence

import loky
import numpy as np

from policygrad.envs.group import Group
from policygrad.envs.probe import Probe, probe
from policygrad.envs.source import Copies
from policygrad.envs.tape import Tape
from policygrad.envs.worker import Job, Worker
from policygrad.errors import UsageError

# A process must save this much of each step to repay its messages and its start-up.
SECONDS_PER_PROCESS = 70e-6


class Pool:
    """Steps `n_envs` environments into one tape. Which process owns a column never changes its values."""

    def __init__(
        self,
        source: Copies,
        *,
        n_steps: int,
        n_envs: int,
        costs: bool,
        autoreset: bool,
        workers: int | None,
        timeout: float,
    ) -> None:
        self._workers: list[Worker] = []
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile())

            def allocate(size: int) -> mmap.mmap:
                file.truncate(size)
                return mmap.mmap(file.fileno(), size)

            self.tape = Tape(source.spaces, n_steps, n_envs, costs, allocate)
            n_workers, expected = _survey(source, n_envs) if workers is None else (workers, None)
            # The calling process also runs the policy, so it takes the smallest share.
            *shares, own = np.array_split(np.arange(n_envs)[::-1], min(n_workers + 1, n_envs))
            stack.callback(self._close_workers)
            try:
                for share in shares:
                    columns = range(share[-1], share[0] + 1)
                    job = Job(
                        source.make, columns, source.spaces, n_steps, n_envs, costs, autoreset, expected
                    )
                    self._workers.append(Worker(job, file.fileno(), len(shares) < loky.cpu_count(), timeout))
                    self._workers[-1].send(job)
                for worker in self._workers:
                    worker.wait_for("ready")
            except Exception as error:  # pickling can raise anything
                if workers is not None:
                    raise UsageError(
                        f"Workers cannot make this environment; use workers=0. {error}"
                    ) from error
                self._close_workers()
                own = np.arange(n_envs)
            self._group = Group([source.take(stack) for _ in own], 0, self.tape, autoreset)
            self.close = stack.pop_all().close

    def reset(self, seeds: Sequence[int]) -> None:
        for worker in self._workers:
            worker.send(seeds)
        self._group.reset(seeds)
        for worker in self._workers:
            worker.wait_for(seeds)

    def step(self, t: int) -> None:
        for worker in self._workers:
            worker.send(t)
        self._group.step(t)
        for worker in self._workers:
            worker.wait_for(t)

    def _close_workers(self) -> None:
        while self._workers:
            self._workers.pop().close()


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
