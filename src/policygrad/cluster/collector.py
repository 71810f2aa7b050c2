"""Spreads the columns of a rollout over a cluster's actors."""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import cloudpickle
import jax
import numpy as np
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from policygrad.algorithms.common.base import Plan
from policygrad.batch import Batch
from policygrad.cluster.actor import Actor, LostError
from policygrad.cluster.connection import POLL_SECONDS, Connection, beside_others, working_nodes
from policygrad.cluster.share import Job
from policygrad.envs.channel import pickled
from policygrad.envs.processes import Processes
from policygrad.envs.seeds import Stream, env_seeds
from policygrad.envs.source import Compiled, Copies, Source
from policygrad.envs.spaces import Spaces
from policygrad.envs.worker import CLOSE_SECONDS, START_SECONDS, split_columns
from policygrad.errors import UsageError, WorkerError
from policygrad.training.acting import FlatPolicy
from policygrad.training.collecting import shape_of
from policygrad.training.collector import Collector
from policygrad.training.episodes import Tally

MOST_LOSSES = 3  # of one actor in one rollout
PLACEMENT_SECONDS = 5.0
INLINE_BYTES = 90_000  # Ray stores a larger argument, once for each call, unless it is stored already


class ClusterCollector(Collector):
    """Sends the weights to each actor and waits for all their columns: one round trip for a rollout.

    A lost actor is replaced, and its successor collects the rollout again. Whole episodes are replayed from
    their seeds. Episodes that began in an earlier rollout end, truncated, where that rollout did.
    """

    def __init__(self, address: str, source: Source, plan: Plan, processes: Processes) -> None:
        workers, timeout, restarts = processes.workers, processes.timeout, processes.restarts
        if workers == 0:
            raise UsageError("On a cluster, workers is the number of actors. Give 1 or more.")
        self.n_envs, self.n_steps = plan.n_envs, plan.n_steps
        job = Job(_maker(source), source.spaces, shape_of(plan), processes)
        self._job = pickled(job, "The function that makes the environment cannot be sent to the cluster")
        source.resources.close()  # this machine's copy may hold a port or a licence that an actor needs
        # An actor times its own steps. This is for one that is frozen whole.
        self._patience = (timeout + START_SECONDS * restarts) * (plan.n_steps + 1) + START_SECONDS
        self._most_restarts, self._restarts, self._losses = restarts, 0, 0
        self._actors: list[Actor] = []
        self._begin([], 0)
        with contextlib.ExitStack() as stack:
            self._connection = stack.enter_context(contextlib.closing(Connection(address)))
            self._cores = self._reserve(workers)
            stack.callback(self._release)
            for index, columns in enumerate(split_columns(plan.n_envs, self._cores.bundle_count)):
                self._actors.append(Actor(self._connection, self._job, columns, self._own_core(index)))
            self._stored_structure = functools.lru_cache(1)(_store_structure)
            self._ask("ping")
            self._close = stack.pop_all().close

    def reset(self, seeds: Sequence[int], first_column: int = 0) -> None:
        self._connection.require_open()
        self._begin(seeds, first_column)
        for actor in self._actors:
            actor.send("reset", self._seeds, first_column)

    def _begin(self, seeds: Sequence[int], first_column: int) -> None:
        self._seeds, self._first_column, self._rows = list(seeds), first_column, 0
        self._under_way, self._cut = np.zeros((2, self.n_envs), bool)

    def anchored(self, spaces: Spaces) -> Spaces:
        return self._ask("anchored", spaces)[0]

    def collect(self, policy: FlatPolicy) -> tuple[Batch, Tally]:
        self._connection.require_open()
        leaves = [np.array(leaf) for leaf in policy.leaves]
        weights = leaves if sum(leaf.nbytes for leaf in leaves) < INLINE_BYTES else ray.put(leaves)
        pieces = self._ask("collect", self._stored_structure(policy.structure), weights)
        for actor, piece in zip(self._actors, pieces, strict=True):
            self._restarts += piece.restarts
            if piece.messages:
                print(f"{actor.name} says: {piece.messages.rstrip()}", file=sys.stderr)
        if self._restarts > self._most_restarts and any(piece.restarts for piece in pieces):
            raise WorkerError(
                f"Environments have failed {self._restarts} times, more than "
                f"restarts={self._most_restarts} allows."
            )
        batch, tally = jax.tree.map(
            lambda *arrays: np.concatenate(arrays, axis=1), *((piece.batch, piece.tally) for piece in pieces)
        )
        if self._cut.any():  # a row that is no step ends them in the logs
            nothing = jax.tree.map(lambda array: np.zeros_like(array[:1]), tally)
            tally = Tally.join([nothing._replace(done=self._cut[None]), tally])
        self._under_way, self._cut = batch.mask[-1] & ~batch.done[-1], np.zeros(self.n_envs, bool)
        self._rows += self.n_steps
        return batch, tally

    def metrics(self) -> dict[str, float]:
        return {"lost_actors": self._losses} | ({"restarts": self._restarts} if self._most_restarts else {})

    def close(self) -> None:
        self._close()

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        answers: dict[int, Any] = {}
        waiting = list(range(len(self._actors)))
        for attempt in range(1, MOST_LOSSES + 1):
            for index in waiting:
                self._actors[index].send(method, *arguments)
            for index in waiting:
                actor = self._actors[index]
                try:
                    answers[index] = actor.answer(self._patience)
                except LostError as error:
                    if attempt == MOST_LOSSES:
                        raise WorkerError(
                            f"{actor.name} was lost {attempt} times in a row. Its environment crashes, "
                            f"runs out of memory, or outlasts the timeout setting in a step.\n\n{error}"
                        ) from None
                    print(f"{actor.name} was lost. Starting another.", file=sys.stderr)
            if not (waiting := [index for index in waiting if index not in answers]):
                break
            self._replace(waiting)
        return [answers[index] for index in sorted(answers)]

    def _replace(self, lost: list[int]) -> None:
        """Ray lists a dead machine for a while yet, so a successor may be sent there and never start."""
        self._losses += len(lost)
        deadline, had_cores = time.monotonic() + START_SECONDS, None
        while lost:
            has_cores = self._cores.wait(PLACEMENT_SECONDS)  # False if some went with a machine for good
            if not (nodes := working_nodes()) or time.monotonic() > deadline:
                raise WorkerError(f"{self._actors[lost[0]].name} was lost, and no machine starts another.")
            for index in lost:
                if has_cores != had_cores or self._actors[index].start_up == "failed":
                    shared_core = beside_others(nodes[index % len(nodes)])
                    self._start_again(index, self._own_core(index) if has_cores else shared_core)
            time.sleep(POLL_SECONDS)
            lost, had_cores = [index for index in lost if self._actors[index].start_up != "done"], has_cores

    def _start_again(self, index: int, placement: dict[str, Any]) -> None:
        columns, seeds = self._actors[index].columns, self._seeds
        self._actors[index].kill()
        self._actors[index] = actor = Actor(self._connection, self._job, columns, placement)
        if self._rows:  # the old seeds would repeat the start of the run
            seeds = env_seeds(seeds[0], Stream.TRAINING, self._rows, self.n_envs)
        actor.send("reset", seeds, self._first_column)
        self._cut[columns] = self._under_way[columns]

    def _reserve(self, workers: int | None) -> Any:
        """A core for each actor. By default, the fewest that are as quick as all the free ones."""
        cores = self._connection.cores
        if workers is None:
            free = max(int(ray.available_resources().get("CPU", 0)), 1)
            workers = math.ceil(self.n_envs / math.ceil(self.n_envs / free))
        if (workers := min(workers, self.n_envs)) > cores:
            raise UsageError(
                f"{workers} actors need a core each, and the cluster has {cores}. Lower workers."
            )
        group = ray.util.placement_group([{"CPU": 1}] * workers, "SPREAD")
        if not group.wait(PLACEMENT_SECONDS):
            ray.util.remove_placement_group(group)
            raise UsageError(
                f"{workers} actors need a core each, and other work holds too many of the cluster's {cores}. "
                "Lower workers, or wait for it to end."
            )
        return group

    def _own_core(self, index: int) -> dict[str, Any]:
        return {"num_cpus": 1, "scheduling_strategy": PlacementGroupSchedulingStrategy(self._cores, index)}

    def _release(self) -> None:
        if not self._connection.is_open:
            return
        for actor in self._actors:
            actor.send("close")
        deadline = time.monotonic() + CLOSE_SECONDS
        for actor in self._actors:
            actor.kill(max(deadline - time.monotonic(), 0))
        ray.util.remove_placement_group(self._cores)


def _store_structure(structure: Any) -> Any:
    """As a policy with numbers for arrays, since Equinox's tree definitions do not survive pickling."""
    return ray.put(cloudpickle.dumps(structure.unflatten(range(structure.num_leaves))))


def _maker(source: Source) -> Any:
    if isinstance(source, Compiled):
        raise UsageError(
            "A JAX environment is compiled with the policy, and is quickest on one machine. Leave out ray. "
            "To spread its seeds over a cluster, use compare."
        )
    if not isinstance(source, Copies) or source.make is None:
        raise UsageError(
            "A cluster makes its own copies of an environment, so it cannot take an instance or a vector "
            "environment. Pass a Gymnasium id, or a function that makes one environment."
        )
    return source.make
