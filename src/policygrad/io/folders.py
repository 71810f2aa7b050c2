"""A folder holds one run or one experiment, and one process writes in it at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from policygrad.errors import UsageError

LOCK_NAME = ".lock"
INDEX_NAME = "comparison.json"
STUDY_NAME = "study.json"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / LOCK_NAME, blocking=False))
        except filelock.Timeout:
            raise UsageError(f"Another process is training in {folder}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write in {folder}: {error.strerror}.") from None
        yield


def require_unused(folder: Path, *names: str) -> None:
    """Refuse a folder that holds an experiment, or any of `names`."""
    for name in (INDEX_NAME, STUDY_NAME, *names):
        if (folder / name).exists():
            raise UsageError(f"{folder} is in use: it holds {name}. Give --out a new folder.")
