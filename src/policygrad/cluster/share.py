"""What runs in one actor: some columns of a rollout, collected exactly as they are among all the others."""

import contextlib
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
from policygrad.algorithms.common.base import Plan
from policygrad.batch import Batch
from policygrad.cluster.connection import unpickle
from policygrad.cluster.modules import Modules
from policygrad.envs.pool import Pool
from policygrad.envs.restarts import RestartingPool
from policygrad.envs.source import Source, open_source
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError, WorkerError
from policygrad.training.acting import FlatPolicy
from policygrad.training.episodes import Tally
from policygrad.training.faults import NO_FAULT, first_fault, raise_fault
from policygrad.training.host_collector import HostCollector

STANDARD_ERROR = 2


class Job(NamedTuple):
    make: Callable[[], gymnasium.Env]
    spaces: Spaces
    plan: Plan
    deterministic: bool
    timeout: float
    restarts: int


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

    def open(self, modules: Modules, job: bytes, columns: slice) -> None:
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

    def __init__(self, source: Source, job: Job, columns: slice) -> None:
        plan = job.plan
        self._columns, self._width = columns, plan.n_envs
        kind: Any = functools.partial(WatchedPool, workers=0)
        if job.restarts:  # a crash must take a process of the pool's, and not the actor
            kind = functools.partial(RestartingPool, workers=1, restarts=job.restarts)
        pool = kind(
            source,
            n_steps=plan.n_steps,
            n_envs=columns.stop - columns.start,
            costs=plan.costs,
            autoreset=plan.episodes is None,
            timeout=job.timeout,
        )
        super().__init__(pool, plan.episodes is None, job.deterministic, runtime.cpu())

    def reset(self, seeds: Sequence[int], first_column: int = 0) -> None:
        super().reset(seeds[self._columns], first_column + self._columns.start)
        self._key.array[:] = runtime.key_data(*seeds)

    def _meet(self, policy: FlatPolicy) -> None:
        super()._meet(policy)
        if not policy.whole().runs_python:  # a controller has no noise, and must not see made-up rows
            self._act = functools.partial(self._act_among_all, self._act)

    def _act_among_all(self, act: Any, leaves: list[Any], key: Any, *rows: Any) -> Any:
        results = act(leaves, key, *jax.tree.map(self._widened, rows))
        return jax.tree.map(lambda array: np.asarray(array)[self._columns], results)

    def _widened(self, rows: Any) -> np.ndarray:
        wide = np.zeros((self._width, *rows.shape[1:]), rows.dtype)
        wide[self._columns] = rows
        return wide

    def _require_finite(self, batch: Batch) -> None:
        if first_fault(batch, np) != NO_FAULT:  # name the environment by its place in the whole
            wide = jax.tree.map(lambda array: self._widened(array.swapaxes(0, 1)).swapaxes(0, 1), batch)
            raise_fault(int(first_fault(wide, np)), self._width, self._steps)


class WatchedPool(Pool):
    """Ends the process if an environment hangs, even one that holds the interpreter's lock."""

    def __init__(self, source: Any, *, timeout: float, **options: Any) -> None:
        self._patience = timeout
        super().__init__(source, timeout=timeout, **options)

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
