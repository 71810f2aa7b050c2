"""The policy: all that acting needs."""

import abc
import dataclasses
import math
from typing import Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.batch import Batch, Observation
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.maths.distributions import IMPOSSIBLE, Categorical, Distribution, Gaussian
from policygrad.maths.statistics import Moments
from policygrad.models.architecture import Architecture
from policygrad.models.frames import Frames, frames_of
from policygrad.models.inputs import Inputs, measurements, prepare
from policygrad.models.layers import Linear
from policygrad.models.network import Network

LOG_STD_RANGE = (-10.0, 2.0)
MIN_CLONE_LOG_STD = -1.6
FROZEN_COUNT = 1e30  # no batch moves statistics that stand for this many samples


class AbstractPolicy(eqx.Module):
    """What collectors, `predict` and evaluation need of a policy."""

    spaces: eqx.AbstractVar[Spaces]
    squash: eqx.AbstractVar[bool]

    @abc.abstractmethod
    def initial_memory(self, columns: Any) -> Array | None:
        """The memory of the environments that fill these columns of a batch."""

    @abc.abstractmethod
    def act(
        self, memory: Any, observation: Observation, start: Any, key: Array, deterministic: bool
    ) -> tuple[Array, Array | None]:
        """An action and the new memory for each environment. `start` marks those whose episode begins."""

    @property
    def runs_python(self) -> bool:
        """Whether `act` calls the user's own code, and so is best not compiled."""
        return False

    def as_seen(self, batch: Batch) -> Batch:
        """A batch that this policy collected, in the form that algorithms learn from."""
        return batch

    def with_mask(self) -> Self:
        """This policy for an environment that gives a mask beside its observation. No network reads one."""
        return dataclasses.replace(self, spaces=self.spaces.with_mask())

    def exploring(self) -> Self:
        """A clone, with enough noise to try what its teacher never did."""
        return self

    def adopt(self, source: "AbstractPolicy") -> Self:
        """This new policy, made to act as `source` does so that training can go on from there."""
        if len({jax.tree.structure(source), jax.tree.structure(self)}) > 1:
            raise UsageError("This algorithm trains another kind of policy than the one to start from.")
        return cast(Self, source)


def usual_log_std(n_continuous: int) -> float:
    """The deviations add up to about 3 at most, since noise in many joints at once throws a body over."""
    return min(max(math.log(3 / max(n_continuous, 1)), -2.0), -0.5)


class Actor(eqx.Module):
    """The trained part of a policy: from inputs to a distribution over actions."""

    network: Network
    log_std: Array | None  # None where the network gives it
    value_head: Linear | None  # the critic's, where it shares this backbone
    n_continuous: int = eqx.field(static=True)
    choices: tuple[int, ...] = eqx.field(static=True)
    clipped: tuple[bool, ...] = eqx.field(static=True)  # which continuous elements are cut off at ±1

    @classmethod
    def create(cls, spaces: Spaces, architecture: Architecture, key: Array, value_head: bool = False) -> Self:
        n, dependent = spaces.n_continuous, architecture.state_dependent_std
        n_outputs = (1 + dependent) * n + len(spaces.choices) * max(spaces.choices, default=0)
        # A small last layer starts every state off with the same, widest distribution.
        network = Network(spaces, architecture, n_outputs, key, gain=0.01)
        initial = architecture.log_std_init
        log_std = jnp.full(n, usual_log_std(n) if initial is None else initial, "float32")
        if dependent:
            network = eqx.tree_at(
                lambda it: it.head.bias, network, network.head.bias.at[n : 2 * n].set(log_std)
            )
        head = Linear(network.width, 1, key, gain=0) if value_head else None
        clipped = tuple((spaces.bounded & (not architecture.squash)).tolist())
        return cls(network, None if dependent or not n else log_std, head, n, spaces.choices, clipped)

    def __call__(self, inputs: Inputs) -> Distribution:
        return self.distribution(self.network(inputs), inputs.legal)

    def distribution(self, outputs: Array, legal: Array | None) -> Distribution:
        gaussian = categorical = None
        if n := self.n_continuous:
            log_std = (
                jnp.clip(outputs[..., n : 2 * n], *LOG_STD_RANGE) if self.log_std is None else self.log_std
            )
            gaussian = Gaussian(outputs[..., :n], jnp.broadcast_to(log_std, (*outputs.shape[:-1], n)))
        if self.choices:
            # Factors with fewer choices are padded to a rectangle with impossible ones.
            exists = np.arange(max(self.choices)) < np.array(self.choices)[:, None]
            logits = outputs[..., -exists.size :].reshape(*outputs.shape[:-1], *exists.shape)
            if legal is not None:
                legal = legal.reshape(logits.shape) if exists.all() else legal[..., exists.cumsum() - 1]
                logits = jnp.where(legal.reshape(logits.shape), logits, IMPOSSIBLE)
            categorical = Categorical(logits if exists.all() else jnp.where(exists, logits, 2 * IMPOSSIBLE))
        return Distribution(gaussian, categorical)

    def overshoot(self, distribution: Distribution) -> Array:
        """The squared distance of each mean action from the one to which it is clipped."""
        if distribution.gaussian is None:
            return jnp.zeros(distribution.entropy().shape)
        excess = jnp.maximum(jnp.abs(distribution.gaussian.mean) - 1, 0)
        return (np.array(self.clipped) * excess**2).sum(-1)


