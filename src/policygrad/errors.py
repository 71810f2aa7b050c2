"""Errors whose message is all that the user needs: the command line prints them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UsageError(ValueError):
    """A setting, name, file or environment that cannot work. The message names the cause and the fix."""


class WorkerError(RuntimeError):
    """An environment in a worker process raised, exited or hung."""


def suggest(word: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that offers the closest of `known`. If none is close, it is `otherwise` or lists them."""
    known = list(known)
    close = difflib.get_close_matches(word.lower(), [name.lower() for name in known], n=1)
    if close:
        return f"Did you mean {next(name for name in known if name.lower() == close[0])}?"
    return otherwise or f"Choose from: {', '.join(known)}."


def install_hint(extra: str) -> str:
    return f'In policygrad\'s folder, run: pip install ".[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    """Import a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"{error.name} is not installed. {install_hint(extra)}") from None
