"""Carries the user's own modules to machines that share no disk with this one."""

import hashlib
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import filelock

from policygrad.errors import UsageError

MAX_BYTES = 200_000_000
INSTALL_FOLDERS = {"site-packages", "dist-packages"}
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


class Modules(NamedTuple):
    files: dict[str, tuple[bytes, int]]  # contents and permissions, by path below a folder on `sys.path`
    digest: str

    @classmethod
    def imported(cls) -> "Modules":
        """Each module that this process has imported from outside Python's own folders. Packages go whole."""
        paths, size = {}, 0
        for root in _roots():
            for path in _files(root):
                paths[path.relative_to(root.parent).as_posix()] = path
                if (size := size + path.stat().st_size) > MAX_BYTES:
                    raise UsageError(
                        f"With {root}, your own modules are over {MAX_BYTES / 1e6:.0f} MB, too much to "
                        "send. Move large files out of it, or install it with pip on every machine."
                    )
        files = {name: (path.read_bytes(), path.stat().st_mode) for name, path in sorted(paths.items())}
        return cls(files, hashlib.sha256(pickle.dumps(files)).hexdigest())

    def install(self, home: Path) -> None:
        """Make them importable in this process. The processes of one machine share a copy under `home`."""
        folder, draft = home / self.digest, home / f"{self.digest}.{os.getpid()}"
        if not self.files or str(folder) in sys.path:
            return
        with filelock.FileLock(home / ".lock"):
            if not folder.exists():
                for name, (contents, mode) in self.files.items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).write_bytes(contents)
                    (draft / name).chmod(mode)
                draft.rename(folder)
        sys.path.insert(0, str(folder))


def _roots() -> Iterator[Path]:
    """The file or the folders of each top-level module. What a script defines is pickled by value."""
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "policygrad") or not isinstance(module, ModuleType):
            continue
        attributes = vars(module)
        for place in filter(None, attributes.get("__path__") or [attributes.get("__file__")]):
            root = Path(place)
            installed = INSTALL_FOLDERS.intersection(root.parts) or root.is_relative_to(STANDARD_LIBRARY)
            if not installed and root.name.partition(".")[0] == name:
                yield root


def _files(path: Path) -> Iterator[Path]:
    if path.name.startswith(".") or path.name == "__pycache__" or not os.access(path, os.R_OK):
        return
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            yield from _files(child)
