"""Argument parsing that commands share: flags made from settings, and errors that name the fix."""

import argparse
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from policygrad.algorithms import ALGORITHMS, algorithm_named
from policygrad.errors import UsageError, suggest
from policygrad.settings import Settings, choices_of


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # before Python 3.14, -1e3 looks like a flag

    def add_settings(self, kind: type[Settings], title: str, only: Iterable[str] | None = None) -> None:
        """A flag for each field. Only those that the user types appear in the result."""
        group = self.add_argument_group(title)
        for name in only or kind.describe():
            field = kind.describe()[name]
            if field.kind is type(None):  # takes only Python code
                continue
            choices = choices_of(field.kind)
            shape: dict[str, Any] = {"metavar": "{" + ",".join(choices) + "}" if choices else "X"}
            default = field.default
            if field.kind is bool:
                shape = {"action": argparse.BooleanOptionalAction}
            elif "tuple[" in str(field.kind):
                shape, default = {"nargs": "*", "metavar": "N"}, default and " ".join(map(str, default))
            note = "" if default is None else f" [{default}]"
            text = (field.help + note).replace("%", "%%")
            group.add_argument(flag_of(name), default=argparse.SUPPRESS, help=text, **shape)

    def add_algorithm_and_env(self, arguments: Sequence[str]) -> None:
        """ALGO, ENV, and the flags of the algorithm that `arguments` name. Add every other flag first."""
        self.usage = "%(prog)s ALGO ENV [flags]"
        self.add_argument("algorithm", metavar="ALGO", help=", ".join(ALGORITHMS))
        self.add_argument(
            "env", metavar="ENV", type=environment, help="A Gymnasium id, module:Id-v0 or jax:Id-v0."
        )
        take_values = {flag for flag, action in self._option_string_actions.items() if action.nargs != 0}
        for before, word in itertools.pairwise(["", *arguments]):
            comes_first = not (before or word.startswith("-"))
            if comes_first or (word.lower().replace("_", "-") in ALGORITHMS and before not in take_values):
                kind = algorithm_named(word)
                return self.add_settings(kind, kind.__name__)

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        namespace, unknown = self.parse_known_args([_with_dashes(word) for word in arguments])
        for word in unknown:
            if word.startswith("--"):
                flag = word.partition("=")[0]
                raise UsageError(f"There is no flag {flag}. {suggest(flag, self._option_string_actions)}")
            self.error(f"unexpected argument {word!r}")
        return vars(namespace)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def flag_of(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _with_dashes(word: str) -> str:
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word


def environment(name: str) -> str:
    """An environment that the user typed. Its module may be in the current folder."""
    from policygrad.envs.source import names_a_module

    if names_a_module(name):
        sys.path.append(str(Path.cwd()))
    return name


def free_folder(name: str) -> Path:
    """A new folder under `runs`, for a command that was given no --out."""
    stem = re.sub(r"[^\w.-]", "-", name)
    folders = (Path("runs", f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
