"""Observations in the form that networks read."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.batch import Observation
from policygrad.envs.layout import Part
from policygrad.envs.spaces import Spaces
from policygrad.maths.statistics import Moments

MAX_DEVIATIONS = 10.0


class Inputs(NamedTuple):
    """Arrays shaped [time, env, ...]. Only a recurrent network cares about the order of time."""

    vector: Array  # standardised measurements, then one-hot codes
    images: tuple[Array, ...]  # uint8, channels last
    legal: Array | None = None  # the action mask: one flag for each choice of each discrete factor
    start: Array | None = None  # where episodes start
    memory: Array | None = None  # a recurrent network reads the first row


def measurements(spaces: Spaces, observation: Observation) -> Array:
    """Every continuous element that is not a pixel, as one vector."""
    pairs = zip(spaces.observation.parts, observation, strict=True)
    leading = leading_shape(spaces, observation)
    arrays = [array.reshape(*leading, -1) for part, array in pairs if part in spaces.measured]
    return jnp.concatenate(arrays or [jnp.zeros((*leading, 0), "float32")], -1)


def leading_shape(spaces: Spaces, observation: Observation) -> tuple[int, ...]:
    return observation[0].shape[: observation[0].ndim - len(spaces.observation.parts[0].shape)]


def prepare(spaces: Spaces, observation: Observation, moments: Moments | None) -> Inputs:
    leading = leading_shape(spaces, observation)
    vector = measurements(spaces, observation)
    if moments is not None:
        vector = jnp.clip(moments.normalise(vector), -MAX_DEVIATIONS, MAX_DEVIATIONS)
    vectors, images, legal = [vector], [], None
    for part, array in zip(spaces.observation.parts, observation, strict=True):
        if part.is_mask:
            legal = array.reshape(*leading, -1) != 0
        elif part.is_image:
            images.append(_channels_last(part, array))
        elif not part.is_continuous:
            vectors.append(_one_hot(array.reshape(*leading, -1), part.choices).astype(vector.dtype))
    return Inputs(jnp.concatenate(vectors, -1), tuple(images), legal)


def _one_hot(indices: Array, choices: np.ndarray) -> Array:
    owner = np.repeat(np.arange(len(choices)), choices)
    value = np.concatenate([np.arange(n) for n in choices])
    return (indices if len(choices) == 1 else indices[..., owner]) == value


def _channels_last(part: Part, array: Array) -> Array:
    """The two longest axes are the picture's. All others, such as colour and stacked frames, are channels."""
    rank = len(part.shape)
    picture = sorted(np.argsort(part.shape, kind="stable")[-2:] - rank)
    array = jnp.moveaxis(array, picture, (-rank, 1 - rank))
    return array.reshape(*array.shape[: array.ndim - rank + 2], -1)
