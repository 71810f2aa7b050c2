"""A file that the user asks for by name."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from policygrad.errors import UsageError


def output_path(path: str | os.PathLike[str], suffixes: Sequence[str], overwrite: bool) -> Path:
    """Refuse, before any work, a name of the wrong kind or one that is taken."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes or os.path.isdir(path):  # noqa: PTH112  (it never raises)
        raise UsageError(f"Cannot write {path}. Name a file that ends in {' or '.join(suffixes)}.")
    if os.path.lexists(path) and not overwrite:
        raise UsageError(
            f"{path} already exists. Choose another name, or replace it with --overwrite (overwrite=True)."
        )
    return path


@contextlib.contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Could not write {path}: {error.strerror or error}.") from None
