"""Every random stream of a run, derived from its one seed."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    WEIGHTS = 1
    UPDATES = 2
    TRAINING = 3
    EVALUATION = 4
    PREDICT = 5


def env_seeds(seed: int, stream: Stream, steps: int, count: int) -> list[int]:
    """Seeds for `count` environments that are reset after `steps` steps of a run.

    They fit a signed 32-bit integer, as simulators expect. Evaluation's are odd and all others even, so
    that no evaluation repeats an episode of training.
    """
    bits = np.random.SeedSequence([stream, seed, steps]).generate_state(count)
    return ((bits >> 2 << 1) + (stream is Stream.EVALUATION)).tolist()
