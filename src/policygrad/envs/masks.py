"""Moves a mask that an environment gives beside its observation into it, so there is one kind of mask."""

import functools
from typing import TYPE_CHECKING, Any, TypeVar, cast

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from policygrad.envs.layout import MASK_KEY
from policygrad.envs.source import Copies, Source, Vector
from policygrad.envs.spaces import Spaces
from policygrad.envs.tape import require_dict
from policygrad.errors import UsageError

if TYPE_CHECKING:
    from policygrad.models.policy import AbstractPolicy

MaybePolicy = TypeVar("MaybePolicy", bound="AbstractPolicy | None")

METHOD = "action_masks"
NO_MASK = (
    f'The policy needs an action mask, but the environment gave no info["{MASK_KEY}"] '
    f"and has no {METHOD}() method."
)


def agree_on_mask(source: Source, policy: MaybePolicy, may_reset: bool = True) -> MaybePolicy:
    """Add the mask to the source if it offers one or `policy` needs one, and return `policy` to match."""
    if (policy is not None and policy.spaces.adds_mask) or offers_mask(source, may_reset):
        add_mask(source)
        if policy is not None:
            return cast(MaybePolicy, policy.with_mask())
    return policy


def offers_mask(source: Source, may_reset: bool = True) -> bool:
    """Whether there is a mask beside the observation. One in the info is found only by a reset."""
    spaces, env = source.spaces, source.env
    if not spaces.choices or spaces.has_mask or not isinstance(source, Copies | Vector):
        return False
    if _has_method(env):
        return True
    match may_reset and env.reset():
        case (_, dict(info)) | (_, [dict(info), *_]):
            return MASK_KEY in info
    return False


def add_mask(source: Source) -> None:
    """Make the source's observations hold the mask."""
    if source.spaces.has_mask:
        return
    if not isinstance(source, Copies | Vector):
        raise UsageError(NO_MASK)
    source.spaces = spaces = source.spaces.with_mask()
    source.env = (Masked if isinstance(source, Copies) else MaskedVector)(source.env, spaces)
    if isinstance(source, Copies) and source.make:
        source.make = functools.partial(_make_masked, source.make, spaces)


def flags(mask: Any, spaces: Spaces) -> np.ndarray:
    """A mask as one vector. It may come as one array for each discrete element, as Gymnasium's do."""
    in_pieces = isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0])
    vector = np.concatenate(mask, axis=None) if in_pieces else np.ravel(mask)
    if len(vector) != sum(spaces.choices) or vector.dtype.kind not in "biuf":
        raise UsageError(
            f"An action mask needs one flag for each of the {sum(spaces.choices)} choices, but is {mask!r}. "
            "A wrapper that changes the actions must change the mask too, or remove it."
        )
    if vector.dtype.kind in "if" and not vector.min() >= 0:
        raise UsageError(f"An action mask is 1 where a choice is legal and 0 where not, but is {mask!r}.")
    return vector != 0


def _has_method(env: Any) -> bool:
    if isinstance(env, gymnasium.Env):
        return env.has_wrapper_attr(METHOD) and callable(env.get_wrapper_attr(METHOD))
    inner = env.unwrapped
    return hasattr(inner, METHOD) or (hasattr(inner, "call") and all(inner.call("has_wrapper_attr", METHOD)))


def _make_masked(make: Any, spaces: Spaces) -> gymnasium.Env:
    return Masked(make(), spaces)


class Masked(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, spaces: Spaces) -> None:
        super().__init__(env)
        self.observation_space, self._spaces = spaces.observation.space, spaces
        self._method = env.get_wrapper_attr(METHOD) if _has_method(env) else None

    def reset(self, **options: Any) -> tuple[Any, Any]:
        observation, info = self.env.reset(**options)
        return self._with_mask(observation, info or {}, False), info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = self._with_mask(observation, info, terminated or truncated)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any], done: bool) -> Any:
        mask = self._method() if self._method else info.get(MASK_KEY)
        if mask is None and not done:
            raise UsageError(NO_MASK)
        legal = np.ones(sum(self._spaces.choices), bool) if mask is None else flags(mask, self._spaces)
        return self._spaces.attach_mask(observation, legal)


class MaskedVector(VectorWrapper):
    def __init__(self, env: VectorEnv, spaces: Spaces) -> None:
        super().__init__(env)
        self._spaces = spaces
        inner: Any = env.unwrapped
        self._legal = np.ones((env.num_envs, sum(spaces.choices)), bool)
        self._method = None
        if _has_method(env):
            self._method = getattr(inner, METHOD, None) or functools.partial(inner.call, METHOD)

    def reset(self, **options: Any) -> tuple[Any, Any]:
        observation, info = self.env.reset(**options)
        # A `Native` has as many copies as it was given seeds.
        self._legal = np.resize(self._legal, (self.env.num_envs, self._legal.shape[1]))
        if not (self._method or MASK_KEY in require_dict(info)):
            raise UsageError(NO_MASK)
        return self._with_masks(observation, info), info

    def step(self, actions: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        if "final_obs" in require_dict(info):
            legal = self._read(info.get("final_info", {}), np.ones_like(self._legal))
            pairs = zip(info["final_obs"], legal, strict=True)
            info = info | {
                "final_obs": [last is None or self._spaces.attach_mask(last, it) for last, it in pairs]
            }
        return self._with_masks(observation, info), reward, terminated, truncated, info

    def _with_masks(self, observation: Any, info: dict[str, Any]) -> Any:
        reported = {MASK_KEY: self._method()} if self._method else info
        return self._spaces.attach_mask(observation, self._read(reported, self._legal))

    def _read(self, info: dict[str, Any], legal: np.ndarray) -> np.ndarray:
        """`legal`, with the rows that `info` reports. A partial reset reports only some."""
        if MASK_KEY in info:
            for row in np.flatnonzero(info.get(f"_{MASK_KEY}", np.ones(len(legal)))):
                legal[row] = flags(info[MASK_KEY][row], self._spaces)
        return legal
