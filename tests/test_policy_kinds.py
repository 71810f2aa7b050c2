import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import policygrad as pg
from policygrad.envs.source import open_source
from policygrad.models.layers import patches

from support import agent_for, every_algorithm, last_metrics, rollouts, small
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


@pytest.mark.parametrize("recurrent", [False, True])
def test_frames_are_stacked_within_an_episode_and_images_stay_bytes(recurrent):
    def make():
        space = Dict(count=Discrete(9), image=Box(0, 255, (4, 5), np.uint8), level=Box(0, 9, (1,)))
        return Toy(
            space,
            observe=lambda it: {"count": it.t, "image": np.full((4, 5), it.t), "level": [it.t]},
            length=3,
        )

    algorithm = small("ppo", frame_stack=3, recurrent=recurrent)
    policy = algorithm.init_policy(jax.random.key(0), open_source(make).spaces)
    batches = [policy.as_seen(batch) for batch in rollouts(make, 1, 2, count=2, algorithm=algorithm)]
    batch = jax.tree.map(lambda *arrays: np.concatenate(arrays)[:, 0], *batches)
    for (count, image, level), expected in (
        (batch.observation, [[0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0]]),
        (batch.next_observation, [[0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 1]]),
    ):
        assert count.tolist() == image[..., 3, 4].tolist() == level.tolist() == expected
        assert image.dtype == np.uint8
    assert batch.memory.shape == (4, 16) if recurrent else batch.memory is None


@every_algorithm
def test_stacked_frames_let_every_algorithm_remember(name, tmp_path):
    agent_for(name, recall, frame_stack=3, learning_rate=0.03).learn(3000).save(tmp_path / "agent")
    assert pg.evaluate(pg.load(tmp_path / "agent"), recall).mean == 1


def test_a_clone_stacks_frames_as_acting_does():
    cues = np.arange(40) % 2
    observation = np.stack([2.0 * cues - 1, 0 * cues, 0 * cues], 1).reshape(-1, 1)
    logs = observation, np.repeat(cues, 3), np.repeat(np.arange(40), 3)
    clone = pg.clone(logs, recall, frame_stack=3, hidden=(16,), max_updates=300, progress=False)
    assert pg.evaluate(clone, recall).mean == 1
    with pytest.raises(pg.UsageError, match="needs two or more episodes"):
        pg.clone(logs[:2], recall, frame_stack=3)
