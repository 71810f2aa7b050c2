"""An image in a Dict, a mixed action, a mask and a need for memory, from training to ONNX."""

import numpy as np
import onnxruntime
import pytest

import policygrad as pg

from support import small
from toy_envs import Courier


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_it_is_learned_saved_resumed_and_exported(name, tmp_path):
    algorithm = small(name, recurrent=True, learning_rate=2e-3, critic_learning_rate=2e-3, target_kl=0.03)
    pg.train(algorithm, Courier, tmp_path / "run", steps=4000, workers=0, progress=False)
    agent = pg.resume(tmp_path / "run", 4000, Courier, progress=False)
    assert agent.steps > 8000 and pg.evaluate(agent, Courier, 50).mean > 1.9  # 1.5 at most with no memory

    pg.export(tmp_path / "run", tmp_path / "policy.onnx")
    session, env, total = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), Courier(), 0
    state = np.zeros((1, 16), np.float32)
    for seed in range(50):
        observation, info = env.reset(seed=seed)
        for t in range(2):
            inputs = {f"observation.{key}": value[None] for key, value in observation.items()}
            inputs |= {"action_mask": info["action_mask"][None], "state": state, "episode_start": [t == 0]}
            door, throttle, state = session.run(["action.door", "action.throttle", "next_state"], inputs)
            observation, reward, *_, info = env.step({"door": door[0], "throttle": throttle[0]})
            total += reward
    assert total / 50 > 1.9
