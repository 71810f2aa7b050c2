"""Maximum likelihood by minibatches, stopped early on held-out steps."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad import runtime
from policygrad.algorithms.common.optimiser import SEQUENCE_LENGTH, Optimiser, descend
from policygrad.cloning.examples import Examples
from policygrad.cloning.likelihood import below_floor, log_likelihoods, widened
from policygrad.cloning.settings import CloneSettings
from policygrad.envs.spaces import Spaces
from policygrad.maths.statistics import masked_mean
from policygrad.models.inputs import Inputs
from policygrad.models.policy import Actor, Policy
from policygrad.training.acting import PROGRAMS_KEPT

# Compiled calls take pieces of a fixed size, so their memory and their compilation do not depend on the data.
UPDATES_A_CALL = 16
ROWS_A_CALL = 1024
UPDATES_A_CHECK = 256
MAX_GRAD_NORM = 1.0
LEAST_GAIN = 1e-3  # nats a step
RATE_CUT = 0.5  # at every second check in a row that gains less
# On few demonstrations, the deviation shrinks to errors that only the training steps enjoy, and the held-out
# loss would rise while the mean still improves. So each check widens it by the likeliest of these.
LOG_WIDENINGS = np.linspace(0, 2.5, 32, dtype=np.float32) ** 2


class Minibatch(NamedTuple):
    inputs: Inputs
    action: Array
    side: Array
    mask: Array


class Check(NamedTuple):
    """How a policy does on the held-out steps."""

    policy: Policy
    updates: int
    learning_rate: float
    loss: float
    log_widening: np.ndarray  # of each continuous element, with which that loss is had
    action: np.ndarray  # its likeliest
    is_best: bool


@functools.lru_cache(PROGRAMS_KEPT)
def _programs(spaces: Spaces, batch_size: int, min_std: float) -> tuple[Any, Any]:
    def loss(actor: Actor, minibatch: Minibatch) -> tuple[Array, bool]:
        distribution = actor(minibatch.inputs)
        log_likelihood = log_likelihoods(distribution, minibatch.action, minibatch.side).sum(-1)
        return masked_mean(below_floor(distribution, min_std) - log_likelihood, minibatch.mask), False

    def learn(policy: Policy, moments: Any, rate: Array, examples: Examples, memory: Any) -> tuple[Any, Any]:
        inputs = policy.inputs(examples.observation, examples.start, memory)
        data = Minibatch(inputs, examples.action, examples.side, jnp.ones_like(examples.start))
        key = runtime.as_key(runtime.key_data(0))  # the rows come shuffled
        optimiser = Optimiser(rate, MAX_GRAD_NORM, None)
        actor, moments = descend(
            loss, policy.actor, optimiser, moments, data, key, n_epochs=1, batch_size=batch_size
        )
        return policy.with_actor(actor), moments

    def follow(
        policy: Policy, examples: Examples, memory: Any, mask: Array
    ) -> tuple[Array, Array, Array | None]:
        inputs = policy.inputs(examples.observation, examples.start, memory)
        features, memory = policy.actor.network.features(inputs)
        distribution = policy.actor.distribution(policy.actor.network.head(features), inputs.legal)

        def totals(log_factor: Array) -> Array:
            logs = log_likelihoods(widened(distribution, log_factor), examples.action, examples.side)
            return -jnp.where(mask[..., None], logs, 0).sum((0, 1))

        return jax.lax.map(totals, LOG_WIDENINGS), distribution.mode(), memory

    threads: Any = "all" if spaces.has_images else "none"
    return runtime.jit(learn, threads=threads), runtime.jit(follow, threads=threads)


class Fit:
    def __init__(self, policy: Policy, settings: CloneSettings, rng: np.random.Generator) -> None:
        self._policy, self._settings, self._rng = policy, settings, rng
        self._learn, self._follow = _programs(policy.spaces, settings.batch_size, settings.min_std)
        self._moments = runtime.jit(Optimiser(0.0, MAX_GRAD_NORM, None).init)(policy.actor)

    def checks(self, training: Examples, held_out: Examples) -> Iterator[Check]:
        """Learn until the held-out loss stops falling."""
        settings, updates, stalls = self._settings, 0, 0
        rate, least, last_gain = settings.learning_rate, math.inf, math.inf
        # Checks never take most of the time. The first ones come sooner: small data overfits quickly.
        interval = max(UPDATES_A_CHECK, len(held_out.start) // settings.batch_size)
        while updates < settings.max_updates and stalls < settings.patience:
            due = min(max(updates, 1), interval, settings.max_updates - updates)
            updates += self._improve(training, rate, math.ceil(due / UPDATES_A_CALL))
            losses, action, _ = self._in_order(held_out)
            loss = float(losses.min(0).sum())
            widening = LOG_WIDENINGS[losses.argmin(0)[: held_out.side.shape[1]]]
            yield Check(self._policy, updates, rate, loss, widening, action, is_best=loss < least)
            least = min(least, loss)
            if loss < last_gain - LEAST_GAIN:
                last_gain, stalls = loss, 0
            else:
                stalls += 1
                rate *= 1 if stalls % 2 else RATE_CUT

    def _improve(self, examples: Examples, rate: float, n_calls: int) -> int:
        n_rows, batch_size = len(examples.start), self._settings.batch_size
        # A recurrent policy learns from runs of steps, each starting from the memory that it has there.
        memory = self._in_order(examples)[2] if self._settings.recurrent else None
        length = 1 if memory is None else min(SEQUENCE_LENGTH, batch_size)
        for _ in range(n_calls):
            firsts = self._rng.integers(n_rows, size=UPDATES_A_CALL * (batch_size // length))
            rows = (np.arange(length)[:, None] + firsts) % n_rows
            self._policy, self._moments = self._learn(
                self._policy,
                self._moments,
                np.float32(rate),
                examples.rows(rows),
                None if memory is None else memory[rows - 1],
            )
        return n_calls * UPDATES_A_CALL

    def _in_order(self, examples: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The mean losses [widening, element], and each step's likeliest action and following memory."""
        n_rows, totals, pieces = len(examples.start), np.zeros(()), []
        memory = self._policy.actor.network.initial_memory(1)
        for first in range(0, n_rows, ROWS_A_CALL):
            rows = np.arange(first, first + ROWS_A_CALL)[:, None]
            before = None if memory is None else memory[None]
            total, *piece = jax.device_get(
                self._follow(self._policy, examples.rows(rows % n_rows), before, rows < n_rows)
            )
            totals, memory = totals + total, None if memory is None else piece[1][-1]
            pieces.append(piece)
        action, memories = jax.tree.map(lambda *arrays: np.concatenate(arrays)[:n_rows, 0], *pieces)
        return totals / n_rows, action, memories
