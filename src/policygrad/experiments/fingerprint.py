"""Tells whether a user's code is the code that made some stored results.

A pickle would not do: it changes with line numbers, and names a module's function without its contents.
"""

import argparse
import collections
import dataclasses
import dis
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

Counters = set[tuple[str, str]]  # the name of a class or module, and that of a variable in it


def fingerprint(value: Any) -> str:
    """A digest of plain data, and of the user's functions and classes with all that they refer to.

    A library's code counts by its name alone. Comments, the position in a file and counters do not count.
    """
    functions = (part for part in _walk(value, set()) if isinstance(part, types.FunctionType))
    counters = {counter for it in functions if _is_users(it.__module__) for counter in _counters_in(it)}
    digest = hashlib.sha256()
    for part in _walk(value, counters):
        if isinstance(part, _LITERAL):
            digest.update(repr(part).encode())
    return digest.hexdigest()[:16]


def _walk(value: Any, counters: Counters) -> Iterator[Any]:
    """All that `value` is made of. An object that comes a second time is given as its number."""
    waiting = [value]
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no other takes its id
    while waiting:
        value = waiting.pop()
        if isinstance(value, _LITERAL):
            yield value
        elif id(value) in seen and not isinstance(value, tuple):
            yield f"again {seen[id(value)][0]}"
        else:
            yield value
            seen.setdefault(id(value), (len(seen), value))
            waiting += [type(value).__name__, *_parts(value, counters)]


def _counters_in(function: types.FunctionType) -> Iterator[tuple[str, str]]:
    """The globals and class attributes that `function` counts in, as `Env.made += 1` does."""
    own_class = _last_name(function.__qualname__.rpartition(".")[0])
    steps = [step for code in _codes_in(function.__code__) for step in dis.get_instructions(code)]
    for owner, operation, target in zip(steps, steps[1:], steps[2:], strict=False):
        if (operation.opname, target.opname) == ("COPY", "LOAD_ATTR"):  # `owner.target += ...`
            if owner.opname == "CALL" or owner.argval in ("cls", "__class__"):
                yield own_class, target.argval
            elif owner.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                yield owner.argval, target.argval
        elif (operation.argrepr, target.opname) == ("+=", "STORE_GLOBAL"):
            yield _last_name(function.__module__), target.argval


def _parts(value: Any, counters: Counters) -> Iterator[Any]:
    match value:
        case np.ndarray() | jax.Array():
            is_numeric = not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) and value.dtype != object
            yield hashlib.sha256(np.asarray(value).tobytes()).digest() if is_numeric else repr(value)
        case Mapping():
            yield from value.items()
        case list() | tuple() | collections.deque():
            yield from value
        case set() | frozenset():
            yield from sorted(value, key=repr)
        case functools.partial():
            yield from (value.func, value.args, value.keywords)
        case types.MethodType():
            yield from (value.__func__, value.__self__)
        case staticmethod() | classmethod():
            yield value.__func__
        case property():
            yield from (value.fget, value.fset)
        case functools.cached_property():
            yield value.func
        case types.SimpleNamespace() | argparse.Namespace():
            yield vars(value)
        case types.CodeType():
            yield from (value.co_code, value.co_consts, value.co_names)
        case types.FunctionType():
            yield from _of_function(value, counters)
        case type() if _is_users(value.__module__):
            yield value.__bases__
            counted = {name for owner, name in counters if owner in (it.__name__ for it in value.__mro__)}
            kept = {name: item for name, item in vars(value).items() if name not in counted}
            yield {name: item for name, item in kept.items() if callable(item) or name[:2] != "__"}
        case type() | types.BuiltinFunctionType() | types.ModuleType():
            yield value.__name__
        case _ if hasattr(type(value), "__call__") and hasattr(value, "__wrapped__"):  # noqa: B004
            yield value.__wrapped__  # such as a jitted function
        case _ if (
            isinstance(value, JaxEnv) or dataclasses.is_dataclass(value) or _is_users(type(value).__module__)
        ):
            yield from (type(value), object.__getstate__(value))  # its dict and its slots


def _of_function(function: types.FunctionType, counters: Counters) -> Iterator[Any]:
    yield [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if not _is_users(function.__module__):
        yield function.__qualname__
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names = sorted({name for code in _codes_in(function.__code__) for name in code.co_names})

    def named_in(module: str, variables: dict[str, Any]) -> list[Any]:
        return [variables[it] for it in names if it in variables and (_last_name(module), it) not in counters]

    used = named_in(function.__module__, function.__globals__)
    modules = [item for item in used if isinstance(item, types.ModuleType) and _is_users(item.__name__)]
    yield from (used, [named_in(module.__name__, vars(module)) for module in modules])


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _last_name(dotted: str | None) -> str:
    return (dotted or "").rpartition(".")[2]


def _is_users(module: str | None) -> bool:
    if (module or "").partition(".")[0] in {"policygrad", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module == "__main__" or not file.startswith(_LIBRARIES)
