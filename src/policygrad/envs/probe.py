"""A few seeded steps of a spare copy of an environment: what they cost, and what they give."""

import time
import zlib
from typing import NamedTuple

import gymnasium
import numpy as np

from policygrad.envs.group import Group
from policygrad.envs.spaces import Spaces
from policygrad.envs.tape import Shape, Tape

MOST_STEPS = 20
ENOUGH_SECONDS = 0.02


class Probe(NamedTuple):
    seconds_per_step: float
    steps: int
    checksum: int  # of every observation, reward and end flag


def probe(env: gymnasium.Env, spaces: Spaces, steps: int | None = None) -> Probe:
    """Takes the middle of each continuous range and the first legal choice, for `steps` or a short time."""
    tape = Tape(spaces, Shape(MOST_STEPS, 1, costs=False, autoreset=True))
    group = Group([env], 0, tape)
    group.reset([0])
    action = np.zeros((1, spaces.action_size))
    times: list[float] = []
    for t in range(steps or MOST_STEPS):
        for part, rows in zip(spaces.observation.parts, tape.observation, strict=True):
            if part.is_mask:
                factors = np.split(rows[t].ravel() != 0, np.cumsum(spaces.choices)[:-1])
                action[0, spaces.n_continuous :] = [legal.argmax() for legal in factors]
        spaces.decode_into(tape.flat_action, action, squash=False)
        started = time.perf_counter()
        group.step(t)
        times.append(time.perf_counter() - started)
        if steps is None and sum(times) > ENOUGH_SECONDS:
            break
    seen = b"".join(array.tobytes() for array in (*tape.observation, tape.reward, tape.flags))
    return Probe(float(np.median(times)), len(times), zlib.crc32(seen))
