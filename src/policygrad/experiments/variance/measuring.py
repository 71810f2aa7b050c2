"""Plays batches of episodes, and hands the same ones to every estimator."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from rich.console import Console
from rich.progress import track

from policygrad import runtime
from policygrad.algorithms.common.base import Plan
from policygrad.algorithms.common.episodic import policy_metrics
from policygrad.algorithms.off_policy_pg import Played
from policygrad.algorithms.reinforce import Reinforce, State
from policygrad.batch import Batch
from policygrad.envs.masks import agree_on_mask
from policygrad.envs.seeds import Stream, env_seeds
from policygrad.envs.source import Source, open_source
from policygrad.errors import UsageError
from policygrad.experiments.settings import VarianceSettings
from policygrad.experiments.variance.estimators import REFERENCE, Candidate, candidates
from policygrad.experiments.variance.finite import Solution, finite_mdp
from policygrad.experiments.variance.report import Report, Row
from policygrad.experiments.variance.statistics import exactly, length_of_mean, shortened, total_variance
from policygrad.experiments.variance.subject import find_subject
from policygrad.maths.advantages import Estimator
from policygrad.maths.statistics import TINY
from policygrad.models.policy import Policy
from policygrad.training.acting import FlatPolicy
from policygrad.training.collecting import collect_episodes, open_collector
from policygrad.training.collector import Collector

CRITIC_BATCHES = 40
CRITIC_EPOCHS = 4


def variance(
    subject: Any,
    env: Any = None,
    *,
    advantage: Estimator | Mapping[str, Estimator] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Report:
    """Measure how each estimator of grad J scatters, and how far off its mean is.

    Args:
        subject: An agent or a run, for its policy. Or an environment or an MDP, for a fresh policy.
        env: Where an agent or a run is to play, if not in its own environment.
        advantage: Your own estimator, as `pg.PPO(advantage=...)` takes it, or a dict of them by name.
        settings: Those of `VarianceSettings`, such as `episodes` and `batches`.
    """
    options = VarianceSettings.from_dict(settings)
    episodes, batches, seed = options.episodes, options.batches, options.seed
    policy, env, own_gamma = find_subject(subject, env)
    gamma = own_gamma if options.gamma is None else options.gamma
    compared = candidates(gamma, advantage)
    keys = jax.random.split(runtime.as_key(runtime.key_data(Stream.WEIGHTS, seed)), 3)

    with contextlib.ExitStack() as stack:
        source = open_source(env)
        stack.enter_context(source.resources)
        policy = agree_on_mask(source, policy)
        if policy is not None:
            policy.spaces.require_match(source.spaces)
        fitter = Reinforce(
            baseline="action-dependent",  # which fits both critics
            gamma=gamma,
            n_episodes=episodes,
            n_steps=min(filter(None, (options.max_steps, source.time_limit)), default=None),
            squash=policy is not None and policy.squash,
            frame_stack=1 if policy is None else policy.frame_stack,
            critic_epochs=CRITIC_EPOCHS,
            decay_steps=CRITIC_BATCHES,
        )
        plan = fitter.plan(source.spaces, source.n_envs, None)
        mdp = finite_mdp(source, policy, gamma, plan.n_steps)
        collector = stack.enter_context(open_collector(source, plan, runtime.cpu(), workers=options.workers))
        player = Player(collector, episodes, seed, progress)
        policy = policy or player.fresh_policy(source, fitter, keys[0])
        policy = policy.with_actor(dataclasses.replace(policy.actor, value_head=None))
        batch = player.play(policy)
        older = runtime.jit(nearby)(policy, batch, options.off_policy_kl, keys[1])
        state = fit_critics(fitter, policy, plan, player, keys[2])
        samples = sample(compared, state, older, player, batches)

    if mdp is None:
        truth, length, known = samples[REFERENCE], length_of_mean(samples[REFERENCE]), {}
    else:
        solution = Solution(mdp, state, plan.n_steps)
        truth, length = shortened(solution.gradient), exactly(np.linalg.norm(solution.gradient))
        known = {name: solution.bias(it.weights, batch) for name, it in compared.items() if it.weights}
    rows = {}
    for name, estimates in samples.items():
        bias = known.get(name)
        measured = length_of_mean(estimates - truth) if bias is None else exactly(bias)
        rows[name] = Row(total_variance(estimates), measured, bias_is_exact=bias is not None)
    return Report(rows, length, REFERENCE if mdp is None else None, episodes, batches, gamma, plan.n_steps)


class Player:
    """Plays batches, each on seeds of its own that training never uses."""

    def __init__(self, collector: Collector, episodes: int, seed: int, progress: bool) -> None:
        self._collector, self._progress = collector, progress
        self._seeds = (env_seeds(seed, Stream.EVALUATION, n, episodes) for n in itertools.count(1))

    def play(self, policy: Policy) -> Batch:
        """J ends where an episode is cut short, so that counts as a termination."""
        flat = FlatPolicy.of(jax.device_put(policy, runtime.cpu()))
        batch = policy.as_seen(collect_episodes(self._collector, flat, next(self._seeds)))
        return batch._replace(terminated=batch.done, truncated=batch.truncated & False)

    def batches(self, policy: Policy, count: int, label: str) -> Iterator[Batch]:
        console = Console(stderr=True)
        hidden = not (self._progress and console.is_terminal)
        for _ in track(range(count), label, console=console, transient=True, disable=hidden):
            yield self.play(policy)

    def fresh_policy(self, source: Source, algorithm: Reinforce, key: Array) -> Policy:
        """An untrained policy, which standardises observations as it would in training."""
        self._collector.reset(next(self._seeds)[: self._collector.n_envs])
        spaces = self._collector.anchored(source.spaces)
        policy = runtime.jit(algorithm.init_policy, static_argnums=1)(key, spaces)
        return runtime.jit(Policy.observe)(policy, self.play(policy))


def nearby(policy: Policy, batch: Batch, kl: float, key: Array) -> Policy:
    """A stand-in for an earlier policy: weights moved at random until an episode's KL is about `kl`."""
    direction, mean_length = optax.tree.random_like(key, policy.actor), batch.mask.sum(0).mean()

    def rescale(_: int, size: Array) -> Array:
        per_step = policy_metrics(policy, optax.tree.add_scale(policy.actor, size, direction), batch)["kl"]
        return size * jnp.clip(jnp.sqrt(kl / (mean_length * jnp.maximum(per_step, TINY))), 0.25, 2)

    size = jax.lax.fori_loop(0, 12, rescale, jnp.float32(1e-3))
    return policy.with_actor(optax.tree.add_scale(policy.actor, size, direction))


