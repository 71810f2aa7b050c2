import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

import policygrad as pg

from support import agent_for, assert_identical, last_metrics
from toy_envs import Toy


def mixed():
    """Pays at most 1000 a step, for the choice 2 and the amount 0.5."""

    def reward(env, action):
        return 1000 * (float(action[1] == 2) - abs(float(action[0][0]) - 0.5))

    return Toy(action_space=Tuple([Box(-1, 1, (1,)), Discrete(3)]), observe=lambda env: [1.0], reward=reward)


@pytest.mark.parametrize("settings", [{"critic": "q"}, {"shared_backbone": True}], ids=["q", "shared"])
def test_each_critic_teaches_a_mixed_action_and_learns_its_value(settings, tmp_path):
    agent = agent_for("a2c", mixed, gamma=0.5, **settings)
    metrics = last_metrics(agent, 12_000)
    amount, choice = agent.predict([1.0], deterministic=True)[0]
    assert choice == 2 and np.abs(amount - 0.5) < 0.15
    assert metrics["value"] == pytest.approx(metrics["return"] / 5 / (1 - 0.5), rel=0.15)
    agent.save(tmp_path / "agent")
    assert_identical(pg.load(tmp_path / "agent", mixed, workers=0).state, agent.state)


@pytest.mark.parametrize("setting", ["shared_backbone", "recurrent"])
def test_a_q_critic_refuses_what_it_cannot_do(setting):
    with pytest.raises(pg.UsageError, match=f'critic="v".*{setting}'):
        agent_for("a2c", Toy, critic="q", **{setting: True})
