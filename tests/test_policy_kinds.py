import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import policygrad as pg
from policygrad.models.layers import patches

from support import agent_for, last_metrics
from toy_envs import Toy


def test_patches_make_a_convolution():
    rng = np.random.default_rng(0)
    images, kernel = rng.normal(size=(2, 11, 9, 3)).astype("f4"), rng.normal(size=(4, 4, 3, 5)).astype("f4")
    layout = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        images, kernel, (2, 2), "VALID", None, None, layout, precision="highest"
    )
    weight = kernel.reshape(2, 2, 2, 2, 3, 5).swapaxes(1, 2).reshape(-1, 5)
    np.testing.assert_allclose(np.asarray(patches(images, 4, 2)) @ weight, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "shape"), [("ppo", (3, 6, 6)), ("sac", (6, 6, 3))])
def test_a_pixel_task_is_learned(name, shape):
    def observe(env):
        env.side = env.np_random.integers(2)
        image = np.zeros(shape)
        image[1, 5 * env.side, 1] = 255
        return image

    def make():
        return Toy(
            Box(0, 255, shape, np.uint8),
            observe=observe,
            reward=lambda env, action: float(action == env.side),
        )

    agent = agent_for(name, make, learning_rate=2e-3, gamma=0.5, updates_per_step=0.2).learn(2500)
    assert pg.evaluate(agent, make).mean == 5


def recall():
    """Shows a cue at the start, and pays for repeating it two steps later."""

    def observe(env):
        if env.t == 0:
            env.cue = env.np_random.integers(2)
        return [2.0 * env.cue - 1 if env.t == 0 else 0.0]

    return Toy(
        observe=observe, reward=lambda env, a: float(env.t == 3 and a == env.cue), length=3, end=(True, False)
    )


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_a_recurrent_policy_remembers(name):
    agent = agent_for(name, recall, recurrent=True, n_steps=20).learn(8000)
    assert pg.evaluate(agent, recall).mean == 1
    state = None
    for t, observation in enumerate([[[-1.0], [1.0]], [[0.0], [0.0]], [[0.0], [0.0]]]):
        actions, state = agent.predict(observation, state, [t == 0] * 2, deterministic=True)
    assert actions.tolist() == [0, 1]


def test_training_replays_the_memory_that_acting_had():
    agent = agent_for("ppo", recall, recurrent=True, n_steps=20, learning_rate=1e-12, clip_range=1e-5)
    assert last_metrics(agent, 400)["clip_fraction"] == 0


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
