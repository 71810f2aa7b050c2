import json
import os

import av
import gymnasium
import numpy as np
import psutil
import pytest

import policygrad as pg
from policygrad.cli import main
from policygrad.envs.source import open_source
from policygrad.io.video_file import encoding

from exported import scrambled_agent
from support import run_python
from toy_envs import Toy


class Fading(Toy):
    """Its picture's red is 20 times its clock. The size is odd, which H.264 does not allow."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode="rgb_array", rate=10):
        super().__init__(
            reward=lambda env, action: env.np_random.random() + action,
            length=lambda env: env.np_random.integers(3, 9),
        )
        self.render_mode, self.metadata = render_mode, self.metadata | {"render_fps": rate}

    def render(self):
        return np.full((33, 47, 3), [20 * self.t, 60, 200], np.uint8)


gymnasium.register("Fading-v0", Fading, kwargs={"render_mode": None})
gymnasium.register("FadingWithoutMode-v0", lambda: Fading(None))


def agent_on(env):
    source = open_source(env)
    with source.resources:
        return scrambled_agent(pg.PPO(hidden=()), source.spaces.own_observation, source.spaces.action.space)


@pytest.fixture(scope="module")
def agent():
    return agent_on(Fading)


def watch(path):
    """The frames, and the seconds from the first to the last."""
    with path.open("rb") as file, av.open(file) as container:
        frames = list(container.decode(video=0))
        return np.array([frame.to_ndarray(format="rgb24") for frame in frames]), frames[-1].time


def clocks(frames):
    return np.round(frames[..., 0].mean((1, 2)) / 20).tolist()


@pytest.mark.parametrize(("name", "env"), [("a:b.mp4", "Fading-v0"), ("A.GIF", Fading)])
def test_the_film_shows_the_episodes_of_a_plain_evaluation(agent, name, env, tmp_path):
    options = {"episodes": 4, "seed": 3, "deterministic": False}
    result = pg.record_video(agent, env, tmp_path / name, **options)
    np.testing.assert_array_equal(result.returns, pg.evaluate(agent, env, **options).returns)
    frames, seconds = watch(tmp_path / name)
    assert clocks(frames) == [t for length in result.lengths for t in range(length + 1)]
    assert seconds == pytest.approx((len(frames) - 1) / 10)
    np.testing.assert_allclose(frames[-1, 0, 0, 1:], [60, 200], atol=4)


def test_a_fast_environment_is_filmed_in_real_time_and_only_up_to_the_cap(agent, tmp_path):
    env = Fading(rate=150)
    env.length = 1000
    env.render = lambda: np.full((8, 8, 3), 20 * (env.t % 12), np.uint8)
    with pytest.warns(UserWarning, match="stopped"):
        pg.record_video(agent, env, tmp_path / "a.gif", 1, max_steps=251)
    frames, seconds = watch(tmp_path / "a.gif")
    assert clocks(frames) == [t % 12 for t in [*range(0, 251, 3), 251]]
    assert seconds == pytest.approx(84 / 50)
    assert not env.closed


def test_a_compiled_task_is_drawn_by_its_gymnasium_twin(tmp_path):
    agent, seen = agent_on("jax:CartPole-v1"), []
    plain = pg.evaluate(agent, "jax:CartPole-v1", 2, watch=lambda _, batch: seen.append(batch))
    result = pg.record_video(agent, "jax:CartPole-v1", tmp_path / "a.gif", 2)
    np.testing.assert_array_equal(result.returns, plain.returns)
    frames, _ = watch(tmp_path / "a.gif")
    assert len(frames) == plain.lengths.sum() + 2
    with gymnasium.make("CartPole-v1", render_mode="rgb_array").unwrapped as twin:
        twin.state = seen[0].next_observation[0][plain.lengths[1] - 1, 1]
        assert abs(frames[-1].astype(int) - twin.render()).mean() < 0.02


def test_the_command_films_mujoco_with_no_screen(tmp_path):
    agent_on("InvertedPendulum-v5").save(saved := tmp_path / "agent.safetensors")
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    bare = {name: value for name, value in os.environ.items() if name not in unset}
    flags = "--env", "InvertedPendulum-v5", "--episodes", 1, "--max-steps", 3, "--json"
    output = run_python("-m", "policygrad", "eval", saved, *flags, "--video", tmp_path / "a.mp4", env=bare)
    frames, _ = watch(tmp_path / "a.mp4")
    assert frames.shape == (json.loads(output)["lengths"][0] + 1, 480, 480, 3)
    assert frames[0].std() > 10 and abs(frames[0].astype(int) - frames[-1]).max() > 50


def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_film(agent, tmp_path, capsys):
    agent.save(saved := tmp_path / "agent.safetensors")
    (file := tmp_path / "a.mp4").write_text("precious")
    command = ["eval", str(saved), "--env", "Fading-v0", "--episodes", "1", "--video", str(file)]
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err
    broken = Fading()
    broken.reward = lambda env, action: open(tmp_path / "the simulator's own file")  # noqa: PTH123, SIM115
    with pytest.raises(FileNotFoundError):
        pg.record_video(agent, broken, file, overwrite=True)
    assert file.read_text() == "precious" and len(list(tmp_path.iterdir())) == 2
    assert main([*command, "--overwrite"]) == 0
    assert clocks(watch(file)[0])[:3] == [0, 1, 2]


def draws_nothing():
    env = Fading()
    env.render = lambda: None
    return env


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (Fading, "a.avi", r"ends in \.mp4 or \.gif"),
        ("Noisy-v0", "a.mp4", "Noisy-v0 cannot be filmed"),
        (Fading(None), "a.mp4", 'made with render_mode="rgb_array"'),
        ("FadingWithoutMode-v0", "a.mp4", "must take the argument render_mode"),
        (gymnasium.vector.SyncVectorEnv([Fading]), "a.mp4", "a vector or a JAX environment"),
        (draws_nothing, "a.mp4", "must give uint8 .* but gave None"),
    ],
)
def test_what_cannot_be_filmed_is_refused_before_a_step(agent, env, name, message, tmp_path, monkeypatch):
    monkeypatch.delattr(Toy, "step")
    with pytest.raises(pg.UsageError, match=message):
        pg.record_video(agent, env, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_memory_does_not_grow_with_the_film(name, tmp_path):
    sizes = []
    with encoding(tmp_path / name, 30) as write:
        for count in range(400):
            write(np.full((240, 320, 3), count % 256, np.uint8))
            sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[100] < 0.2 * 300 * 240 * 320 * 3
