"""Steps some Gymnasium environments one after another, in whichever process owns them."""

from collections.abc import Sequence
from typing import Any

import gymnasium

from policygrad.envs.layout import MASK_KEY
from policygrad.envs.tape import Tape, cost_of, one_number, refuse_unexpected_mask
from policygrad.errors import UsageError

Order = int | tuple[Sequence[int], int]  # a row to step, or the seeds and the row of a reset


class Group:
    """Fills the columns of a tape from `first` on, one for each environment.

    Where the tape has lags, a column whose first two episodes are equally long, and longer than a rollout,
    rests after them. Each column decides alone, so it does not matter which process owns it.
    """

    def __init__(self, envs: Sequence[gymnasium.Env], first: int, tape: Tape) -> None:
        self._envs = dict(enumerate(envs, first))
        self._tape = tape
        self._autoreset = tape.autoreset
        self.reset(())

    def reset(self, seeds: Sequence[int], row: int = 0) -> None:
        """Start an episode in each column that has a seed. The others stay idle."""
        self._running = {column: env for column, env in self._envs.items() if column < len(seeds)}
        self._rows = 0
        self._first_lengths = dict.fromkeys(self._running if self._tape.lags else (), 0)
        self._resting: dict[int, int] = {}  # until which row
        for column, env in self._running.items():
            result = env.reset(seed=seeds[column])
            if not (
                isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)
            ):
                raise UsageError("The environment's reset must return observation and info, as in Gymnasium.")
            observation = result[0]
            self._tape.require_shapes(observation)
            self._write(self._tape.observation, row, column, observation)

    def step(self, t: int) -> None:
        """A row is marked valid only once it is whole, so that a crash leaves no half of a transition."""
        tape = self._tape
        if self._resting:
            self._rest(t)
        self._rows += 1
        # Copied, because an environment may keep the action that it is given.
        actions = tape.spaces.action.unbatch([array.copy() for array in tape.action])
        for column, env in list(self._running.items()):
            if len(result := env.step(actions[column])) != 5:
                raise UsageError(
                    "The environment's step must return observation, reward, terminated, truncated and info, "
                    f"as in Gymnasium, but it returned {len(result)} values."
                )
            observation, reward, terminated, truncated, info = result
            tape.reward[t, column] = reward if isinstance(reward, float) else one_number(reward, "reward")
            if info and MASK_KEY in info:
                refuse_unexpected_mask(tape.spaces)
            if tape.cost is not None:
                tape.cost[t, column] = one_number(cost_of(info), "cost")
            if terminated or truncated:
                (tape.terminated if terminated else tape.truncated)[t, column] = True
                self._write(tape.final, t, column, observation)
                tape.valid[t, column] = True
                if self._autoreset:
                    observation, _ = env.reset()
                else:
                    del self._running[column]
                if column in self._first_lengths:
                    self._note_end(column)
            self._write(tape.observation, t + 1, column, observation)
            tape.valid[t, column] = True

    def obey(self, order: Order) -> None:
        self.step(order) if isinstance(order, int) else self.reset(*order)

    def _note_end(self, column: int) -> None:
        if not (length := self._first_lengths.pop(column)):
            self._first_lengths[column] = self._rows
        elif self._rows == 2 * length and length > self._tape.n_steps:
            self._resting[column] = self._rows + int(self._tape.lags[column] * length)
            del self._running[column]

    def _rest(self, t: int) -> None:
        for column, until in list(self._resting.items()):
            if self._rows < until:
                for array in self._tape.observation:
                    array[t + 1, column] = array[t, column]
            else:
                del self._resting[column]
                self._running[column] = self._envs[column]

    def _write(self, arrays: Sequence[Any], row: int, column: int, observation: Any) -> None:
        for index, value in enumerate(self._tape.spaces.observation.split(observation)):
            arrays[index][row, column] = value
