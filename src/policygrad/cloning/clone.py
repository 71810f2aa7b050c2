"""From demonstrations to an agent, and to a run folder."""

import dataclasses
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from policygrad import runtime
from policygrad.agent import Agent, from_policy
from policygrad.algorithms.ppo import PPO
from policygrad.cloning.examples import encode, has_episodes, held_out_rows, observation_moments
from policygrad.cloning.fitting import Fit
from policygrad.cloning.settings import CloneSettings
from policygrad.envs.masks import offers_mask
from policygrad.envs.seeds import Stream
from policygrad.envs.source import EnvLike, open_source
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.io import checkpoint, metrics
from policygrad.io.config import divide, write_toml
from policygrad.io.demonstrations.data_set import Demonstrations
from policygrad.io.demonstrations.names import column_names
from policygrad.io.demonstrations.reading import read_demonstrations
from policygrad.io.demonstrations.settings import ReadSettings
from policygrad.models.architecture import Architecture
from policygrad.models.frames import frames_of
from policygrad.models.policy import Policy
from policygrad.runs import CONFIG_NAME, require_no_run
from policygrad.training.progress import SECONDS_BETWEEN_LINES


def clone(
    demonstrations: Any,
    env: EnvLike | None = None,
    *,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Agent:
    """The policy that makes the demonstrated actions likeliest. Its `held_out_error` says how close it came.

    Args:
        demonstrations: A CSV or NPZ file, a Minari folder or installed id, `(observations, actions)`,
            a dict of arrays or a data frame.
        env: Gives the spaces, and is never stepped. Without it, pass the two spaces.
        out: A run folder to write.
        settings: Those of `CloneSettings`, such as `hidden`, and of `ReadSettings`, such as `obs`.
    """
    cloning, reading = divide(settings, CloneSettings, ReadSettings)
    if out is not None:
        require_no_run(Path(out).expanduser())
    spaces, env_id, is_masked = _spaces(env, observation_space, action_space)
    data = read_demonstrations(demonstrations, spaces, reading)
    algorithm = PPO(**cloning.values_of(Architecture))
    policy, errors, history = _learn(data, spaces, cloning, progress)
    agent = from_policy(algorithm, policy.with_mask() if is_masked else policy, env_id, cloning.seed)
    agent.held_out_error = errors
    if out is not None:
        source = os.fspath(demonstrations) if isinstance(demonstrations, str | os.PathLike) else "none"
        names = {"algorithm": "clone", "env": env_id or "none", "demonstrations": source}
        _write_run(Path(out).expanduser(), agent, names | reading.to_dict() | cloning.to_dict(), history)
    return agent


def _spaces(
    env: EnvLike | None, observation: Space | None, action: Space | None
) -> tuple[Spaces, str | None, bool]:
    """The spaces, the environment's id, and whether it gives a mask beside its observation."""
    if env is None and observation is not None and action is not None:
        return Spaces(observation, action), None, False
    if env is None or observation is not None or action is not None:
        raise UsageError("Give either an environment, or both observation_space and action_space.")
    source = open_source(env)
    with source.resources:
        return source.spaces, source.name, offers_mask(source)


def _learn(
    data: Demonstrations, spaces: Spaces, settings: CloneSettings, progress: bool
) -> tuple[Policy, dict[str, float], list[dict[str, float]]]:
    """The best policy, its held-out errors, and the metrics of every check."""
    if (settings.recurrent or settings.frame_stack > 1) and not has_episodes(data):
        raise UsageError(
            "A clone with a memory needs two or more episodes. Mark them in a column named episode."
        )
    rng = np.random.default_rng(settings.seed)
    is_held_out = held_out_rows(data, settings.held_out, rng)
    spaces = spaces.anchored([array[0] for array in data.observation])
    examples, scale = encode(data, spaces)
    frames = frames_of(spaces, settings.frame_stack)
    if frames.size:
        examples = examples._replace(observation=frames.stack_log(examples.observation, examples.start))
    training, held_out = examples.rows(~is_held_out), examples.rows(is_held_out)
    expected = [array[is_held_out] for array in data.action]

    create = runtime.jit(lambda bits: Policy.create(spaces, settings, runtime.as_key(bits)))
    policy = create(runtime.key_data(Stream.WEIGHTS, settings.seed))
    if policy.moments is not None:
        policy = dataclasses.replace(policy, moments=observation_moments(frames.spaces, training.observation))

    best, history, started, next_line = None, [], time.monotonic(), 0.0
    for check in Fit(policy, settings, rng).checks(training, held_out):
        errors = action_errors(spaces, spaces.decode(scale.restore(check.action), squash=False), expected)
        if check.is_best:
            best = check.policy.with_actor(scale.fold_into(check.policy.actor, check.log_widening)), errors
        history.append(
            {
                "steps": check.updates * settings.batch_size,
                "seconds": time.monotonic() - started,
                "learning_rate": check.learning_rate,
                "held_out_loss": check.loss,
                **{f"held_out_error_{name}": error for name, error in errors.items()},
            }
        )
        if progress and time.monotonic() >= next_line:
            next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            sizes = f"{len(training.start):,} steps to learn from, {len(held_out.start):,} held out"
            print(f"{sizes}  {check.updates:,} updates  held-out loss {check.loss:.4g}", file=sys.stderr)
    if best is None:
        raise UsageError("The held-out loss was never finite. Try a lower learning_rate.")
    return *best, history


def action_errors(
    spaces: Spaces, predicted: list[np.ndarray], expected: list[np.ndarray]
) -> dict[str, float]:
    """For each element, the root-mean-square error if it is continuous, and else the share that is wrong."""
    errors: dict[str, float] = {}
    for part, ours, theirs in zip(spaces.action.parts, predicted, expected, strict=True):
        gap = (ours.astype(np.float64) - theirs).reshape(len(ours), -1)
        error = np.sqrt((gap**2).mean(0)) if part.is_continuous else (gap != 0).mean(0)
        errors.update(zip(column_names("action", part), error.tolist(), strict=True))
    return errors


def _write_run(folder: Path, agent: Agent, config: dict[str, Any], history: list[dict[str, float]]) -> None:
    require_no_run(folder)
    agent.save(folder / checkpoint.FILE_NAME)
    write_toml(folder / CONFIG_NAME, config)
    table = metrics.MetricsFile(folder / metrics.FILE_NAME, 0)
    for row in history:
        table.append(row)
