"""The agent: the one mutable object, which joins an algorithm to an environment."""

import contextlib
import dataclasses
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np

from policygrad import runtime
from policygrad.algorithms.common.base import Algorithm
from policygrad.envs.masks import add_mask, agree_on_mask
from policygrad.envs.processes import Processes
from policygrad.envs.source import EnvLike, open_source
from policygrad.errors import UsageError
from policygrad.io.checkpoint import POLICY, Checkpoint, name_arrays
from policygrad.io.config import Hosting
from policygrad.models.policy import AbstractPolicy
from policygrad.settings import Count, Whole, checked
from policygrad.training.episodes import RECENT_EPISODES
from policygrad.training.evaluation import MAX_EPISODE_STEPS, Evaluation, Trial, Watcher, evaluate_policy
from policygrad.training.predictor import Predictor
from policygrad.training.progress import showing_progress
from policygrad.training.trainer import Counts, Saved, Trainer

Callback = Callable[["Agent", dict[str, float]], Any]


class Agent:
    """Learns a policy for `env` with `algorithm`.

    Args:
        env: A Gymnasium id, a `gymnasium.Env`, a `VectorEnv`, a `JaxEnv`, or a function that makes one.
        init: An agent, checkpoint or run folder whose policy to start from. It sets the policy's shape.
        n_envs: Copies of the environment to step together. By default the algorithm chooses.
        workers: Extra processes that step them. By default, as many as pay. It never changes the result.
        progress: Whether `learn` reports on standard error.
        device: "cpu" or "gpu". By default a GPU is used where there is one and it pays.
        timeout: Seconds after which a silent worker counts as hung.
        restarts: How many times a crashed or hung environment is replaced before that is an error.
        ray: The address of a Ray cluster on which to run the workers.
    """

    algorithm: Algorithm
    held_out_error: dict[str, float] | None = None  # of a new clone, for each element of the action

    def __init__(
        self,
        algorithm: Algorithm,
        env: EnvLike,
        seed: int = 0,
        *,
        init: "Agent | str | os.PathLike[str] | None" = None,
        n_envs: int | None = None,
        workers: int | None = None,
        progress: bool = True,
        device: Literal["cpu", "gpu"] | None = None,
        timeout: float = Hosting.timeout,
        restarts: int = 0,
        ray: str | None = None,
    ) -> None:
        hosting = Hosting(
            n_envs=n_envs, workers=workers, device=device, timeout=timeout, restarts=restarts, ray=ray
        )
        self._describe(algorithm, seed, Counts(), progress, hosting)
        start = None
        if init is None and getattr(algorithm, "anchor_coef", None):
            raise UsageError(
                "anchor_coef pulls toward a starting policy. Give one with --init, or set it to 0."
            )
        if init is not None:
            source = init if isinstance(init, Agent) else load(init)
            self.algorithm = algorithm.starting_from(source.algorithm)
            # A trained policy has found its own amount of noise, and more would unsettle it.
            start = source.policy if source.steps else source.policy.exploring()
        self._attach(env, None, start)

    def _describe(
        self, algorithm: Algorithm, seed: int, counts: Counts, progress: bool, hosting: Hosting
    ) -> None:
        if not isinstance(algorithm, Algorithm):
            raise UsageError(f"The algorithm must be an object such as pg.PPO(), not {algorithm!r}.")
        self.algorithm, self.seed, self.progress = algorithm, checked("seed", seed, Whole), progress
        self._counts = counts
        self._hosting = hosting
        self._trainer: Trainer | None = None
        self._checkpoint: Checkpoint | None = None  # all there is of an agent without an environment
        self._cached_policy: tuple[int, AbstractPolicy] | None = None
        self._predictor: tuple[int, Predictor] | None = None

    def _attach(self, env: EnvLike, saved: Checkpoint | None, start: AbstractPolicy | None = None) -> None:
        options = dataclasses.asdict(self._hosting)
        if (address := options.pop("ray")) is not None:
            from policygrad import cluster

            options["open_collector"] = functools.partial(cluster.open_collector, address)
        source = open_source(env)
        self.env_id = source.name
        with source.resources:
            if saved is None:
                options["start"] = start = agree_on_mask(source, start)
                options["spaces"] = start and start.spaces
            else:
                n_bytes = sum(array.nbytes for array in saved.arrays.values())
                options["saved"] = Saved(functools.partial(saved.fill, "learned"), n_bytes)
                options["n_envs"] = options["n_envs"] or source.n_envs or saved.header.n_envs
                options["spaces"] = spaces = saved.spaces()
                if spaces.adds_mask:  # and never otherwise, since a replay has no room for a new one
                    add_mask(source)
            trainer = Trainer(self.algorithm, source, seed=self.seed, counts=self._counts, **options)
        self._trainer, self._close = trainer, weakref.finalize(self, trainer.close)
        if saved and (saved.header.env, saved.header.n_envs) == (self.env_id, trainer.plan.n_envs):
            trainer.episodes.recent = saved.arrays.get("recent_episodes", trainer.episodes.recent)
            if "episodes.totals" in saved.arrays and (template := trainer.mid_episode()):
                trainer.continue_episodes(saved.fill("episodes", template))

    @property
    def steps(self) -> int:
        """How many transitions the agent has learned from."""
        return self._counts.steps

    @property
    def policy(self) -> AbstractPolicy:
        """A copy of all that acting needs, as an Equinox module."""
        if self._trainer is not None and (self._cached_policy or [None])[0] != self.steps:
            policy = jax.tree.map(np.array, self._trainer.learner.policy.whole())
            self._cached_policy = self.steps, jax.device_put(policy, runtime.cpu())
        assert self._cached_policy is not None
        return self._cached_policy[1]

    @property
    def state(self) -> Any:
        """The algorithm's whole state. Its arrays are valid until the agent learns more."""
        return self._require_trainer().learner.learned.state

    def iterate(self, steps: int) -> Iterator[dict[str, float]]:
        """Learn for `steps` more steps, rounded up to a rollout, and yield metrics along the way."""
        goal = self.steps + checked("steps", steps, Whole)
        self._require_trainer()

        def iterations() -> Iterator[dict[str, float]]:
            while self.steps < goal:
                yield self._require_trainer().iteration(goal - self.steps)

        return iterations()

    def learn(
        self, steps: int, callbacks: Iterable[Callback] = (), target_return: float | None = None
    ) -> Self:
        """Learn for `steps` more steps, rounded up to a rollout.

        Each callback is called as `callback(agent, metrics)` after each iteration, and stops learning by
        returning True. Learning also stops once the last 20 training episodes average `target_return`, or,
        where a callback adds `eval_return` to the metrics, once that reaches it.
        """
        target_return = checked("target_return", target_return, float | None)
        goal, callbacks = self.steps + checked("steps", steps, Whole), list(callbacks)
        with showing_progress(goal) if self.progress else contextlib.nullcontext(lambda _: None) as show:
            for metrics in self.iterate(steps):
                answers = [callback(self, metrics) for callback in callbacks]
                show(metrics)
                if any(answer is True or answer is np.True_ for answer in answers):
                    break
                if target_return is not None and self._score(metrics) >= target_return:
                    break
        return self

    def _score(self, metrics: dict[str, float]) -> float:
        enough = len(self._require_trainer().episodes.recent) >= RECENT_EPISODES
        return metrics.get("eval_return", metrics["return"] if enough else -np.inf)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one raw observation or a batch, and the state to pass to the next call.

        `action_masks` is needed where the environment gives its mask beside the observation.
        """
        if self._predictor is None or self._predictor[0] != self.steps:
            self._predictor = self.steps, Predictor(self.policy, self.seed, self.steps)
        return self._predictor[1](observation, state, episode_start, deterministic, action_masks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that is needed to act and to go on learning. The file is replaced atomically."""
        (self._checkpoint or self._snapshot()).write(Path(path))

    def _snapshot(self) -> Checkpoint:
        trainer = self._trainer
        assert trainer is not None
        counts = dataclasses.asdict(self._counts)
        saved = Checkpoint.of_policy(
            self.algorithm, self.policy, self.env_id, self.seed, n_envs=trainer.plan.n_envs, **counts
        )
        arrays = name_arrays("learned", trainer.learner.learned) | name_arrays(
            "episodes", trainer.mid_episode()
        )
        return Checkpoint(saved.header, arrays | {"recent_episodes": trainer.episodes.recent})

    def close(self) -> None:
        """Stop the workers and close the environments that the agent made. It can still predict and save."""
        if self._trainer is not None and self._close.alive:
            self._close()

    def _require_trainer(self) -> Trainer:
        if self._checkpoint is not None:
            self._checkpoint.require_resumable()
        if self._trainer is None:
            raise UsageError(
                "This agent was loaded without an environment. To learn, use pg.load(path, env=...)."
            )
        if not self._close.alive:
            raise UsageError("This agent is closed. To learn more, save it and use pg.load(path, env=...).")
        return self._trainer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load(
    path: str | os.PathLike[str] | Checkpoint,
    env: EnvLike | None = None,
    *,
    algorithm: Algorithm | None = None,
    progress: bool = True,
    **options: Any,
) -> Agent:
    """Open a checkpoint or a run folder. With `env`, and `Agent`'s options, the agent can also learn.

    `algorithm` replaces the stored settings, but not the networks' shape. It is needed where they held the
    user's own code.
    """
    saved = path if isinstance(path, Checkpoint) else Checkpoint.read(Path(path))
    header, agent = saved.header, Agent.__new__(Agent)
    counts = Counts(header.steps, header.episodes, header.seconds)
    agent._describe(algorithm or saved.algorithm(), header.seed, counts, progress, Hosting.from_dict(options))
    if algorithm is not None:
        saved.require_same_networks(algorithm)
    if env is not None:
        saved.require_resumable()
        agent._attach(env, saved)
        return agent
    spaces = saved.spaces()
    template = jax.eval_shape(lambda: agent.algorithm.init_policy(jax.random.key(0), spaces))
    policy = jax.device_put(saved.fill(POLICY, template), runtime.cpu())
    agent.env_id, agent._checkpoint, agent._cached_policy = header.env, saved, (header.steps, policy)
    return agent


