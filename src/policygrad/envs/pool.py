"""Copies of a Gymnasium environment, shared out between the calling process and workers."""

import contextlib
import mmap
import os
import pickle
import tempfile
import time
from collections.abc import Sequence

import gymnasium
import loky
import numpy as np

from policygrad.envs.group import Group
from policygrad.envs.source import Copies
from policygrad.envs.tape import Tape
from policygrad.envs.worker import Job, Worker
from policygrad.errors import UsageError, WorkerError

# A process must save this much of each step to repay its messages and its start-up.
SECONDS_PER_PROCESS = 60e-6
PROBE_STEPS = 20
PROBE_SECONDS = 0.02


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
            n_workers = min(_workers_that_pay(source, n_envs) if workers is None else workers, n_envs - 1)
            # The calling process also runs the policy, so it takes the smallest share.
            *shares, own = np.array_split(np.arange(n_envs)[::-1], n_workers + 1)
            spin = n_workers < loky.cpu_count()
            envs = []
            stack.callback(self._close_workers)
            try:
                for share in shares:
                    columns = range(share[-1], share[0] + 1)
                    job = Job(source.make, columns, source.spaces, n_steps, n_envs, costs, autoreset)
                    self._workers.append(Worker(job, file.fileno(), spin, timeout))
                    self._workers[-1].send(job)
                envs += [source.take(stack) for _ in own]
                for worker in self._workers:
                    worker.wait_for("ready")
            except (pickle.PicklingError, TypeError, WorkerError) as error:
                if not self._workers:
                    raise
                if workers is not None:
                    raise UsageError(
                        f"Workers cannot make this environment; use workers=0. {error}"
                    ) from error
                self._close_workers()
                envs += [source.take(stack) for _ in range(n_envs - len(envs))]
            self._group = Group(envs, 0, self.tape, autoreset)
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


def _workers_that_pay(source: Copies, n_envs: int) -> int:
    most = min(loky.cpu_count(), n_envs) - 1
    if most == 0 or os.name != "posix":
        return 0
    with contextlib.ExitStack() as stack:
        seconds = _seconds_per_step(source, source.take(stack))
    return int(np.clip(n_envs * seconds // SECONDS_PER_PROCESS - 1, 0, most))


def _seconds_per_step(source: Copies, env: gymnasium.Env) -> float:
    """Time a copy that training will not use, with the action that a new policy centres on."""
    spaces = source.spaces
    (action,) = spaces.action.unbatch(spaces.decode(np.zeros((1, spaces.action_size)), squash=False))
    env.reset(seed=0)
    times: list[float] = []
    while len(times) < PROBE_STEPS and sum(times) < PROBE_SECONDS:
        start = time.perf_counter()
        _, _, terminated, truncated, _ = env.step(action)
        times.append(time.perf_counter() - start)
        if terminated or truncated:
            env.reset()
    return float(np.median(times))
