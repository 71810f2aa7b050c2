"""Films the episodes of an evaluation."""

import collections
import ctypes.util
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from policygrad.agent import Agent, evaluate
from policygrad.batch import Batch
from policygrad.envs.classic import BUILT_IN
from policygrad.envs.native import Native
from policygrad.envs.source import Copies, EnvLike, Source, open_source
from policygrad.errors import UsageError, install_hint
from policygrad.io.outputs import output_path
from policygrad.io.video_file import SUFFIXES, encoding
from policygrad.settings import Count, checked
from policygrad.training.evaluation import MAX_EPISODE_STEPS, Evaluation

MODE = "rgb_array"
USUAL_RATE = 30
MAX_RATE = 50  # frames a second. Viewers slow a faster GIF down, and drawing is most of the work.
# Gymnasium draws the built-in compiled tasks, given the state that an observation stands for.
STATES: dict[str, Callable[..., Any]] = {
    "CartPole-v1": lambda place, speed, angle, spin: (place, speed, angle, spin),
    "Pendulum-v1": lambda cos, sin, spin: (math.atan2(sin, cos), spin),
    "Acrobot-v1": lambda c1, s1, c2, s2, *spins: (math.atan2(s1, c1), math.atan2(s2, c2), *spins),
}


def record_video(
    agent: Agent,
    env: EnvLike,
    path: str | os.PathLike[str],
    episodes: int = 20,
    seed: int = 0,
    *,
    overwrite: bool = False,
    max_steps: int = MAX_EPISODE_STEPS,
    **options: Any,
) -> Evaluation:
    """`pg.evaluate`, which also films its episodes, one after another, into an MP4 or GIF file."""
    path, max_steps = output_path(path, SUFFIXES, overwrite), checked("max_steps", max_steps, Count)
    options |= {"episodes": episodes, "seed": seed, "max_steps": max_steps}
    _do_without_a_screen()
    source = open_source(env)
    with source.resources:
        twin = next((name for name in STATES if isinstance(source.env, type(BUILT_IN[name]))), None)
        drawn = _drawing_copy(source, twin)
        rate = drawn.metadata.get("render_fps") or USUAL_RATE
        stride = math.ceil(rate / MAX_RATE)
        with encoding(path, rate / stride) as write:
            camera = Camera(drawn, write, stride, max_steps, agent.progress)
            if twin is None:
                return evaluate(agent, camera, **options)
            seen: dict[int, list[Any]] = collections.defaultdict(list)
            result = evaluate(agent, source.env, watch=lambda *piece: _keep(seen, *piece), **options)
            for number in sorted(seen):
                camera.replay([STATES[twin](*observation) for observation in seen[number]])
            return result


def _drawing_copy(source: Source, twin: str | None) -> gymnasium.Env:
    """One environment whose `render` gives pictures, which `source.resources` closes if it is ours."""
    env = source.env
    if twin is not None:
        return source.resources.enter_context(gymnasium.make(twin, render_mode=MODE).unwrapped)
    if isinstance(env, Native):
        return source.resources.enter_context(env.filmed())
    if not isinstance(source, Copies):
        raise UsageError(
            f"{source.name or type(env).__name__} cannot be filmed: it is a vector or a JAX environment. "
            "Give one gymnasium.Env with the same spaces instead."
        )
    if env.render_mode == MODE:
        return env
    if MODE not in env.metadata.get("render_modes", ()):
        raise UsageError(
            f'{source.name or type(env.unwrapped).__name__} cannot be filmed: "{MODE}" is not in its '
            'metadata["render_modes"]. Add it, with a render method that returns a picture.'
        )
    if source.name is None:
        raise UsageError(f'To be filmed, the environment must be made with render_mode="{MODE}".')
    source.resources.close()  # first, in case it holds a port or a device
    try:
        return source.resources.enter_context(source.make(render_mode=MODE))
    except TypeError as error:
        if "unexpected keyword argument 'render_mode'" not in str(error):
            raise
        raise UsageError(f"To be filmed, {source.name} must take the argument render_mode.") from None


class Camera(gymnasium.Wrapper):
    """Writes a picture of each episode's first and last state, and of every `stride`-th between."""

    def __init__(
        self, env: gymnasium.Env, write: Callable[[Any], None], stride: int, max_steps: int, progress: bool
    ) -> None:
        super().__init__(env)
        self._write, self._stride, self._max_steps, self._progress = write, stride, max_steps, progress
        self._episodes = self._steps = 0

    def reset(self, **options: Any) -> tuple[Any, Any]:
        result = self.env.reset(**options)
        self._show(0, False)
        return result

    def step(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        if self._steps < self._max_steps:  # evaluation may step on past its cap, and counts none of that
            self._show(self._steps + 1, any(result[2:4]) or self._steps + 1 == self._max_steps)
        return result

    def replay(self, states: list[Any]) -> None:
        self.env.reset()
        for steps, state in enumerate(states):
            self.env.state = np.array(state)  # type: ignore[attr-defined]
            self._show(steps, steps == len(states) - 1)

    def _show(self, steps: int, is_last: bool) -> None:
        self._steps, self._episodes = steps, self._episodes + is_last
        if is_last or steps % self._stride == 0:
            self._write(_picture(self.env))
        if is_last and self._progress:
            print(f"Filmed episode {self._episodes}, of {steps:,} steps", file=sys.stderr)


def _picture(env: gymnasium.Env) -> Any:
    try:
        return env.render()
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"The environment cannot draw: {error}. {install_hint('video')}") from None
    except Exception as error:
        if not hasattr(env.unwrapped, "mujoco_renderer"):
            raise
        raise UsageError(
            f"MuJoCo cannot draw: {error}. With no screen it needs EGL or OSMesa; on Debian or Ubuntu, "
            "run: apt install libegl1 libgl1-mesa-dri"
        ) from error


def _keep(seen: dict[int, list[Any]], first: int, batch: Batch) -> None:
    """Compiled episodes run side by side, so their observations wait to be drawn in order."""
    mask = np.asarray(batch.mask)
    for column in np.flatnonzero(mask[0]).tolist():
        if not (episode := seen[first + column]):
            episode.append(batch.observation[0][0, column])
        episode.extend(batch.next_observation[0][mask[:, column], column])


def _do_without_a_screen() -> None:
    """Where there is none, pygame and MuJoCo must be told so, at best before they are imported."""
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        for library in filter(ctypes.util.find_library, ("EGL", "OSMesa")):
            os.environ.setdefault("MUJOCO_GL", os.getenv("PYOPENGL_PLATFORM") or library.lower())
