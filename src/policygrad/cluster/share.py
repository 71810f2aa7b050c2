"""What runs in one actor: some columns of a rollout, collected exactly as they are among all the others."""

import contextlib
import dataclasses
import faulthandler
import functools
import io
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import jax
import numpy as np

from policygrad import runtime
from policygrad.batch import Batch
from policygrad.cluster.connection import unpickle
from policygrad.cluster.modules import Modules
from policygrad.envs.pool import Pool
from policygrad.envs.processes import Processes
from policygrad.envs.restarts import RestartingPool
from policygrad.envs.source import Copies, open_source
from policygrad.envs.spaces import Spaces
from policygrad.envs.tape import Shape
from policygrad.errors import UsageError, WorkerError
from policygrad.training.acting import FlatPolicy
from policygrad.training.episodes import Tally
from policygrad.training.host_collector import HostCollector

STANDARD_ERROR = 2


class Job(NamedTuple):
    make: Callable[[], gymnasium.Env]
    spaces: Spaces
    shape: Shape  # of the whole rollout
    processes: Processes


class Piece(NamedTuple):
    batch: Batch
    tally: Tally
    restarts: int  # since the last piece
    messages: str


class Share:
    """The actor. Its work starts in `open`, since Ray reports an exception in `__init__` as a death."""

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self, method)(*arguments)
        except UsageError:
            raise
        except Exception:
            raise WorkerError(traceback.format_exc()) from None

    def ping(self) -> None: ...

    def open(self, modules: Modules, job: bytes, columns: range) -> None:
        self._resources = contextlib.ExitStack()
        try:
            opened: Job = unpickle(modules, job)
            source = open_source(opened.make)
        except (ImportError, FileNotFoundError) as error:
            raise UsageError(
                f"The cluster cannot make this environment ({error}). Install what it needs on every "
                "machine, and keep its own files in its package's folder."
            ) from None
        source.spaces, self._restarts = opened.spaces, 0
        self._resources.enter_context(source.resources)
        self._collector = ShareCollector(source, opened, columns)
        self._resources.callback(self._collector.close)

    def reset(self, seeds: Sequence[int], first_column: int) -> None:
        self._collector.reset(seeds, first_column)

    def anchored(self, spaces: Spaces) -> Spaces:
        return self._collector.anchored(spaces)

    def collect(self, structure: bytes, leaves: list[np.ndarray]) -> Piece:
        policy = FlatPolicy(jax.device_put(leaves), _load_structure(structure))
        with contextlib.redirect_stderr(io.StringIO()) as messages:
            batch, tally = self._collector.collect(policy)
        before, self._restarts = self._restarts, int(self._collector.metrics().get("restarts", 0))
        return Piece(batch, tally, self._restarts - before, messages.getvalue())

    def close(self) -> None:
        self._resources.close()


@functools.lru_cache(1)  # a user's function is a new one each time it is unpickled, and would compile anew
def _load_structure(pickled: bytes) -> Any:
    return jax.tree.structure(cloudpickle.loads(pickled))


class ShareCollector(HostCollector):
    """Steps only `columns`, but shows the policy a batch of the full width, with zeros for the rest.

    One key draws the noise of a whole batch, and a product's rounding depends on its shape. With the same
    key and the same program, a column gets the same action whichever process steps it.
    """

    def __init__(self, source: Any, job: Job, columns: range) -> None:
        self._columns, self._width = slice(columns.start, columns.stop), job.shape.n_envs
        # With restarts, a crash must take a process of the pool's, and not the actor.
        kind, workers = (RestartingPool, 1) if job.processes.restarts else (WatchedPool, 0)
        shape = job.shape._replace(n_envs=len(columns), lags=job.shape.lags[self._columns])
        processes = dataclasses.replace(job.processes, workers=workers)
        super().__init__(kind(source, shape, processes), False, runtime.cpu(), columns.start)

    def program(self, policy: FlatPolicy) -> Any:
        act = super().program(policy)

        def act_among_all(leaves: list[Any], key: Any, *rows: Any) -> Any:
            results = act(leaves, key, *jax.tree.map(self._widened, rows))
            return jax.tree.map(lambda array: np.asarray(array)[self._columns], results)

        # A controller has no noise, and must not see made-up rows.
        return act if policy.whole().runs_python else act_among_all

    def _widened(self, rows: Any) -> np.ndarray:
        wide = np.zeros((self._width, *rows.shape[1:]), rows.dtype)
        wide[self._columns] = rows
        return wide


class WatchedPool(Pool):
    """Ends the process if an environment hangs, even one that holds the interpreter's lock."""

    def __init__(self, source: Copies, shape: Shape, processes: Processes) -> None:
        self._patience = processes.timeout
        super().__init__(source, shape, processes)

    def reset(self, seeds: Sequence[int]) -> None:
        with self._deadline():
            super().reset(seeds)

    def step(self, t: int) -> None:
        with self._deadline():
            super().step(t)

    @contextlib.contextmanager
    def _deadline(self) -> Iterator[None]:
        faulthandler.dump_traceback_later(self._patience, file=STANDARD_ERROR, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
