"""The socket between a worker and its parent: fast for steps, general for everything else."""

import os
import pickle
import select
import socket
import struct
import time
from typing import Any

import cloudpickle

from policygrad.errors import UsageError

_HEADER = struct.Struct("q")  # a step's row, or minus the length of the pickle that follows
# Waking a sleeping process takes about as long as a simulator's step, so a short wait is spent awake.
SPIN_SECONDS = 300e-6


def pickled(
    value: Any, problem: str = "The environment or the algorithm cannot be sent to another process"
) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # pickling can raise anything
        raise UsageError(
            f"{problem} ({error}). "
            "Open files, locks and connections inside the function that makes the environment."
        ) from error


class Channel:
    def __init__(self, connection: socket.socket, spin: bool) -> None:
        self._socket = connection
        self._spin_seconds = SPIN_SECONDS if spin else 0.0
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def send(self, message: Any) -> None:
        if type(message) is int:
            self._socket.sendall(_HEADER.pack(message))
        else:
            payload = cloudpickle.dumps(message)
            self._socket.sendall(_HEADER.pack(-len(payload)) + payload)

    def receive(self, timeout: float | None = None) -> Any:
        """The next message. Raises `TimeoutError`, or `ConnectionError` if the other side has gone."""
        sleep_at = time.perf_counter() + self._spin_seconds
        while not self._poller.poll(0):
            if time.perf_counter() < sleep_at:
                os.sched_yield()
            elif not self._poller.poll(None if timeout is None else 1000 * timeout):
                raise TimeoutError
        (header,) = _HEADER.unpack(self._read(_HEADER.size))
        return header if header >= 0 else pickle.loads(self._read(-header))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            chunk = self._socket.recv(size - len(data))
            if not chunk:
                raise ConnectionError
            data += chunk
        return data

    def close(self) -> None:
        self._socket.close()
