"""A process that steps a group of environments, and its parent's handle on it.

A worker is a fresh interpreter: it is not forked from a process that runs JAX, and it does not run the
user's script again.
"""

import contextlib
import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium

from policygrad.envs.channel import Channel
from policygrad.envs.group import Group
from policygrad.envs.probe import Probe, probe
from policygrad.envs.spaces import Spaces
from policygrad.envs.tape import Shape, Tape
from policygrad.errors import UsageError, WorkerError

READY = "ready"
CLOSE_SECONDS = 2.0
START_SECONDS = 120.0  # allowed for imports and set-up, however short the timeout


class Job(NamedTuple):
    make: Callable[[], gymnasium.Env]
    columns: range
    spaces: Spaces
    shape: Shape
    expected: Probe | None = None  # what a copy gave in the parent


def environments_named(columns: range) -> str:
    first, last = columns[0], columns[-1]
    return f"environment {first}" if first == last else f"environments {first} to {last}"


def split_columns(n_envs: int, n_shares: int) -> list[range]:
    """Shares as even as can be, none empty, and the first a smallest."""
    count = min(n_shares, n_envs)
    return [range(index * n_envs // count, (index + 1) * n_envs // count) for index in range(count)]


class Worker:
    """Sends a group's orders to its process, which answers each with the same message."""

    def __init__(self, job: Job, memory: int, spin: bool, timeout: float) -> None:
        self._name = f"The worker with {environments_named(job.columns)}"
        self._timeout = timeout
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, spin)
        start = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import serve; "
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"{start}serve({theirs.fileno()}, {memory}, {spin})"],
                pass_fds=(theirs.fileno(), memory),
                stdin=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the parent, which saves first
            )
        try:
            self.send(job)
        except BaseException:
            self.close()
            raise

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `wait_for` says why
            self._channel.send(message)

    def wait_for(self, expected: Any) -> None:
        """Wait for the answer to a message, skipping any to an interrupted step."""
        timeout = max(self._timeout, START_SECONDS) if expected == READY else self._timeout
        try:
            while (answer := self._channel.receive(timeout)) != expected:
                if isinstance(answer, UsageError):
                    raise answer
                if isinstance(answer, WorkerError):
                    raise WorkerError(f"{self._name} raised an exception.\n\n{answer}")
        except TimeoutError:
            self._kill()
            raise WorkerError(
                f"{self._name} gave no answer for {timeout:g} s. "
                "If steps take that long, raise the timeout setting."
            ) from None
        except ConnectionError:
            code = self._process.wait()
            self._kill()
            cause = f" ({signal.strsignal(-code)})" if code < 0 else ""
            raise WorkerError(f"{self._name} exited with code {code}{cause}.") from None

    def close(self) -> None:
        self._channel.close()
        try:
            self._process.wait(CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._kill()
        self._process.communicate()

    def discard(self) -> None:
        """Close after a failure."""
        self.close()
        self._kill()

    def _kill(self) -> None:
        """Whatever the environment started goes too, or it would keep its port."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


def serve(connection: int, memory: int, spin: bool) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.set_inheritable(connection, False)  # a program that held it would hide this process's death
    channel = Channel(socket.socket(fileno=connection), spin)
    with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
        try:
            job: Job = channel.receive()
            tape = Tape(job.spaces, job.shape, lambda size: mmap.mmap(memory, size))
            _require_same_behaviour(job)
            envs = [stack.enter_context(job.make()) for _ in job.columns]
            group = Group(envs, job.columns[0], tape)
        except Exception as error:
            return channel.send(_report(error))
        channel.send(READY)
        while True:
            message = channel.receive()
            try:
                group.obey(message)
            except Exception as error:
                message = _report(error)
            channel.send(message)


def _require_same_behaviour(job: Job) -> None:
    """A worker imports modules afresh, and so misses whatever the user's script has changed in them."""
    if job.expected is not None:
        with job.make() as env:
            if probe(env, job.spaces, job.expected.steps).checksum != job.expected.checksum:
                raise UsageError("The environment behaves differently in another process.")


def _report(error: Exception) -> Exception:
    return error if isinstance(error, UsageError) else WorkerError(traceback.format_exc())


def _exit_with_parent() -> None:
    """Standard input closes when the parent dies, however it dies, and even if a step hangs."""
    os.read(0, 1)
    time.sleep(CLOSE_SECONDS)
    os._exit(1)
