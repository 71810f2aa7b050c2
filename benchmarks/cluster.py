"""What a Ray cluster of two nodes gives and costs. It runs on loopback, in a network namespace of its own."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import gymnasium
import jax
import numpy as np
import psutil

import policygrad as pg
from policygrad import cluster
from policygrad.envs.source import open_source
from policygrad.training.acting import FlatPolicy

import isolated_ray

STEP_SECONDS = 0.01


class Sleeper(gymnasium.Env):
    """Has Hopper's spaces."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (11,))
    action_space = gymnasium.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=11), {}

    def step(self, action):
        time.sleep(STEP_SECONDS)
        return self.np_random.normal(size=11), float(action[0]), False, False, {}


def measured(work):
    """The result, its seconds, and the bytes that crossed the network meanwhile."""
    started, sent = time.perf_counter(), psutil.net_io_counters().bytes_sent
    result = work()
    return result, time.perf_counter() - started, psutil.net_io_counters().bytes_sent - sent


def size(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def collecting(address, workers):
    """PPO's default rollout, after one that compiles."""
    import ray

    source, algorithm = open_source(Sleeper), pg.PPO()
    plan = algorithm.plan(source.spaces, None, None)
    policy = FlatPolicy.of(algorithm.init_policy(jax.random.key(0), source.spaces))
    with cluster.open_collector(address, source, plan, None, workers=workers) as collector:
        collector.reset(range(plan.n_envs))
        collector.collect(policy)
        with mock.patch("ray.get", wraps=ray.get) as get:
            (batch, tally), seconds, sent = measured(lambda: collector.collect(policy))
        calls = sum(len(call.args[0]) for call in get.call_args_list)
        _, idle_seconds, chatter = measured(lambda: time.sleep(3))
        trip = np.median([measured(lambda: collector._ask("ping"))[1] for _ in range(50)])
    print(
        f"| {workers} | {seconds:.2f} | {batch.mask.size / seconds:.0f} | {calls / workers:g} "
        f"| {1e3 * trip:.1f} | {workers * size(policy.leaves) / 1e3:.0f} | {size((batch, tally)) / 1e3:.0f} "
        f"| {sent / 1e3:.0f} | {chatter / idle_seconds / 1e3:.0f} |",
        flush=True,
    )
    return batch, seconds


def kill_a_job():
    """The process namespace holds no others than this cluster's."""
    while not (jobs := [it for it in psutil.process_iter(["name"]) if it.info["name"] == "ray::_run"]):
        time.sleep(0.1)
    jobs[0].kill()


def scores(**options):
    with tempfile.TemporaryDirectory() as out:
        runs = pg.compare("a2c", "jax:CartPole-v1", out, seeds=4, steps=2000, progress=False, **options).runs
    return [run.score for run in runs]


def main():
    with isolated_ray.two_nodes(cores_each=4) as nodes:
        print(
            "| Actors | Seconds a rollout | Steps a second | Round trips an actor | ms a round trip ", end=""
        )
        print("| kB of weights | kB of batch | kB on the network | kB/s when idle |\n" + "|---" * 9 + "|")
        (one, slow), (eight, quick) = (collecting(nodes.address, workers) for workers in (1, 8))
        same = jax.tree.all(jax.tree.map(np.array_equal, one, eight))
        print(f"\n8 actors collect {slow / quick:.2f}x faster than one. Identical batches: {same}.\n")

        print(f"| Comparison | Scores of 4 seeds |\n|---|---|\n| Local | {scores(processes=1)} |")
        with ThreadPoolExecutor() as thread:
            killed = thread.submit(kill_a_job)
            print(f"| On the cluster, a worker killed | {scores(processes=2, ray=nodes.address)} |")
            killed.result()


if __name__ == "__main__":
    if isolated_ray.is_isolated():
        main()
    elif isolated_ray.can_isolate():
        sys.exit(isolated_ray.run_isolated([sys.executable, __file__]).returncode)
    else:
        sys.exit("Skipped: Ray is started only in a network namespace, and none can be made here.")
