"""Writes a `VectorEnv` to a tape, in any autoreset mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from policygrad.envs.layout import MASK_KEY
from policygrad.envs.native import Native, is_ale, is_envpool, require_lockstep
from policygrad.envs.pool import AbstractPool
from policygrad.envs.source import Vector
from policygrad.envs.tape import Shape, Tape, cost_of, refuse_unexpected_mask, require_dict
from policygrad.errors import UsageError


class VectorPool(AbstractPool):
    def __init__(self, source: Vector, shape: Shape) -> None:
        require_lockstep(env := source.env)
        self._env, self.tape = env, Tape(source.spaces, shape)
        # Gymnasium's own vector environments share one metadata dict, so their attribute is the truth.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))
        self._valid = np.zeros(shape.n_envs, bool)  # whose next step is a transition to keep
        self.close = source.resources.pop_all().close  # which leaves a user's own object open

    def reset(self, seeds: Sequence[int]) -> None:
        n_envs = self.tape.n_envs
        observation, _ = self._env.reset(seed=self._seed_argument(np.resize(seeds, n_envs)))
        self.tape.require_shapes(observation, (n_envs,))
        self._write(self.tape.observation, 0, observation)
        self._valid = np.arange(n_envs) < len(seeds)

    def _seed_argument(self, seeds: np.ndarray) -> Any:
        """A seed for each copy where the environment takes them, since Gymnasium promises only one in all."""
        if isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv | Native):
            return seeds.tolist()
        if is_envpool(self._env):  # seeded once and for all by whoever made it
            return None
        return seeds if is_ale(self._env) else int(seeds[0])

    def step(self, t: int) -> None:
        tape, valid = self.tape, self._valid
        action = tape.spaces.action.join([array.copy() for array in tape.action])
        observation, reward, terminated, truncated, info = self._env.step(action)
        if tape.cost is not None or self._mode is AutoresetMode.SAME_STEP:
            require_dict(info)
        if MASK_KEY in info:
            refuse_unexpected_mask(tape.spaces)
        if np.size(reward) != tape.n_envs:
            raise UsageError(
                f"The reward must be one number per environment, but has shape {np.shape(reward)}."
            )
        done = np.logical_or(terminated, truncated)
        tape.valid[t] = valid
        tape.reward[t] = np.ravel(reward)
        tape.terminated[t] = valid & np.asarray(terminated, bool)
        tape.truncated[t] = valid & done & ~tape.terminated[t]
        if tape.cost is not None and valid.any():
            reports = [report for report in (info, info.get("final_info", {})) if "cost" in report]
            tape.cost[t] = sum(np.ravel(cost_of(report)) for report in reports or [info])
        if done.any():
            observation = self._end_episodes(t, observation, done, info)
        self._write(tape.observation, t + 1, observation)
        if not tape.autoreset:
            self._valid = valid & ~done
        elif self._mode is AutoresetMode.NEXT_STEP:
            self._valid = ~done

    def _end_episodes(self, t: int, observation: Any, done: np.ndarray, info: dict[str, Any]) -> Any:
        """Keep the final observations, and return those from which to go on."""
        if self._mode is AutoresetMode.SAME_STEP:
            for column in np.flatnonzero(done):
                self._write(self.tape.final, (t, column), info["final_obs"][column])
        else:
            self._write(self.tape.final, t, observation)
        if self._mode is AutoresetMode.DISABLED:
            observation, _ = self._env.reset(options={"reset_mask": done})
        return observation

    def _write(self, arrays: Sequence[np.ndarray], index: Any, observation: Any) -> None:
        for array, value in zip(arrays, self.tape.spaces.observation.split(observation), strict=True):
            array[index] = value
