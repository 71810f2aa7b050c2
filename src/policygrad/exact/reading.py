"""The tables of an MDP, from a JSON file or from one of Gymnasium's toy-text tasks."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from scipy import sparse

from policygrad.envs.source import EnvLike, open_source
from policygrad.errors import UsageError
from policygrad.exact import tables
from policygrad.exact.tables import Table

MAX_BYTES = 2**29
FIELDS = ("transitions", "rewards", "start", "gamma")
SYMBOLS = {"p": "transitions", "r": "rewards", "mu": "start"}


@contextlib.contextmanager
def json_fields(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """The arguments of `MDP` that a file holds. Errors in their use are given the file's name."""
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"The file is over {MAX_BYTES:,} bytes. Pass a sparse matrix to pg.exact.MDP.")
        fields = json.loads(path.read_bytes(), object_pairs_hook=_known_fields)
        if not isinstance(fields, dict):
            raise UsageError(f"Expected an object with the keys {', '.join(FIELDS)}.")
        if missing := [name for name in FIELDS if name not in fields]:
            raise UsageError(f"Missing {', '.join(missing)}. An MDP has the keys {', '.join(FIELDS)}.")
        yield fields | {"transitions": _transitions(fields)}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None


def _known_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        name = SYMBOLS.get(key.lower(), key.lower())
        if name in fields:
            raise UsageError(f"The key {key!r} gives {name} a second time.")
        if name in (*FIELDS, "logits"):
            fields[name] = value
    return fields


def _transitions(fields: dict[str, Any]) -> Any:
    """Nested lists as they are, and a list of [state, action, next state, probability] as a sparse matrix."""
    listed = tables.numbers("transitions", fields["transitions"])
    if listed.ndim != 2 or listed.shape[1] != 4:
        return listed
    shape = tables.numbers("rewards", fields["rewards"]).shape
    if len(shape) != 2:
        raise UsageError(f"rewards must be [state, action], and not of shape {shape}.")
    return _from_list(listed, *shape)


def _from_list(listed: Table, n_states: int, n_actions: int) -> sparse.csr_array:
    places = listed[:, :3]
    wrong = (places < 0) | (places >= (n_states, n_actions, n_states)) | (places % 1 != 0)
    for row in listed[wrong.any(1) | (listed[:, 3] < 0)][:1]:
        raise UsageError(
            f"The transition {row.tolist()} is not [state, action, next state, probability] "
            f"for {n_states} states and {n_actions} actions, counted from 0."
        )
    state, action, following = places.astype(np.int64).T
    shape = n_states * n_actions, n_states
    return sparse.csr_array((listed[:, 3], (state * n_actions + action, following)), shape)


def resting_states(successors: sparse.csr_array, rewards: Table) -> NDArray[np.bool_]:
    """The states that no action leaves and that pay nothing."""
    rows, following = successors.nonzero()
    states = rows // rewards.shape[1]
    resting = np.count_nonzero(rewards, axis=1) == 0
    resting[states[states != following]] = False
    return resting


class Task(NamedTuple):
    transitions: sparse.csr_array
    rewards: Table
    start: Table
    time_limit: int | None
    added_end_state: bool


def toy_text(env: EnvLike) -> Task:
    """Read `P[s][a] = [(probability, next state, reward, terminated), ...]` and `initial_state_distrib`."""
    source = open_source(env)
    with source.resources:
        task: Any = getattr(source.env, "unwrapped", source.env)
        _check_listed(task, source.name or type(task).__name__)
        n_states, n_actions = int(task.observation_space.n), int(task.action_space.n)
        pairs = np.ndindex(n_states, n_actions)
        outcomes = np.array([(s, a, *outcome) for s, a in pairs for outcome in task.P[s][a]], np.float64)
        start = np.asarray(task.initial_state_distrib, np.float64)
    listed, terminated = outcomes[:, [0, 1, 3, 2]], outcomes[:, 5] != 0
    transitions = _from_list(listed, n_states, n_actions)
    state, action, following = listed[:, :3].astype(np.int64).T
    rewards = np.zeros((n_states, n_actions))
    np.add.at(rewards, (state, action), outcomes[:, 2] * outcomes[:, 4])
    if resting_states(transitions, rewards)[following[terminated]].all():
        return Task(transitions, rewards, start, source.time_limit, False)

    # Termination belongs to a transition: Taxi enters the same state with it and without it.
    listed[terminated, 2] = n_states
    stay = [(n_states, action, n_states, 1) for action in range(n_actions)]
    transitions = _from_list(np.vstack([listed, stay]), n_states + 1, n_actions)
    return Task(transitions, np.pad(rewards, ((0, 1), (0, 0))), np.append(start, 0), source.time_limit, True)


def _check_listed(task: Any, name: str) -> None:
    spaces = task.observation_space, task.action_space
    numbered = all(isinstance(space, Discrete) and space.start == 0 for space in spaces)
    if not (numbered and hasattr(task, "P") and hasattr(task, "initial_state_distrib")):
        raise UsageError(
            f"{name} is not a finite MDP that lists its transitions. That takes Discrete spaces from 0 and "
            "the tables P and initial_state_distrib, as in FrozenLake, Taxi and CliffWalking."
        )
    if getattr(task, "fickle_passenger", False):
        raise UsageError("Taxi's table leaves out the fickle passenger. Set fickle_passenger=False.")
