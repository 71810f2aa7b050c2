import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import policygrad as pg
from policygrad.envs.source import names_a_module, open_source

from support import agent_for, assert_identical, rollouts, small
from toy_envs import Toy


@pytest.fixture
def ale():
    return pytest.importorskip("ale_py")


@pytest.fixture
def envpool():
    return pytest.importorskip("envpool")


@pytest.fixture
def playground():
    return pytest.importorskip("mujoco_playground")


def frames(env, seeds, steps=30):
    seen = [env.reset(seed=seeds)[0]]
    seen += [env.step(np.full(len(seeds), t % 2))[0] for t in range(steps)]
    return np.array(seen)


@pytest.mark.parametrize(("extra", "name"), [("ale", "ALE/Pong-v5"), ("envpool", "envpool:Acrobot-v1")])
def test_an_episode_depends_on_its_seed_alone_and_is_the_one_that_is_filmed(extra, name, request):
    request.getfixturevalue(extra)
    env = open_source(name).env
    pair, alone = frames(env, [2, 4]), frames(env, [4])
    assert (pair[:, 1] == alone[:, 0]).all() and (pair[:, 0] != pair[:, 1]).any()
    with env.filmed() as copy:
        seen = [copy.reset(seed=4)[0], *(copy.step(t % 2)[0] for t in range(30))]
        picture = copy.render()
    assert (np.array(seen) == alone[:, 0]).all()
    assert picture.dtype == np.uint8 and picture.shape[2] == 3 and picture.std() > 0


def test_atari_has_the_usual_frames_and_its_ids_own_stickiness(ale):
    for name, sticky in (("ALE/Pong-v5", 0.25), ("ale_py:PongNoFrameskip-v4", 0)):
        source = open_source(name)
        assert source.spaces.observation.space == Box(0, 255, (4, 84, 84), np.uint8)
        assert (source.time_limit, source.env._options["repeat_action_probability"]) == (27_000, sticky)
        before = source.env.reset(seed=[0])[1]["episode_frame_number"]
        assert source.env.step(np.zeros(1, int))[4]["episode_frame_number"] == before + 4


def test_atari_trains_resumes_and_is_scored_in_game_points(ale, tmp_path):
    """Each of Asterix's prizes is worth 50 points. Its games are cut to ten seconds here."""
    options = gymnasium.spec("ALE/Asterix-v5").kwargs | {"max_num_frames_per_episode": 600}
    gymnasium.register("ShortAsterix-v0", "ale_py.env:AtariEnv", kwargs=options)
    algorithm = small("ppo", n_steps=80, n_epochs=1, shared_backbone=True, learning_rate=1e-5)
    pg.train(algorithm, "ShortAsterix-v0", tmp_path, steps=100, n_envs=2, progress=False)
    agent = pg.resume(tmp_path, 200, progress=False)
    result = pg.evaluate(agent, "ShortAsterix-v0", 2, deterministic=False)
    assert not result.capped and agent.steps < 480  # the rows of resets are not counted
    for returns in (result.returns, agent._trainer.episodes.recent[:, 0]):
        assert returns.max() >= 50 and not (returns % 50).any()


def test_envpool_by_id_learns_and_repeats(envpool):
    first, second = (agent_for("ppo", "envpool:CartPole-v1").learn(4000) for _ in range(2))
    assert_identical(first.state, second.state)
    few, many = (pg.evaluate(first, "envpool:CartPole-v1", episodes) for episodes in (3, 12))
    assert few.returns.tolist() == many.returns[:3].tolist() and (many.returns == many.lengths).all()
    assert pg.evaluate(first, "CartPole-v1", 5).mean > 60


@pytest.mark.filterwarnings("error:EnvPool seeds")
def test_an_envpool_object_gives_its_own_transitions(envpool):
    def make():
        return envpool.make_gymnasium("CartPole-v1", num_envs=2, seed=5, max_episode_steps=4)

    assert open_source(make()).time_limit == 4
    (batch,), twin = rollouts(make(), 2, 12), make()
    twin.reset()
    expected = [twin.step(action[:, 0].astype(int))[0] for action in batch.action]
    assert (batch.next_observation[0] == expected).all() and not batch.terminated.any()
    assert batch.mask[:, 0].tolist() == [t % 5 != 4 for t in range(12)]
    assert batch.truncated[:, 0].tolist() == [t % 5 == 3 for t in range(12)]


