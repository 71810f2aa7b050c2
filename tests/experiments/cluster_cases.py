"""Run by test_cluster.py, in a network namespace. A new actor costs seconds, so they are few."""

import concurrent.futures
import contextlib
import http.server
import importlib
import json
import os
import signal
import socket
import threading
import time
import types
from pathlib import Path

import gymnasium
import jax
import numpy as np
import psutil
import pytest

import policygrad as pg
from policygrad import runtime
from policygrad.algorithms.common.base import Plan
from policygrad.cli import main
from policygrad.cluster import executor, modules, open_collector
from policygrad.envs.source import open_source
from policygrad.io.checkpoint import Checkpoint
from policygrad.io.metrics import read_metrics
from policygrad.training import collecting
from policygrad.training.acting import FlatPolicy
from policygrad.training.episodes import Episodes

import isolated_ray
from support import assert_identical, small, wait_until
from toy_envs import Toy, noisy

if not isolated_ray.is_isolated():
    pytest.skip("Run test_cluster.py instead.", allow_module_level=True)

import ray

# It is on no node's path, reads a file beside it, and imports a second module of the user's.
USERS_FILES = {
    "plant/__init__.py": """
from pathlib import Path
import gymnasium, numpy as np
from plant_laws import draw

class Plant(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (3,)), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prize = float(Path(__file__).with_name("prize.txt").read_text())
        return self.show()

    def show(self):
        self.shown = draw(self.np_random)
        return self.shown, {"action_mask": self.shown < self.shown.max()}

    def step(self, action):
        assert action != self.shown.argmax()
        reward = self.prize * float(self.shown[action])
        observation, info = self.show()
        return observation, reward, bool(observation[0] > 1), False, info

gymnasium.register("Plant-v0", Plant, max_episode_steps=9)
""",
    "plant/prize.txt": "2.5",
    "plant/.secret": "hidden files stay at home",
    "plant_laws.py": "def draw(generator): return generator.normal(size=3).astype('float32')",
}


@pytest.fixture(scope="module")
def cluster():
    with isolated_ray.two_nodes(cores_each=2) as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def users_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    for name, text in USERS_FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        importlib.import_module("plant")
        yield folder


@pytest.fixture(scope="module")
def address(cluster):
    """Held open, so that tests can share the cluster's idle processes."""
    with executor(cluster.address):
        yield cluster.address


def on_order(folder, **settings):
    """Counts its steps, and at the second of an episode does once what a file in `folder` is named for."""

    def reward(env, action):
        deeds = {
            "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "hang": lambda: time.sleep(600),
            "raise": lambda: 1 / 0,
            "nan": lambda: np.nan,
        }
        for name, deed in deeds.items() if env.t == 2 else ():
            with contextlib.suppress(FileNotFoundError):
                (folder / f"{name}-{env.seeds[-1]}").unlink()
                return deed()
        return 1.0

    return lambda: Toy(reward=reward, length=10, **settings)


def untrained(env, **settings):
    return FlatPolicy.of(small("ppo", **settings).init_policy(jax.random.key(0), open_source(env).spaces))


def processes(title):
    """Ray names a process after its work. The namespace holds no others than this cluster's."""
    return [process for process in psutil.process_iter(["name"]) if process.info["name"].startswith(title)]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Toy(), {}, "cannot take an instance"),
        (gymnasium.vector.SyncVectorEnv([Toy]), {}, "or a vector environment"),
        ("jax:CartPole-v1", {}, "compiled with the policy"),
        (lambda lock=threading.Lock(): Toy(), {}, "cannot be sent"),  # noqa: B008
        (noisy, {"workers": 0}, "1 or more"),
        *[
            (noisy, {"ray": word}, "is not the address")
            for word in ["", "local", "auto", "127.0.0.1", "127.0.0.1:99999", "ray://127.0.0.1:10001"]
        ],
        (noisy, {"ray": "127.0.0.1:1"}, "No Ray cluster answers"),
    ],
)
def test_what_cannot_work_is_refused_and_no_cluster_is_started(env, options, message):
    with pytest.raises(pg.UsageError, match=message):
        pg.Agent(pg.PPO(), env, **{"ray": "127.0.0.1:1"} | options)
    assert not ray.is_initialized()


def test_other_servers_are_refused_within_seconds():
    web = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=web.handle_request).start()
    with web, socket.create_server(("127.0.0.1", 0)) as silent:
        for server in (web.socket, silent):
            started = time.monotonic()
            with pytest.raises(pg.UsageError, match="No Ray cluster answers"):
                executor(f"127.0.0.1:{server.getsockname()[1]}")
            assert time.monotonic() - started < 10