class Policy(AbstractPolicy):
    actor: Actor
    moments: Moments | None  # of the observations
    spaces: Spaces = eqx.field(static=True)
    squash: bool = eqx.field(static=True)
    frame_stack: int = eqx.field(static=True)

    @classmethod
    def create(cls, spaces: Spaces, architecture: Architecture, key: Array, value_head: bool = False) -> Self:
        stack = architecture.frame_stack
        size = stack * sum(part.size for part in spaces.measured)
        moments = Moments.empty((size,)) if architecture.normalize_observations and size else None
        actor = Actor.create(spaces, architecture, key, value_head)
        return cls(actor=actor, moments=moments, spaces=spaces, squash=architecture.squash, frame_stack=stack)

    @property
    def frames(self) -> Frames:
        return frames_of(self.spaces, self.frame_stack)

    def as_seen(self, batch: Batch) -> Batch:
        return self.frames.stack_batch(batch)

    def inputs(self, observation: Observation, start: Any = None, memory: Any = None) -> Inputs:
        """`observation` and `memory` are those of `as_seen`."""
        inputs = prepare(self.frames.spaces, observation, self.moments)
        return inputs if memory is None else inputs._replace(start=start, memory=memory)

    def initial_memory(self, columns: Any) -> Array | None:
        frames = self.frames
        earlier = jnp.zeros((len(columns), frames.size), frames.dtype) if frames.size else None
        return _join(self.actor.network.initial_memory(len(columns)), earlier)

    def act(
        self, memory: Any, observation: Observation, start: Any, key: Array, deterministic: bool
    ) -> tuple[Array, Array | None]:
        network, earlier = self.actor.network, None
        if self.frames.size:
            memory, earlier = self.frames.split(memory)
            observation, earlier = self.frames.push(earlier, observation, start)
        if memory is None:
            inputs = self.inputs(observation)
            outputs = network(inputs)
        else:
            inputs = self.inputs(tuple(part[None] for part in observation), start[None], memory[None])
            features, memory = network.features(inputs)
            outputs, memory = network.head(features[0]), memory[0]
        legal = None if inputs.legal is None else inputs.legal.reshape(outputs.shape[0], -1)
        distribution = self.actor.distribution(outputs, legal)
        return distribution.mode() if deterministic else distribution.sample(key), _join(memory, earlier)

    def exploring(self) -> Self:
        if self.actor.log_std is None:
            return self
        log_std = jnp.maximum(self.actor.log_std, MIN_CLONE_LOG_STD)
        return self.with_actor(dataclasses.replace(self.actor, log_std=log_std))

    def adopt(self, source: AbstractPolicy) -> Self:
        if not isinstance(source, Policy):
            return super().adopt(source)
        moments = source.moments
        if moments is not None:  # moving them would change the policy with no gradient's consent
            moments = moments._replace(n=jnp.where(moments.n > 0, FROZEN_COUNT, moments.n))
        actor = dataclasses.replace(source.actor, value_head=self.actor.value_head)
        return dataclasses.replace(self, actor=actor, moments=moments)

    def with_actor(self, actor: Actor) -> Self:
        return dataclasses.replace(self, actor=actor)

    def observe(self, batch: Batch, only_if_first: bool = False) -> Self:
        """This policy with the batch added to its observation statistics."""
        if self.moments is None:
            return self
        mask = batch.mask & (self.moments.n == 0) if only_if_first else batch.mask
        moments = self.moments.merge(measurements(self.frames.spaces, batch.observation), mask)
        return dataclasses.replace(self, moments=moments)


def _join(*memories: Array | None) -> Array | None:
    present = [memory for memory in memories if memory is not None]
    return jnp.concatenate(present, -1) if present else None
