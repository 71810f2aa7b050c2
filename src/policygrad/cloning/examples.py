"""Demonstrations in the form that is learned from: split, encoded and standardised."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.io.demonstrations.data_set import Demonstrations
from policygrad.maths.statistics import Moments
from policygrad.models.policy import Actor

# Where episodes are not marked, neighbouring rows are held out together, since they resemble each other.
N_BLOCKS = 100
CONSTANT_ACTION_SPREAD = 0.01


class Examples(NamedTuple):
    observation: tuple[Any, ...]
    action: Any  # the continuous elements standardised
    side: Any  # -1 where one is on its lower bound, 1 on its upper, and else 0
    start: Any

    def rows(self, indices: np.ndarray) -> "Examples":
        return jax.tree.map(lambda array: array[indices], self)


def held_out_rows(data: Demonstrations, share: float, rng: np.random.Generator) -> np.ndarray:
    """Whole episodes, or else blocks, chosen at random up to `share` of the rows and never over half."""
    n_rows = len(data.action[0])
    if n_rows < 2:
        raise UsageError("Cloning needs at least two steps: one to learn from, and one to hold out.")
    blocks = np.arange(n_rows) * min(N_BLOCKS, n_rows) // n_rows
    group: Any = data.episode if has_episodes(data) else blocks
    lengths = np.bincount(group)
    order = rng.permutation(np.flatnonzero(lengths <= n_rows / 2))
    taken = np.cumsum(lengths[order])
    return np.isin(group, order[(taken - lengths[order] < share * n_rows) & (taken <= n_rows / 2)])


def has_episodes(data: Demonstrations) -> bool:
    return data.episode is not None and data.episode[-1] > 0


def observation_moments(spaces: Spaces, observation: tuple[np.ndarray, ...]) -> Moments:
    pairs = zip(spaces.observation.parts, observation, strict=True)
    values = np.hstack([array.reshape(len(array), -1) for part, array in pairs if part in spaces.measured])
    # With no variance, the least change in what the logs kept constant would swamp the network.
    variance = np.where(np.ptp(values, axis=0) > 0, values.var(0, np.float64), 1)
    moments = values.mean(0, np.float64), variance, len(values)
    return Moments(*(jax.device_put(np.float32(moment)) for moment in moments))


@dataclasses.dataclass(frozen=True)
class ActionScale:
    """The mean and spread of the continuous actions, which may be unbounded or use little of their range."""

    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, actions: np.ndarray) -> "ActionScale":
        spread = np.where(np.ptp(actions, axis=0) > 0, actions.std(0, np.float64), CONSTANT_ACTION_SPREAD)
        return cls(actions.mean(0, np.float64), spread)

    def standardise(self, action: np.ndarray) -> np.ndarray:
        n = len(self.mean)
        return np.hstack([(action[:, :n] - self.mean) / self.spread, action[:, n:]], dtype=np.float32)

    def restore(self, action: np.ndarray) -> np.ndarray:
        n = len(self.mean)
        return np.hstack([action[:, :n] * self.spread + self.mean, action[:, n:]], dtype=np.float32)

    def fold_into(self, actor: Actor, log_widening: np.ndarray) -> Actor:
        """The actor that gives restored actions, from one that gives standardised ones too narrowly."""
        n, head = len(self.mean), actor.network.head
        weight, bias, log_spread = (
            np.array(head.weight),
            np.array(head.bias),
            np.log(self.spread) + log_widening,
        )
        weight[:, :n] *= self.spread
        bias[:n] = bias[:n] * self.spread + self.mean
        if actor.log_std is None:
            bias[n : 2 * n] += log_spread
        else:
            actor = eqx.tree_at(
                lambda it: it.log_std, actor, (np.array(actor.log_std) + log_spread).astype("f4")
            )
        return eqx.tree_at(lambda it: (it.network.head.weight, it.network.head.bias), actor, (weight, bias))


def encode(data: Demonstrations, spaces: Spaces) -> tuple[Examples, ActionScale]:
    action = spaces.encode_action(data.action)
    n_rows, scale = len(action), ActionScale.of(action[:, : spaces.n_continuous])
    sides = [
        ((array >= part.space.high).astype(np.int8) - (array <= part.space.low)).reshape(n_rows, -1)
        for part, array in zip(spaces.action.parts, data.action, strict=True)
        if part.is_continuous
    ]
    side = np.hstack([np.zeros((n_rows, 0), np.int8), *sides])
    start = np.diff(np.zeros(n_rows) if data.episode is None else data.episode, prepend=-1) != 0
    return Examples(spaces.encode(data.observation), scale.standardise(action), side, start), scale