def test_only_the_users_own_modules_travel(monkeypatch):
    files = modules.Modules.imported().files
    assert {"plant/__init__.py", "plant/prize.txt", "plant_laws.py"} <= files.keys()
    assert not [name for name in files if name.startswith(("plant/.", "policygrad", "numpy", "json", "ray"))]
    monkeypatch.setattr(modules, "MAX_BYTES", 10)
    with pytest.raises(pg.UsageError, match="too much to send"):
        modules.Modules.imported()


def test_another_version_is_refused_and_the_process_is_left_as_it_was(cluster, tmp_path, monkeypatch):
    (tmp_path / "policygrad-9.9.dist-info").mkdir()
    (tmp_path / "policygrad-9.9.dist-info" / "METADATA").write_text("Name: policygrad\nVersion: 9.9\n")
    monkeypatch.syspath_prepend(tmp_path)
    on_termination = signal.getsignal(signal.SIGTERM)
    with pytest.raises(pg.UsageError, match=r"has policygrad \d.*this one has policygrad 9\.9"):
        executor(cluster.address)
    assert not ray.is_initialized()
    assert signal.getsignal(signal.SIGTERM) is on_termination


def test_too_few_cores_and_a_second_cluster_are_refused(address):
    with pytest.raises(pg.UsageError, match="5 actors need a core each, and the cluster has 4"):
        pg.Agent(pg.PPO(), noisy, workers=5, ray=address)
    with pytest.raises(pg.UsageError, match="already connected"):
        executor("127.0.0.1:1")


def test_the_executor_reruns_a_job_that_died_and_stops_those_that_are_left(address, tmp_path):
    def dies_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return importlib.import_module("plant_laws").__file__

    def never_ends():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    with contextlib.suppress(KeyboardInterrupt), executor(address) as pool:
        assert isinstance(pool, concurrent.futures.Executor) and pool.slots == 4
        assert Path(pool.submit(dies_once).result()).is_relative_to(os.environ["RAY_TMPDIR"])
        assert type(pool.submit(int, "x", base=2).exception()) is ValueError
        pool.submit(never_ends)
        wait_until(lambda: list(tmp_path.glob("[0-9]*")))
        raise KeyboardInterrupt
    wait_until(lambda: not psutil.pid_exists(int(next(tmp_path.glob("[0-9]*")).name)))


def test_training_and_resuming_equal_a_local_run_bit_for_bit(address, tmp_path):
    flags = "--steps 160 --n-envs 5 --n-steps 16 --n-epochs 1 --hidden 8 --recurrent --frame-stack 2"
    env = "plant:Plant-v0"
    for name, first, second in [("here", "0", "0"), ("there", f"2 --ray {address}", f"1 --ray {address}")]:
        assert main(f"train ppo {env} {flags} --out {tmp_path / name} --workers {first}".split()) == 0
        assert main(f"resume {tmp_path / name} --env {env} --steps 160 --workers {second}".split()) == 0
    assert_identical(*(Checkpoint.read(tmp_path / name).arrays for name in ("here", "there")))
    columns, rows = read_metrics(tmp_path / "there" / "metrics.csv")
    assert [row[columns.index("lost_actors")] for row in rows] == [0, 0]
    assert address not in (tmp_path / "there" / "config.toml").read_text()
    wait_until(lambda: not processes("ray::Share"))


@pytest.mark.parametrize(
    "command",
    [
        "compare finite-difference --envs plant:Plant-v0 --seeds 3",
        "tune finite-difference plant:Plant-v0 --trials 2 --seeds 1",
    ],
)
def test_experiments_equal_local_ones_though_a_worker_is_killed(
    command, address, in_process, tmp_path, capsys
):
    def results(name, *flags):
        shared = f"--steps 300 --episodes 3 --processes 2 --json --out {tmp_path / name}"
        assert main([*command.split(), *shared.split(), *flags]) == 0
        varying = {"seconds", "folder", "config", "command"}
        return json.loads(
            capsys.readouterr().out,
            object_hook=lambda table: {key: table[key] for key in table.keys() - varying},
        )

    def kill_a_worker():
        wait_until(lambda: processes("ray::_run"))
        processes("ray::_run")[0].kill()

    with concurrent.futures.ThreadPoolExecutor() as thread:
        killed = thread.submit(kill_a_worker)
        there = results("there", "--ray", address)
        killed.result()
    assert there == results("here")


