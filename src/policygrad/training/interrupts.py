"""Keeps Ctrl-C and other requests to stop from landing in the middle of an update."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Shield:
    """While entered, it holds back the signals that `watching` has routed to it."""

    def __init__(self) -> None:
        self._raised = False
        self._held: tuple[Any, ...] | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for number in STOP_SIGNALS:
                handler = signal.getsignal(number)
                if callable(handler) and threading.current_thread() is threading.main_thread():
                    signal.signal(
                        number, lambda *arguments, handler=handler: self._handle(handler, *arguments)
                    )
                    stack.callback(signal.signal, number, handler)
            yield

    def _handle(self, handler: Any, *arguments: Any) -> None:
        if self._raised:
            self._held = handler, *arguments
        else:
            handler(*arguments)

    def __enter__(self) -> None:
        self._raised = True

    def __exit__(self, *exception: object) -> None:
        self._raised = False
        if self._held is not None:
            (handler, *arguments), self._held = self._held, None
            handler(*arguments)
