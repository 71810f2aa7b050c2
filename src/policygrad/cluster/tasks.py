"""Runs independent jobs on a cluster, one to a core."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import cloudpickle
import ray
from ray.exceptions import RayError, RayTaskError

from policygrad.cluster.connection import POLL_SECONDS, Connection, unpickle
from policygrad.cluster.modules import Modules
from policygrad.errors import WorkerError

RERUNS = 3


class ClusterExecutor(concurrent.futures.ThreadPoolExecutor):
    """A job whose process or machine dies is run again. A thread here waits for each job that runs there.

    Leaving a `with` block by an exception stops the jobs.
    """

    def __init__(self, address: str) -> None:
        self._connection = Connection(address)
        self.slots = self._connection.cores
        self._task = ray.remote(_run).options(**self._connection.options, num_cpus=1, max_retries=RERUNS)
        self._abandoned = False
        super().__init__(self.slots, "cluster")

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future:
        return super().submit(self._result, cloudpickle.dumps(functools.partial(function, *args, **kwargs)))

    def _result(self, job: bytes) -> Any:
        self._connection.require_open()
        answer = self._task.remote(self._connection.modules, job)
        while not ray.wait([answer], timeout=POLL_SECONDS)[0]:
            self._connection.require_open()
            if self._abandoned:
                ray.cancel(answer, force=True)
                raise concurrent.futures.CancelledError
        try:
            return ray.get(answer)
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:
            raise WorkerError(f"The cluster lost this job {RERUNS + 1} times. {error}") from None

    def __exit__(self, kind: Any, *exception: object) -> None:
        self._abandoned = kind is not None
        try:
            self.shutdown(cancel_futures=self._abandoned)
        finally:
            self._abandoned = True  # Ctrl-C may have ended the wait
            self.shutdown(cancel_futures=True)
            self._connection.close()


def _run(modules: Modules, job: bytes) -> Any:
    return unpickle(modules, job)()