def test_envpool_refusals(envpool):
    with pytest.raises(pg.UsageError, match="steps 2 of its 4 copies"):
        agent_for("ppo", envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))
    with pytest.raises(pg.UsageError, match="several players"):
        open_source("envpool:TicTacToe-v1")
    with pytest.raises(pg.UsageError, match="Did you mean CartPole-v1"):
        open_source("envpool:Cartpole-v1")


def test_playground_gives_its_own_transitions(playground):
    (batch,) = rollouts("playground:PendulumSwingup", 2, 1002)
    assert batch.truncated[:, 0].nonzero()[0].tolist() == [999] and not batch.terminated.any()
    assert (batch.next_observation[0][999] != batch.observation[0][1000]).any()

    # MuJoCo's own C engine swings the same way, from rest at the same angle.
    mujoco, task = pytest.importorskip("mujoco"), open_source("playground:PendulumSwingup").env.task
    data = mujoco.MjData(task.mj_model)
    data.qpos[0] = np.arctan2(*batch.observation[0][0, 0, :2])
    for action, observation in zip(np.asarray(batch.action)[:50], batch.next_observation[0], strict=False):
        data.ctrl[:] = action[0].clip(-1, 1)
        mujoco.mj_step(task.mj_model, data, task.n_substeps)
        assert observation[0, 2] == pytest.approx(data.qvel[0], abs=1e-3)


def test_playground_downloads_nothing(playground, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    with pytest.raises(pg.UsageError, match="downloads its robot"):
        open_source("playground:Go1JoystickFlatTerrain")
    with pytest.raises(pg.UsageError, match="Did you mean CheetahRun"):
        open_source("playground:cheetah-run")


def test_a_vector_environment_that_a_function_makes_is_open_until_the_agent_closes():
    made = gymnasium.vector.SyncVectorEnv([Toy] * 4)
    with agent_for("ppo", lambda: made):
        assert not made.closed
    assert made.closed


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [
        ("ale_py", "ALE/Unheard-v5", "atari"),
        ("envpool", "envpool:CartPole-v1", "envpool"),
        ("mujoco_playground", "playground:CheetahRun", "playground"),
    ],
)
def test_a_missing_extra_gives_its_install_line(module, name, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(pg.UsageError, match=rf"\[{extra}\]"):
        open_source(name)


@pytest.mark.parametrize("prefix", ["jax", "envpool", "playground"])
def test_a_prefix_cannot_smuggle_in_a_module(prefix, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    assert not names_a_module(f"{prefix}:planted:Env-v0") and names_a_module(f"{prefix}.planted:Env-v0")
    with pytest.raises(pg.UsageError):
        open_source(f"{prefix}:planted:Env-v0")


AMOUNTS = np.ones(2000)


class Pays(pg.JaxEnv):
    observation_space, action_space, max_episode_steps = Box(-1, 1, (1,)), Discrete(2), 4

    def reset(self, key):
        return 1000, jax.random.uniform(key, (1,))

    def step(self, state, action, key):
        reward = jax.lax.cond(state > 0, lambda: jax.numpy.asarray(AMOUNTS)[state], lambda: 0.0)
        return state + 1, np.zeros(1), reward, (action == 1) & (state > 1001), False, {}


def test_a_slow_reset_changes_no_result():
    slow = Pays()
    slow.slow_reset = True
    assert_identical(rollouts(slow, 3, 16), rollouts(Pays(), 3, 16))


def test_a_changed_global_array_is_compiled_again(monkeypatch):
    agent = agent_for("ppo", Toy)
    before = pg.evaluate(agent, Pays(), 1).mean
    monkeypatch.setitem(globals(), "AMOUNTS", 1.0 + (np.arange(2000) == 1001))
    assert pg.evaluate(agent, Pays(), 1).mean == before + 1


def test_a_mask_in_a_jax_environments_info_is_refused():
    class Masks(Pays):
        def step(self, state, action, key):
            return *super().step(state, action, key)[:5], {"action_mask": np.ones(2)}

    with pytest.raises(pg.UsageError, match="Make the observation a Dict"):
        agent_for("ppo", Masks())
