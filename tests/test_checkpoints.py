import dataclasses
import json
import resource

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
import safetensors.numpy

import policygrad as pg
from policygrad.io.checkpoint import Checkpoint
from policygrad.maths.advantages import td

from support import COMPILED, agent_for, assert_identical, run_python, small
from toy_envs import Toy, noisy


@pytest.fixture
def saved(tmp_path):
    agent_for("ppo", noisy).learn(64).save(tmp_path / "agent")
    return tmp_path / "agent"


def test_a_new_process_gives_the_same_actions(tmp_path):
    def make():
        return Toy(
            observe=lambda env: 1000 + env.np_random.normal(size=1),
            reward=lambda env, action: reward(env, action),
        )

    def reward(env, action):
        return float((env.observation[0] > 1000) == action)

    agent_for("ppo", make).learn(3000).save(tmp_path / "agent")
    script = (
        "import sys, policygrad as pg\n"
        "print(pg.load(sys.argv[1]).predict([[999], [1001]], None, None, True)[0])"
    )
    assert run_python("-c", script, tmp_path / "agent") == "[0 1]\n"


def test_a_full_disk_leaves_the_last_checkpoint(saved):
    before, agent = saved.read_bytes(), pg.load(saved, noisy, progress=False).learn(64)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(pg.UsageError, match="Could not write"):
            agent.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def edit_header(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["policygrad"]) | changes
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"policygrad": json.dumps(header)})


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut off"),
        (lambda path: path.write_bytes(b"PK\x03\x04 a zip file"), "not a safetensors file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"oops"), "checksum"),
        (lambda path: safetensors.numpy.save_file({"w": np.zeros(1)}, path), "another program"),
        (lambda path: edit_header(path, format=99), "format 99"),
        (lambda path: edit_header(path, steps="many"), "steps"),
        (lambda path: edit_header(path, settings={"hidden": [16384] * 60}), "does not fit"),
        (lambda path: edit_header(path, settings={"gamma": 2}), "gamma"),
        (lambda path: edit_header(path, spaces={}), "bad spaces"),
        (lambda path: edit_header(path, algorithm="os.system"), "files hold no code"),
        (lambda path: path.unlink(), "no checkpoint"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(saved, damage, fault):
    damage(saved)
    with pytest.raises(pg.UsageError, match=fault) as error:
        pg.load(saved)
    assert str(saved) in str(error.value)


def test_arrays_in_any_memory_order_survive(saved):
    transposed = np.arange(6.0).reshape(2, 3).T
    dataclasses.replace(Checkpoint.read(saved), arrays={"a": transposed}).write(saved)
    np.testing.assert_array_equal(Checkpoint.read(saved).arrays["a"], transposed)


def test_only_the_filled_part_of_a_replay_is_stored(tmp_path):
    agent_for("sac", noisy, buffer_size=1_000_000).learn(64).save(tmp_path / "agent")
    assert (tmp_path / "agent").stat().st_size < 20_000


def test_a_full_replay_can_be_given_more_room(tmp_path):
    agent_for("sac", lambda: Toy(length=99), n_envs=1, buffer_size=20).learn(32).save(tmp_path / "agent")
    replay = pg.load(tmp_path / "agent", Toy, algorithm=small("sac", buffer_size=50)).state.replay
    assert replay.rows.observation[0][:20].ravel().tolist() == list(range(12, 32))
    assert replay.cursor == replay.filled == 20
    with pytest.raises(pg.UsageError, match="buffer_size"):
        pg.load(tmp_path / "agent", Toy, algorithm=small("sac", buffer_size=10))


def test_a_replay_is_moved_out_of_its_checkpoint_and_not_copied(tmp_path):
    agent = agent_for("sac", noisy).learn(64)
    agent.save(tmp_path / "agent")
    saved = Checkpoint.read(tmp_path / "agent")
    assert_identical(pg.load(saved, noisy).state, agent.state)
    assert not [name for name in saved.arrays if ".replay.rows." in name]


def test_closing_does_not_change_what_is_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with agent_for("ppo", COMPILED) as agent:
        agent.learn(64).save("~/open")
    agent.save("~/closed")
    assert (tmp_path / "open").read_bytes() == (tmp_path / "closed").read_bytes()


def test_another_environments_spaces_are_refused(saved):
    with pytest.raises(pg.UsageError, match="made for the observation space"):
        pg.load(saved, "CartPole-v1")
    with pytest.raises(pg.UsageError, match="made for the observation space"):
        pg.evaluate(pg.load(saved), "CartPole-v1")


def test_the_users_own_parts_are_passed_again_and_never_stored(tmp_path):
    def network(n_inputs, key):
        return eqx.nn.MLP(n_inputs, 8, 8, 1, final_activation=jax.nn.tanh, key=key)

    algorithm = small("ppo", network=network, optimizer=optax.rmsprop, advantage=td)
    agent = pg.Agent(algorithm, noisy, n_envs=4, progress=False).learn(3000)
    assert pg.evaluate(agent, noisy).mean > 4.5
    agent.save(tmp_path / "agent")
    with pytest.raises(pg.UsageError, match=r"network=network.*algorithm=\.\.\."):
        pg.load(tmp_path / "agent")
    loaded = pg.load(tmp_path / "agent", noisy, algorithm=algorithm, progress=False)
    assert_identical(loaded.state, agent.state)
    assert loaded.learn(1).steps == agent.steps + 64


def test_acting_does_not_need_the_users_estimator(tmp_path):
    agent_for("ppo", noisy, advantage=td).save(tmp_path / "agent")
    assert pg.load(tmp_path / "agent").predict([0.0])[0] in (0, 1)
    with pytest.raises(pg.UsageError, match="advantage=td"):
        pg.load(tmp_path / "agent", noisy).learn(1)
