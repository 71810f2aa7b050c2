"""Simulators that step their own copies on threads: Atari through ale-py, and EnvPool."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import loky
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from policygrad.envs.layout import Layout
from policygrad.errors import UsageError, require, suggest

ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
FRAME_SKIP = 4
NO_TIME_LIMIT = 2**31 - 1  # EnvPool's


class Native(VectorEnv, abc.ABC):
    """A vector environment that has as many copies as its last reset had seeds."""

    time_limit: int | None

    def __init__(self, first: Any) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = first.single_observation_space
        self.single_action_space = first.single_action_space
        self._copies, self.num_envs = first, first.num_envs

    @abc.abstractmethod
    def _start(self, seeds: Sequence[int]) -> tuple[Any, Any]: ...

    @abc.abstractmethod
    def filmed(self) -> gymnasium.Env:
        """One copy that can render, and that plays the same episode for a seed."""

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        if seed is None:
            return self._copies.reset()
        self.num_envs = len(seed)
        return self._start(seed)

    def step(self, actions: Any) -> Any:
        return self._copies.step(actions)

    def close_extras(self, **options: Any) -> None:
        self._copies = None  # both libraries stop their threads only when they are freed

    def _threads(self) -> int:
        """Their own default counts the machine's cores, not those that this process may use."""
        return min(self.num_envs, loky.cpu_count())


class Atari(Native):
    """Stacks of four grey 84x84 frames, each the brighter of two, with rewards in the game's own points."""

    def __init__(self, spec: EnvSpec, **options: Any) -> None:
        self._spec = spec
        self._options = spec.kwargs | {"frameskip": FRAME_SKIP, "reward_clipping": False} | options
        self.time_limit = self._options["max_num_frames_per_episode"] // FRAME_SKIP
        self.num_envs = 1
        super().__init__(self._make())

    @staticmethod
    def plays(spec: EnvSpec) -> bool:
        """Not the old ids that skip a random number of frames, which ale-py cannot do in a vector."""
        return spec.entry_point == ATARI_ENTRY_POINT and spec.kwargs.get("frameskip") in (1, FRAME_SKIP)

    def filmed(self) -> gymnasium.Env:
        """The vector environment cannot render, so a second one plays along in colour."""
        camera = Atari(self._spec, grayscale=False, stack_num=1, img_height=210, img_width=160)
        return OneCopy([Atari(self._spec), camera], lambda seen: seen[-1][0, 0], 60 / FRAME_SKIP)

    def _make(self) -> Any:
        make = require("ale_py", "atari").AtariVectorEnv
        return make(num_envs=self.num_envs, num_threads=self._threads(), **self._options)

    def _start(self, seeds: Sequence[int]) -> tuple[Any, Any]:
        if self._copies.num_envs != len(seeds):
            self._copies = self._make()
        return self._copies.reset(seed=np.array(seeds))


class EnvPool(Native):
    """EnvPool takes seeds only when it is made, so each seeded reset makes it anew."""

    def __init__(self, task: str, **options: Any) -> None:
        self._library, self._task, self._options = require("envpool", "envpool"), task, options
        if task not in (known := self._library.list_all_envs()):
            hint = suggest(task, known, "envpool.list_all_envs() lists them.")
            raise UsageError(f"EnvPool has no environment {task}. {hint}")
        first = self._library.make_gymnasium(task, num_envs=1, **options)
        require_lockstep(first)
        self.time_limit = own_time_limit(first)
        super().__init__(first)

    def filmed(self) -> gymnasium.Env:
        player = EnvPool(self._task, render_mode="rgb_array")

        def draw(_: Any) -> Any:
            try:
                return player._copies.render()[0]
            except RuntimeError as error:
                raise UsageError(f"EnvPool cannot draw {self._task}: {error}.") from None

        return OneCopy([player], draw, None)

    def _start(self, seeds: Sequence[int]) -> tuple[Any, Any]:
        self._copies = self._library.make_gymnasium(
            self._task, num_envs=len(seeds), num_threads=self._threads(), seed=list(seeds), **self._options
        )
        return self._copies.reset()


class OneCopy(gymnasium.Env):
    """The first of some single copies that take the same actions. `draw` is given what each has observed."""

    render_mode = "rgb_array"

    def __init__(self, players: list[Native], draw: Callable[[list[Any]], Any], rate: float | None) -> None:
        self._players, self._draw = players, draw
        self.metadata = {"render_modes": [self.render_mode], "render_fps": rate}
        self.observation_space = players[0].single_observation_space
        self.action_space = players[0].single_action_space
        self._observations, self._actions = Layout(self.observation_space), Layout(self.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seeds = [int(self.np_random.integers(2**31)) if seed is None else seed]
        return self._observe([player.reset(seed=seeds) for player in self._players]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = self._actions.join([np.array([part]) for part in self._actions.split(action)])
        results = [player.step(actions) for player in self._players]
        reward, terminated, truncated = (values.item() for values in results[0][1:4])
        return self._observe(results), reward, terminated, truncated, {}

    def _observe(self, results: list[Any]) -> Any:
        self._seen = [result[0] for result in results]
        return self._observations.unbatch(self._observations.split(self._seen[0]))[0]

    def render(self) -> Any:
        return self._draw(self._seen)

    def close(self) -> None:
        for player in self._players:
            player.close()


def is_envpool(env: VectorEnv) -> bool:
    return _comes_from("envpool", env)


def is_ale(env: VectorEnv) -> bool:
    return _comes_from("ale_py", env)


def _comes_from(package: str, env: VectorEnv) -> bool:
    """Without importing the package."""
    return any(kind.__module__.startswith(f"{package}.") for kind in type(env.unwrapped).__mro__)


def own_time_limit(env: VectorEnv) -> int | None:
    """The limit of a vector environment that has no Gymnasium spec to state it."""
    inner: Any = env.unwrapped
    if is_envpool(env):
        return limit if (limit := inner.config["max_episode_steps"]) < NO_TIME_LIMIT else None
    return inner.time_limit if isinstance(inner, Native) else None


def require_lockstep(env: VectorEnv) -> None:
    """Refuse a vector environment whose rows are not always the same copies."""
    inner: Any = env.unwrapped
    if is_envpool(env) and inner.config["max_num_players"] > 1:
        raise UsageError("This EnvPool environment has several players, and policygrad trains one.")
    size = inner.config["batch_size"] if is_envpool(env) else inner.batch_size if is_ale(env) else None
    if size not in (None, 0, env.num_envs):
        raise UsageError(
            f"This vector environment steps {size} of its {env.num_envs} copies at a time, and policygrad "
            "needs them all. Make it without batch_size."
        )
