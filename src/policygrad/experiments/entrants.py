"""What an experiment is run on: named algorithms and environments, each with a record of what it is."""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from policygrad import runtime
from policygrad.algorithms import ALGORITHMS, algorithm_named, name_of
from policygrad.algorithms.common.base import Algorithm, Plan
from policygrad.envs.jax_env import JaxEnv
from policygrad.envs.masks import agree_on_mask
from policygrad.envs.probe import probe
from policygrad.envs.source import Compiled, Copies, EnvLike, Source, open_source
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.experiments.fingerprint import fingerprint
from policygrad.io.config import RunSettings, divide, parse_toml, read_toml, respelled
from policygrad.settings import Count, checked

PROBE_STEPS = 10

VariantLike = str | os.PathLike[str] | Algorithm | Mapping[str, Any]


class Variant(NamedTuple):
    algorithm: Algorithm
    n_envs: int | None

    def config(self) -> dict[str, Any]:
        """As `train --config` takes it."""
        names = {"algorithm": name_of(self.algorithm), "n_envs": self.n_envs or "none"}
        return names | self.algorithm.to_dict()

    def record(self) -> dict[str, Any]:
        code = [type(self.algorithm), *filter(callable, vars(self.algorithm).values())]
        return json.loads(json.dumps(self.config())) | {"code": fingerprint(code)}


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment in the form that another process can open."""

    env: EnvLike
    env_id: str | None
    name: str
    spaces: Spaces
    n_envs: int | None
    time_limit: int | None
    is_compiled: bool
    code: str
    first_steps: int | None  # a checksum, where a seed repeats them

    @classmethod
    def of(cls, env: EnvLike) -> "Task":
        if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise UsageError(
                "Each run needs an environment of its own, and an instance is never copied. "
                "Pass an id, or a function that makes one."
            )
        source = open_source(env)
        with source.resources:
            inner = getattr(source.env, "unwrapped", source.env)
            name = source.name or getattr(getattr(inner, "spec", None), "id", type(inner).__name__)
            # An id that a script registered is unknown in another process.
            portable = source.make if isinstance(source, Copies) else env
            code = fingerprint([portable, type(inner), source.spaces.to_dict()])
            checksums = {_first_steps(source) for _ in range(2 if isinstance(source, Copies) else 1)}
        known = source.spaces, source.n_envs, source.time_limit, isinstance(source, Compiled)
        return cls(
            portable, source.name, name, *known, code, checksums.pop() if len(checksums) == 1 else None
        )

    def record(self) -> dict[str, Any]:
        return {"time_limit": self.time_limit, "code": self.code, "first_steps": self.first_steps}

    def plan(self, variant: Variant) -> Plan:
        return variant.algorithm.plan(self.spaces, variant.n_envs or self.n_envs, self.time_limit)

    def require_unchanged(self) -> None:
        """Another process imports modules afresh, and so misses whatever a script has changed in them."""
        if self.first_steps is not None:
            source = open_source(self.env)
            with source.resources:
                if _first_steps(source) not in (self.first_steps, None):
                    raise UsageError(
                        "The environment behaves differently in another process. "
                        "Set it up inside the function that makes it."
                    )


def _first_steps(source: Source) -> int | None:
    with contextlib.suppress(Exception):  # the runs will meet it too, and list it
        if isinstance(source, Copies):
            agree_on_mask(source, None)
            return probe(source.env, source.spaces, PROBE_STEPS).checksum
        if isinstance(source, Compiled) and source.name is None:  # those with an id are not the user's
            return _first_compiled_steps(source.env, source.spaces)
    return None


def _first_compiled_steps(env: JaxEnv, spaces: Spaces) -> int:
    def play(bits: Any, action: Any) -> Any:
        reset_key, key = jax.random.split(runtime.as_key(bits))
        legal = spaces.action.join([part[0] for part in spaces.decode(action, squash=False)])

        def step(state: Any, key: Any) -> tuple[Any, Any]:
            state, *seen, _ = env.step(state, legal, key)
            return state, seen

        return jax.lax.scan(step, env.reset(reset_key)[0], jax.random.split(key, PROBE_STEPS))[1]

    start = runtime.key_data(0), np.zeros((1, spaces.action_size), "float32")
    seen = jax.tree.leaves(jax.jit(play)(*jax.device_put(start, runtime.cpu())))
    # Coarsely, since a cluster's processors may round differently.
    return zlib.crc32(b"".join(np.asarray(array.astype("bfloat16")).tobytes() for array in seen))


def tasks_of(envs: EnvLike | Iterable[EnvLike] | Mapping[str, EnvLike]) -> dict[str, Task]:
    if isinstance(envs, Mapping):
        return _distinct("environment", ((name, Task.of(env)) for name, env in envs.items()))
    return _distinct("environment", ((task.name, task) for task in map(Task.of, _listed(envs))))


def variants_of(given: Any, n_envs: int | None) -> dict[str, Variant]:
    """From names, objects and TOML files, or from a mapping that names each. `n_envs` is the default."""
    if isinstance(given, Mapping):
        named = [(name, variant_of(item, name)) for name, item in given.items()]
    else:
        named = [pair for item in _listed(given) for pair in _named(item)]
    return _distinct("algorithm", ((name, it._replace(n_envs=it.n_envs or n_envs)) for name, it in named))


def variant_of(item: VariantLike, name: str = "") -> Variant:
    """From an algorithm, its name, a table of settings, or a file that `train --config` takes."""
    if isinstance(item, Algorithm):
        return Variant(item, None)
    if _is_file(item):
        values = read_toml(Path(item).expanduser())  # type: ignore[arg-type]
        of_a_run = {"env", *RunSettings.describe()} - {"n_envs"}
        return variant_of({key: value for key, value in values.items() if key not in of_a_run}, str(item))
    if isinstance(item, str):
        return Variant(algorithm_named(item)(), None)
    if not isinstance(item, Mapping):
        raise UsageError(f"An algorithm is a name, an object such as pg.PPO() or a .toml file, not {item!r}.")
    try:
        values = respelled(item, "It")
        n_envs = checked("n_envs", values.pop("n_envs", None), Count | None)
        for key in values.keys() & {"env", *RunSettings.describe()}:
            raise UsageError(f"{key} is not a variant's to set, since all are run alike.")
        if "algorithm" not in values and name.lower().replace("_", "-") not in ALGORITHMS:
            raise UsageError('It needs a line such as algorithm = "ppo".')
        kind = algorithm_named(str(values.pop("algorithm", name)))
        return Variant(divide(values, kind)[0], n_envs)
    except UsageError as error:
        raise UsageError(f"In {name}: {error}") from None


def changed_settings(algorithm: Algorithm) -> dict[str, Any]:
    """Those that are not the defaults, as plain values."""
    fields, values = algorithm.describe(), algorithm.to_dict()
    return {name: values[name] for name in fields if getattr(algorithm, name) != fields[name].default}


def _named(item: VariantLike) -> Iterator[tuple[str, Variant]]:
    if not _is_file(item):
        variant = variant_of(item)
        changes = (f"{name}={value}" for name, value in changed_settings(variant.algorithm).items())
        yield " ".join([name_of(variant.algorithm), *changes]), variant
        return
    path = Path(item).expanduser()  # type: ignore[arg-type]
    written = parse_toml(path)
    tables = {name: table for name, table in written.items() if isinstance(table, dict)}
    if not tables:
        yield str(path.with_suffix("")), variant_of(path)
    shared = respelled({key: value for key, value in written.items() if key not in tables}, path)
    for name, table in tables.items():
        yield name, variant_of(shared | respelled(table, path), name)


def _is_file(item: Any) -> bool:
    return isinstance(item, os.PathLike) or (isinstance(item, str) and item.lower().endswith(".toml"))


def _listed(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _distinct(kind: str, named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, item in named:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UsageError(f"{name!r} cannot name an {kind}. Use a line of text.")
        if name in found:
            raise UsageError(
                f"Two {kind}s are both called {name}. Give each once, or name them in a dict or a TOML file."
            )
        found[name] = item
    if not found:
        raise UsageError(f"Give at least one {kind}.")
    return found