def from_policy(algorithm: Algorithm, policy: AbstractPolicy, env_id: str | None, seed: int) -> Agent:
    """An agent that holds only a policy, of the shape that `algorithm` makes. It predicts and saves."""
    return load(Checkpoint.of_policy(algorithm, policy, env_id, seed), algorithm=algorithm)


def evaluate(
    agent: Agent,
    env: EnvLike,
    episodes: int = 20,
    seed: int = 0,
    *,
    deterministic: bool = True,
    max_steps: int = MAX_EPISODE_STEPS,
    costs: bool = False,
    watch: Watcher | None = None,
) -> Evaluation:
    """Play whole episodes on seeds that training never uses. An episode is stopped at `max_steps`.

    With `costs`, each episode's `info["cost"]` is added up too. `watch(first, batch)` is shown each piece
    of play, with observations and rewards in the environment's own units. Its columns are the episodes
    numbered from `first`.
    """
    episodes, seed = checked("episodes", episodes, Count), checked("seed", seed, Whole)
    max_steps = checked("max_steps", max_steps, Count)
    if agent._trainer is not None:
        agent._trainer.lend(env)
    recovery = agent._hosting.values_of(Processes) if agent._hosting.restarts else None
    trial = Trial(episodes, seed, deterministic, max_steps, costs, recovery)
    return evaluate_policy(agent.policy, env, trial, watch)
