"""Turns whatever the user passed as an environment into one of three kinds of source."""

import contextlib
import dataclasses
import functools
import importlib
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from policygrad.envs.jax_env import JaxEnv
from policygrad.envs.native import Atari, EnvPool, Native, own_time_limit
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError, install_hint, require, suggest

EnvLike = str | gymnasium.Env | VectorEnv | JaxEnv | Callable[[], Any]


class Source:
    """What is known of an environment before it is stepped. Closes what policygrad made, and no more."""

    name: str | None = None  # the id that the user gave

    def __init__(self, env: Any, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> None:
        self.env, self.spaces = env, spaces
        self.n_envs = n_envs  # None where any number of copies can be had
        self.time_limit = time_limit
        self.resources = contextlib.ExitStack()


class Compiled(Source):
    def __init__(self, env: JaxEnv) -> None:
        super().__init__(env, Spaces(env.observation_space, env.action_space), None, env.max_episode_steps)


class Vector(Source):
    def __init__(self, env: VectorEnv) -> None:
        spaces = Spaces(env.single_observation_space, env.single_action_space)
        super().__init__(
            env,
            spaces,
            None if isinstance(env, Native) else env.num_envs,
            _time_limit(env) or own_time_limit(env),
        )


class Copies(Source):
    """A Gymnasium environment, and `make` for more of it. An instance has no `make`: it is never copied."""

    def __init__(self, env: gymnasium.Env, make: Any = None) -> None:
        super().__init__(
            env, Spaces(env.observation_space, env.action_space), None if make else 1, _time_limit(env)
        )
        self.make = make
        self._handed_out = weakref.WeakValueDictionary({id(env.unwrapped): env.unwrapped})
        self._first_is_free = True

    def take(self, owner: contextlib.ExitStack) -> gymnasium.Env:
        """An environment that nobody has stepped, which `owner` will close."""
        if self._first_is_free:
            self._first_is_free = False
            owner.enter_context(self.resources.pop_all())
            return self.env
        env = self.make()
        if id(env.unwrapped) in self._handed_out:
            raise UsageError(
                "The function returned the same environment twice. Pass that environment itself."
            )
        self._handed_out[id(env.unwrapped)] = env.unwrapped
        return owner.enter_context(env)


def _time_limit(env: Any) -> int | None:
    return getattr(env.spec, "max_episode_steps", None)


def names_a_module(env_id: str) -> bool:
    """Whether opening this id would import something of the id's own choosing."""
    return ":" in env_id and env_id.partition(":")[0] not in LIBRARIES


def open_source(env: EnvLike) -> Source:
    if isinstance(env, str):
        source = _from_id(env)
        source.name = env
        return source
    if callable(env) and not isinstance(env, JaxEnv | gymnasium.Env | VectorEnv):
        return _from_function(env)
    return _from_object(env, None)


def _from_object(env: Any, make: Any) -> Source:
    if isinstance(env, JaxEnv):
        return Compiled(env)
    if isinstance(env, VectorEnv):
        return Vector(env)
    if isinstance(env, gymnasium.Env):
        return Copies(env, make)
    raise UsageError(
        "An environment is a Gymnasium id, a gymnasium.Env, a gymnasium.vector.VectorEnv, a pg.JaxEnv, "
        f"or a function that makes one. This is a {type(env).__name__}."
    )


def _from_function(make: Callable[[], Any]) -> Source:
    env = make()
    with contextlib.ExitStack() as stack:
        if isinstance(env, gymnasium.Env | VectorEnv):
            stack.callback(env.close)
        source = _from_object(env, make)
        source.resources = stack.pop_all()
    return source


def _built_in(name: str) -> JaxEnv:
    from policygrad.envs.classic import BUILT_IN

    if name not in BUILT_IN:
        hint = suggest(f"jax:{name}", [f"jax:{known}" for known in BUILT_IN])
        raise UsageError(f"There is no compiled environment jax:{name}. {hint}")
    return BUILT_IN[name]


def _playground(name: str) -> JaxEnv:
    from policygrad.envs.playground import Playground

    return Playground(name)


# What makes the environment of an id with each prefix.
LIBRARIES: dict[str, Callable[[str], Any]] = {"jax": _built_in, "envpool": EnvPool, "playground": _playground}


def _from_id(name: str) -> Source:
    prefix, colon, task = name.partition(":")
    if colon and prefix in LIBRARIES:
        return _from_function(functools.partial(LIBRARIES[prefix], task))
    module, _, env_id = name.rpartition(":")
    if module:
        _import_user_module(module)
    if env_id not in gymnasium.registry and (env_id.startswith("ALE/") or "NoFrameskip-v" in env_id):
        require("ale_py", "atari")  # which registers its games
    if env_id not in gymnasium.registry:
        hint = "For your own, write module:Id-v0, where the module registers it."
        hint = suggest(env_id, reversed(gymnasium.registry), hint)
        raise UsageError(f"There is no environment {env_id}. {hint}")
    spec: Any = gymnasium.registry[env_id]
    if Atari.plays(spec):
        return _from_function(functools.partial(Atari, spec))
    try:
        # With its class resolved here, an environment that a script registered can be made in a worker.
        if isinstance(spec.entry_point, str):
            spec = dataclasses.replace(spec, entry_point=load_env_creator(spec.entry_point))
        spec = dataclasses.replace(spec, order_enforce=False)
        return _from_function(functools.partial(gymnasium.make, spec, disable_env_checker=True))
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((extra for extra in ("mujoco", "box2d") if extra in str(error).lower()), None)
        raise UsageError(f"{env_id} needs {extra}. {install_hint(extra)}" if extra else str(error)) from None


def _import_user_module(module: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports failed
        raise UsageError(f"There is no module {module} here or on Python's path.") from None
