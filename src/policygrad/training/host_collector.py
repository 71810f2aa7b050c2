"""Collects from environments that Python steps."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from policygrad import runtime
from policygrad.batch import Batch
from policygrad.envs.pool import AbstractPool
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.training.acting import FlatPolicy, Window, act_program
from policygrad.training.collector import Collector
from policygrad.training.episodes import Tally
from policygrad.training.faults import NO_FAULT, fault_error, first_fault


class HostCollector(Collector):
    """Where the pool holds only a share of the environments, `first_env` is the number of its first."""

    def __init__(self, pool: AbstractPool, deterministic: bool, device: Any, first_env: int = 0) -> None:
        self._pool, self._tape, self._first_env = pool, pool.tape, first_env
        self.n_steps, self.n_envs = pool.tape.n_steps, pool.tape.n_envs
        self._autoreset, self._deterministic, self._device = pool.tape.autoreset, deterministic, device
        self._memory: Any = None
        self._key = Window((2,), np.uint32, device)
        parts = zip(pool.tape.observation, pool.tape.spaces.observation_dtypes, strict=True)
        self._windows = [Window(rows.shape[1:], dtype, device) for rows, dtype in parts]

    def reset(self, seeds: Sequence[int], first_column: int = 0) -> None:
        self._tape.clear()
        self._pool.reset(seeds[self._first_env : self._first_env + self.n_envs])
        self._key.array[:] = runtime.key_data(*seeds)
        self._first_column, self._steps = first_column + self._first_env, 0
        self._start = np.ones(self.n_envs, bool)

    def anchored(self, spaces: Spaces) -> Spaces:
        return spaces.anchored([array[0, 0] for array in self._tape.observation])

    def collect(self, policy: FlatPolicy) -> tuple[Batch, Tally]:
        if self._steps == 0:
            self._meet(policy)
        tape, spaces, leaves = self._tape, self._spaces, policy.leaves
        if leaves and leaves[0].device != self._device:
            leaves = jax.device_put(leaves, self._device)
        tape.flags[:] = False
        actions = np.zeros((self.n_steps, self.n_envs, spaces.action_size), np.float32)
        memories = (
            None
            if self._memory is None
            else np.zeros((self.n_steps, *self._memory.shape), self._memory.dtype)
        )
        observation = [window.array for window in self._windows]
        measured = [array.ravel() for array in observation if array.dtype.kind == "f"]
        key, argument = self._key.argument, tuple(window.argument for window in self._windows)
        counter, start = self._key.array.data.cast("B").cast("Q"), None  # Philox keys may simply be counted
        for t in range(self.n_steps):
            spaces.encode_into(observation, tape.observation, t)
            counter[0] += 1
            if memories is not None:
                memories[t], start = self._memory, self._starts_after(t - 1) if t else self._start
            action, self._memory = self._act(leaves, key, self._memory, argument, start)
            actions[t] = action = np.asarray(action)
            # An environment is never handed an action that comes of NaN.
            if not math.isfinite(np.vdot(action, action) + sum(map(np.ndarray.dot, measured, measured))):
                self._require_finite(self._batch(actions, memories))
            spaces.decode_into(tape.flat_action, action, self._squash)
            self._pool.step(t)
            if not self._autoreset and self._starts_after(t).all():
                break
        batch = self._batch(actions, memories)
        if not _is_finite(batch.reward, batch.cost, *batch.next_observation):
            self._require_finite(batch)
        for part, rows in zip(spaces.observation.parts, tape.observation, strict=True):
            if not (part.is_continuous or part.holds(rows[:-1][batch.mask])):
                raise UsageError(f"The environment gave an {part.name('observation')} outside {part.space}.")
        self._steps += self.n_steps
        self._start = self._starts_after(-1)
        for array in tape.observation:
            array[0] = array[-1]
        return batch, Tally(tape.reward.copy(), batch.cost, batch.done, batch.mask)

    def metrics(self) -> dict[str, float]:
        return self._pool.metrics()

    def program(self, policy: FlatPolicy) -> Any:
        """What each step calls for the actions of the pool's environments."""
        return act_program(policy.structure, self._deterministic)

    def _meet(self, policy: FlatPolicy) -> None:
        whole = policy.whole()
        self._spaces, self._squash = whole.spaces, whole.squash
        self._act = self.program(policy)
        self._memory = jax.device_put(
            whole.initial_memory(self._first_column + np.arange(self.n_envs)), self._device
        )

    def _starts_after(self, rows: Any) -> np.ndarray:
        terminated, truncated, valid = self._tape.flags[:, rows]
        return terminated | truncated | ~valid

    def _batch(self, actions: np.ndarray, memories: Any) -> Batch:
        tape = self._tape
        terminated, truncated, mask = tape.flags.copy()
        encode: Any = (lambda arrays: [array.copy() for array in arrays]) if self.raw else self._spaces.encode
        observed = encode(tape.observation)
        following = [array[1:] for array in observed]
        done = terminated | truncated
        if done.any():
            following = [array.copy() for array in following]
            for array, final in zip(following, encode([a[done] for a in tape.final]), strict=True):
                array[done] = final
        start = np.concatenate([self._start[None], (done | ~mask)[:-1]])
        cost = None if tape.cost is None else tape.cost.astype(np.float32)
        fields: Any = (
            tuple(array[:-1] for array in observed),
            actions,
            tape.reward.astype(np.float32),
            tuple(following),
        )
        return Batch._make((*fields, terminated, truncated, start, mask, cost, memories))

    def _require_finite(self, batch: Batch) -> None:
        if (fault := int(first_fault(batch, np))) != NO_FAULT:
            raise fault_error(fault, self.n_envs, self._steps, self._first_env)

    def close(self) -> None:
        self._pool.close()


def _is_finite(*arrays: Any) -> bool:
    """A quick test, which very large numbers also fail."""
    for array in arrays:
        if array is not None and array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)):
            return False
    return True
