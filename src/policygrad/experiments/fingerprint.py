"""Tells whether a user's code is the code that made some stored results.

A pickle would not do: it changes with line numbers, and names a module's function without its contents.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import hashlib
import numbers
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import gymnasium
import jax
import numpy as np

from policygrad.envs.jax_env import JaxEnv

_LITERAL = str, bytes, numbers.Number, np.generic, range, type(None), PurePath, enum.Enum, gymnasium.Space
_LIBRARIES = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()


def fingerprint(value: Any) -> str:
    """A digest of plain data, and of the user's functions and classes with all that they refer to.

    A library's code counts by its name alone. Comments and the position in a file do not count.
    """
    digest, waiting = hashlib.sha256(), [value]
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no other takes its id
    while waiting:
        value = waiting.pop()
        if isinstance(value, _LITERAL):
            digest.update(repr(value).encode())
        elif id(value) in seen and not isinstance(value, tuple):
            digest.update(b"again %d" % seen[id(value)][0])
        else:
            seen.setdefault(id(value), (len(seen), value))
            waiting += [type(value).__name__, *_parts(value)]
    return digest.hexdigest()[:16]


def _parts(value: Any) -> Iterator[Any]:
    match value:
        case np.ndarray() | jax.Array():
            is_numeric = not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) and value.dtype != object
            yield hashlib.sha256(np.asarray(value).tobytes()).digest() if is_numeric else repr(value)
        case Mapping():
            yield from value.items()
        case list() | tuple() | collections.deque():
            yield from value
        case set() | frozenset():
            yield from sorted(map(fingerprint, value))
        case functools.partial():
            yield from (value.func, value.args, value.keywords)
        case types.MethodType():
            yield from (value.__func__, value.__self__)
        case property():
            yield value.fget
        case functools.cached_property():
            yield value.func
        case types.SimpleNamespace() | argparse.Namespace():
            yield vars(value)
        case types.CodeType():
            yield from (value.co_code, value.co_consts, value.co_names)
        case types.FunctionType():
            yield from _of_function(value)
        case type() if _is_users(value.__module__):
            yield value.__bases__
            yield {name: item for name, item in vars(value).items() if callable(item) or name[:2] != "__"}
        case type() | types.BuiltinFunctionType() | types.ModuleType():
            yield value.__name__
        case _ if hasattr(type(value), "__call__") and hasattr(value, "__wrapped__"):  # noqa: B004
            yield value.__wrapped__  # such as a jitted function
        case _ if (
            isinstance(value, JaxEnv) or dataclasses.is_dataclass(value) or _is_users(type(value).__module__)
        ):
            yield from (type(value), getattr(value, "__dict__", None))


def _of_function(function: types.FunctionType) -> Iterator[Any]:
    yield [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if not _is_users(function.__module__):
        yield function.__qualname__
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names = sorted(_names_in(function.__code__))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [item for item in used if isinstance(item, types.ModuleType) and _is_users(item.__name__)]
    yield from (used, [vars(module).get(name) for module in modules for name in names])


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _is_users(module: str | None) -> bool:
    if (module or "").partition(".")[0] in {"policygrad", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module == "__main__" or not file.startswith(_LIBRARIES)
