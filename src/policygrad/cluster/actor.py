"""The handle on one actor, which may be lost and replaced."""

import contextlib
from typing import Any, Literal

import ray
from ray.exceptions import RayError, RayTaskError

from policygrad.cluster.connection import Connection
from policygrad.cluster.share import Share
from policygrad.envs.worker import environments_named
from policygrad.errors import UsageError, WorkerError

_RemoteShare: Any = ray.remote(Share)


class LostError(Exception):
    """The actor's process or machine died, or stopped answering."""


class Actor:
    """Calls are sent at once and run in order, so several of them cost one wait."""

    def __init__(self, connection: Connection, job: bytes, columns: range, placement: dict[str, Any]) -> None:
        self.columns, self.name = columns, f"The actor with {environments_named(columns)}"
        self._handle = _RemoteShare.options(**connection.options, **placement).remote()
        self._started = self._handle.__ray_ready__.remote().future()
        self._answers: list[Any] = []
        self.send("open", connection.modules, job, columns)

    @property
    def start_up(self) -> Literal["waiting", "done", "failed"]:
        return "waiting" if not self._started.done() else "failed" if self._started.exception() else "done"

    def send(self, method: str, *arguments: Any) -> None:
        self._answers.append(self._handle.call.remote(method, *arguments))

    def answer(self, timeout: float) -> Any:
        """The result of the last call, or the error of the first that failed."""
        answers, self._answers = self._answers, []
        try:
            return ray.get(answers, timeout=timeout)[-1]
        except RayTaskError as error:
            if isinstance(error.cause, UsageError):
                raise error.cause from None
            raise WorkerError(f"{self.name} raised an exception.\n\n{error.cause}") from None
        except RayError as error:
            raise LostError(str(error)) from None

    def kill(self, after_seconds: float = 0.0) -> None:
        with contextlib.suppress(RayError):
            ray.get(self._answers, timeout=after_seconds)
        ray.kill(self._handle)