def test_whole_episodes_are_replayed_exactly_after_a_loss(address):
    def controller(parameters, observation):
        return int(parameters[0] / float(observation[0]) + parameters[1] > 0)  # fails on a made-up row

    algorithm = pg.FiniteDifference(controller=controller, parameters=(0.1, 0.5), n_directions=4)
    outcomes = []
    for options in ({"workers": 0}, {"workers": 2, "ray": address}):  # the last wave leaves an actor idle
        with pg.Agent(algorithm, noisy, n_envs=3, progress=False, **options) as agent:
            agent.learn(40)
            for process in processes("ray::Share")[:1]:
                process.kill()
            (row,) = agent.iterate(80)
            outcomes.append((agent.state, row["return"], row["episodes"]))
    assert_identical(*outcomes)
    assert row["lost_actors"] == 1


def test_restarts_are_counted_over_all_actors(address, tmp_path, capsys):
    env = on_order(tmp_path)
    with open_collector(address, open_source(env), Plan(2, 4), None, workers=2, restarts=1) as collector:
        collector.reset([0, 1])
        (tmp_path / "die-1").touch()
        batch, _ = collector.collect(untrained(env))
        assert np.argwhere(batch.truncated).tolist() == [[0, 1]]
        assert collector.metrics() == {"lost_actors": 0, "restarts": 1}
        assert "Restarting" in capsys.readouterr().err
        collector.reset([0, 1])
        (tmp_path / "raise-0").touch()
        with pytest.raises(pg.WorkerError, match="more than restarts=1 allows"):
            collector.collect(untrained(env))


def test_a_hung_actor_is_lost_and_losses_in_a_row_are_limited(address, tmp_path, monkeypatch):
    monkeypatch.setattr("policygrad.cluster.collector.MOST_LOSSES", 1)
    env = on_order(tmp_path)
    (tmp_path / "hang-0").touch()
    with open_collector(address, open_source(env), Plan(1, 4), None, timeout=1.0) as collector:
        collector.reset([0])
        with pytest.raises(pg.WorkerError, match="environment 0 was lost"):
            collector.collect(untrained(env))


class TestOnePairOfActors:
    """Last, since it loses a node."""

    plan = Plan(4, 6, costs=True)

    @pytest.fixture(scope="class")
    @classmethod
    def pair(cls, address, tmp_path_factory):
        orders = tmp_path_factory.mktemp("orders")
        env = on_order(orders, action_space=gymnasium.spaces.Box(-1, 1, (3,)))
        policy = untrained(env, hidden=(256, 256))  # too large to travel inside a call
        with open_collector(address, open_source(env), cls.plan, None, workers=2) as collector:
            yield types.SimpleNamespace(collector=collector, orders=orders, env=env, policy=policy)

    def test_batches_equal_local_ones(self, pair):
        with collecting.open_collector(open_source(pair.env), self.plan, runtime.cpu(), workers=0) as local:
            for collector in (local, pair.collector):
                collector.reset([4, 5, 6, 7])
            for _ in range(2):
                assert_identical(local.collect(pair.policy), pair.collector.collect(pair.policy))

    @pytest.mark.parametrize(
        ("order", "kind", "message"),
        [
            ("nan-3", pg.UsageError, "Environment 3 returned NaN or infinity in its reward at step 2"),
            ("raise-3", pg.WorkerError, "(?s)environments 2 to 3 raised.*ZeroDivisionError"),
        ],
    )
    def test_a_fault_names_its_environment(self, pair, order, kind, message):
        (pair.orders / order).touch()
        pair.collector.reset([0, 1, 2, 3])
        with pytest.raises(kind, match=message):
            pair.collector.collect(pair.policy)

    def test_a_lost_machine_cuts_its_episodes_and_no_others(self, pair, cluster):
        collector, episodes = pair.collector, Episodes(4)
        on_head = [{"ray.io/node-id": cluster.head_node.node_id}]
        assert ray.util.placement_group([{"CPU": 1}], bundle_label_selector=on_head).wait(30)  # none is spare
        collector.reset([0, 1, 2, 3])
        assert not len(episodes.add(collector.collect(pair.policy)[1]))
        cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)
        batch, tally = collector.collect(pair.policy)
        assert collector.metrics() == {"lost_actors": 1}

        cut = batch.episode_start[0]
        assert cut.tolist() in ([True, True, False, False], [False, False, True, True])
        clocks = batch.observation[0][..., 0].T
        assert clocks[cut].tolist() == [[0, 1, 2, 3, 4, 5]] * 2
        assert clocks[~cut].tolist() == [[6, 7, 8, 9, 0, 1]] * 2
        assert batch.mask.all() and tally.mask.sum() == 24
        assert episodes.add(tally)[:, :2].tolist() == [[6, 6], [6, 6], [10, 10], [10, 10]]
        assert episodes.add(collector.collect(pair.policy)[1])[:, :2].tolist() == [[10, 10], [10, 10]]
