"""From a policy to demonstrations."""

import collections
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from policygrad.agent import Agent, evaluate
from policygrad.batch import Batch
from policygrad.envs.source import EnvLike
from policygrad.envs.spaces import Spaces
from policygrad.io.demonstrations.data_set import Episode
from policygrad.io.demonstrations.writing import require_writable, write_episodes
from policygrad.training.evaluation import Evaluation


def record(
    agent: Agent,
    env: EnvLike,
    path: str | os.PathLike[str],
    episodes: int = 20,
    seed: int = 0,
    **options: Any,
) -> Evaluation:
    """`pg.evaluate`, which also writes its episodes to a new `.csv`, `.npz` or Minari folder."""
    policy, path = agent.policy, Path(path).expanduser()
    spaces = policy.spaces.without_added_mask()  # a log holds the environment's own observations
    require_writable(path, spaces)
    pieces: dict[int, list[Batch]] = collections.defaultdict(list)

    def keep(first: int, batch: Batch) -> None:
        batch = jax.device_get(batch._replace(memory=None))
        for column in np.flatnonzero(batch.mask.any(0)).tolist():
            steps = batch.mask[:, column], column
            pieces[first + column].append(jax.tree.map(lambda array, steps=steps: array[steps], batch))

    result = evaluate(agent, env, episodes, seed, watch=keep, **options)
    played = [_episode(spaces, policy.squash, pieces.pop(number)) for number in range(len(result.returns))]
    write_episodes(path, spaces, played)
    return result


def _episode(spaces: Spaces, squash: bool, pieces: list[Batch]) -> Episode:
    steps: Any = jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)
    # A mask that was added to the observation is its last part, and is left out.
    parts = zip(spaces.observation.parts, steps.observation, steps.next_observation, strict=False)
    observation = [np.concatenate([now, then[-1:]]).astype(part.space.dtype) for part, now, then in parts]
    steps.truncated[-1] |= ~steps.terminated[-1]  # where evaluation stopped it
    action = spaces.decode(steps.action, squash)
    return Episode(observation, action, steps.reward, steps.terminated, steps.truncated)
