import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import policygrad as pg

from support import agent_for, assert_identical, every_algorithm
from toy_envs import MaskByMethod, MaskInInfo, Toy


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_masked_action_is_never_taken(name):
    def observe(env):
        first, second = env.np_random.integers([2, 3])
        return {
            "t": np.float32([env.t]),
            "action_mask": np.int8([first, 1 - first, *(np.arange(3) != second)]),
        }

    def reward(env, action):
        assert env.observation["action_mask"][[action[0], 2 + action[1]]].all()
        return float(action[1])

    def make():
        return Toy(
            Dict(t=Box(0, 9, (1,)), action_mask=MultiBinary(5)), MultiDiscrete([2, 3]), observe, reward
        )

    assert (
        pg.evaluate(agent_for(name, make, workers=None).learn(1500), make, 50).mean > 7.5
    )  # the best is 8.33


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(pg.UsageError, match="action_mask has 3 elements, but the actions have 2 choices"):
        agent_for("ppo", lambda: Toy(Dict(t=Discrete(2), action_mask=MultiBinary(3))))


@every_algorithm
def test_every_algorithm_honours_a_mask_in_the_info(name, tmp_path):
    agent_for(name, MaskInInfo).learn(300).save(tmp_path / "agent")
    agent = pg.load(tmp_path / "agent", env=MaskInInfo, workers=0, progress=False).learn(100)
    assert pg.evaluate(agent, MaskInInfo, deterministic=False).lengths.sum() == 100  # no illegal step raised


def test_a_mask_gives_the_same_run_however_it_comes():
    expected = agent_for("ppo", MaskInInfo).learn(256).policy
    for make in MaskInInfo, MaskByMethod:
        with agent_for("ppo", make, workers=1) as agent:
            assert_identical(agent.learn(256).policy, expected)
        for mode in AutoresetMode:
            agent = agent_for("ppo", SyncVectorEnv([make] * 4, autoreset_mode=mode)).learn(256)
            if mode is not AutoresetMode.NEXT_STEP:  # whose resets take rows of the rollout
                assert_identical(agent.policy, expected)


def test_predict_takes_the_mask_and_refuses_to_guess_it():
    agent = agent_for("ppo", MaskInInfo)
    for mask in [0, 1, 0, 0, 1], np.int8([0, 1, 0, 0, 1]), ([False, True], [False, False, True]):
        assert agent.predict([0.0], action_masks=mask)[0].tolist() == [1, 2]
    masks = [[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]]
    for batch in masks, np.array(masks):
        assert agent.predict([[0.0], [0.0]], action_masks=batch)[0].tolist() == [[1, 2], [0, 1]]
    assert agent.predict([[0.0]], action_masks=masks[:1])[0].tolist() == [[1, 2]]
    with pytest.raises(pg.UsageError, match="Pass action_masks="):
        agent.predict([0.0])
    with pytest.raises(pg.UsageError, match="each of the 5 choices"):
        agent.predict([0.0], action_masks=[1, 1])
    with pytest.raises(pg.UsageError, match="1 where a choice is legal"):
        agent.predict([0.0], action_masks=[0, -np.inf, 0, 0, -np.inf])
    with pytest.raises(pg.UsageError, match="needs a mask for each"):
        agent.predict([[0.0]] * 5, action_masks=masks[0])
    with pytest.raises(pg.UsageError, match="gave no info"):
        pg.evaluate(agent, Toy(action_space=MultiDiscrete([2, 3])))


def test_logs_need_no_mask_and_their_clone_honours_it(tmp_path):
    pg.record(agent_for("ppo", MaskInInfo), MaskInInfo, logs := tmp_path / "logs.csv")
    assert logs.read_text().startswith("episode,step,obs_0,action_0,action_1,")
    options = {"hidden": (16,), "max_updates": 32, "progress": False}
    assert pg.evaluate(pg.clone(logs, MaskInInfo, **options), MaskInInfo).lengths.sum() == 100
    env = MaskInInfo()
    unaware = pg.clone(
        logs, observation_space=env.observation_space, action_space=env.action_space, **options
    )
    assert pg.evaluate(unaware, MaskInInfo).lengths.sum() == 100
    assert pg.evaluate(unaware, MaskByMethod(), deterministic=False).lengths.sum() == 100
    pg.record(unaware, MaskInInfo, again := tmp_path / "again.csv")
    assert again.read_text().startswith("episode,step,obs_0,action_0,action_1,")
    assert pg.Agent(pg.PPO(n_steps=16), env, init=unaware, progress=False).learn(32).steps == 32


def test_a_mask_that_only_steps_give_is_not_ignored():
    class Late(gymnasium.Wrapper):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0]}

    for env in Late(Toy()), SyncVectorEnv([lambda: Late(Toy())]):
        with pytest.raises(pg.UsageError, match="Give it at reset too"):
            agent_for("ppo", env, n_envs=1).learn(1)


def test_taxi_is_masked():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    agent = agent_for("ppo", lambda: Strict(gymnasium.make("Taxi-v4"))).learn(500)
    assert (
        pg.evaluate(agent, "Taxi-v4", 2, deterministic=False).returns.min() >= -200
    )  # illegal moves cost 10