def fit_critics(fitter: Reinforce, policy: Policy, plan: Plan, player: Player, key: Array) -> State:
    """On episodes of their own, since a baseline that had seen the measured ones would be biased."""

    @runtime.jit
    def fit(state: State, batch: Batch, key: Array) -> State:
        state, _ = fitter.fit_baselines(state, batch, jax.random.fold_in(key, state.steps.astype(int)))
        return state._replace(steps=state.steps + 1)

    state = runtime.jit(fitter.init, static_argnums=2)(key, policy, plan)
    for batch in player.batches(policy, CRITIC_BATCHES, "Fitting critics"):
        state = fit(state, batch, key)
    return state


def sample(
    compared: dict[str, Candidate], state: State, older: Policy, player: Player, count: int
) -> dict[str, np.ndarray]:
    """Each estimator's estimates, shaped [batch, coordinate]."""

    @runtime.jit
    def estimate(state: State, older: Policy, batch: Batch, older_batch: Batch) -> Array:
        played = Played.by(older, older_batch)
        return jnp.stack([ravel_pytree(it.gradient(state, batch, played))[0] for it in compared.values()])

    estimates = []
    for batch in player.batches(state.policy, count, "Estimating gradients"):
        estimates.append(shortened(np.array(estimate(state, older, batch, player.play(older)))))
        for name in itertools.compress(compared, ~np.isfinite(estimates[-1]).all(1)):
            raise UsageError(
                f"The estimator {name!r} gave a gradient that is not finite. "
                "Look for a division by zero in it, or scale the rewards down."
            )
    return dict(zip(compared, np.stack(estimates, 1), strict=True))
