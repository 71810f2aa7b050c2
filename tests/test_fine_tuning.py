import numpy as np
import pytest
from gymnasium.spaces import Box

import policygrad as pg
from policygrad.agent import from_policy
from policygrad.cli import main

from support import agent_for, assert_identical, last_metrics, small
from toy_envs import Toy

OBSERVATIONS = np.linspace(999, 1001, 5)[:, None]


def aim_at(target):
    return lambda: Toy(
        action_space=Box(-1, 1, (1,)),
        observe=lambda env: 1000 + env.np_random.normal(size=1),
        reward=lambda env, action: -abs(float(action[0]) - target),
    )


@pytest.fixture(scope="module")
def source():
    return agent_for("ppo", aim_at(0.5), hidden=(8,), shared_backbone=True, adaptive_kl=None).learn(4000)


def tuned(name, source, env, **settings):
    return pg.Agent(small(name, **settings), env, init=source, n_envs=4, workers=0, progress=False)


def actions(agent):
    return agent.predict(OBSERVATIONS, deterministic=True)[0]


@pytest.mark.parametrize("name", ["ppo", "trpo", "sac", "mpo"])
def test_the_policy_is_kept_while_the_critic_warms_up_and_then_improves(name, source, tmp_path):
    agent = tuned(name, source, aim_at(0.0), critic_warmup=640, anchor_half_life=100).learn(640)
    np.testing.assert_array_equal(actions(agent), actions(source))
    agent.save(tmp_path / "agent")
    agent = pg.load(tmp_path / "agent", aim_at(0.0), workers=0, progress=False).learn(4000)
    assert (np.abs(actions(agent)) < actions(source) - 0.1).all()
    assert_identical(agent.policy.moments[:2], source.policy.moments[:2])


@pytest.mark.parametrize("name", ["ppo", "sac", "reinforce"])
def test_the_anchor_holds_the_policy_near_its_start(name, source):
    agent = tuned(name, source, aim_at(0.0), critic_warmup=0, anchor_coef=20).learn(4000)
    np.testing.assert_allclose(actions(agent), actions(source), atol=0.1)


def test_only_a_clone_gets_more_noise(source):
    clone = from_policy(source.algorithm, source.policy, None, 0)
    own, widened = (tuned("ppo", it, aim_at(0.0)).policy.actor.log_std for it in (source, clone))
    assert own == source.policy.actor.log_std < widened == np.float32(-1.6)


def test_the_horizon_lengthens_unless_the_user_has_set_it(source):
    assert pg.PPO().starting_from(source.algorithm).gamma == 0.999
    assert pg.PPO(gamma=pg.PPO().gamma).starting_from(source.algorithm).gamma == pg.PPO().gamma < 0.999


def test_a_warm_up_is_the_default(source):
    assert last_metrics(tuned("ppo", source, aim_at(0.0)), 1000)["kl"] < 1e-12


def test_what_cannot_go_on_from_the_policy_is_refused(source, tmp_path, capsys):
    with pytest.raises(pg.UsageError, match="recurrent=False"):
        tuned("ppo", source, aim_at(0.0), recurrent=True)
    with pytest.raises(pg.UsageError, match="made for the observation space"):
        tuned("ppo", source, "Pendulum-v1")
    from_policy(source.algorithm, source.policy, None, 0).save(tmp_path / "policy")
    assert main(["resume", str(tmp_path / "policy"), "--steps", "1"]) == 2
    assert "train --init" in capsys.readouterr().err


def test_the_best_evaluated_policy_is_kept_from_the_start_and_across_a_resume(source, tmp_path):
    # A negated advantage makes every update worse than the last.
    algorithm = small("ppo", critic_warmup=0, advantage=lambda batch, *_: -batch.reward)
    options = {"steps": 1024, "eval_every": 1, "eval_episodes": 2, "n_envs": 4, "progress": False}
    first = pg.train(algorithm, aim_at(0.5), tmp_path, init=source, **options)
    last = pg.resume(tmp_path, 1024, aim_at(0.5), algorithm=first.algorithm, progress=False)
    assert abs(actions(last) - 0.5).min() > 0.2
    np.testing.assert_array_equal(actions(pg.load(tmp_path / "best.safetensors")), actions(source))


def test_the_command_line_starts_from_a_run(tmp_path):
    first = pg.train(small("sac"), "Pendulum-v1", tmp_path / "first", steps=64, progress=False)
    flags = f"--init {tmp_path}/first --out {tmp_path}/second --steps 1 --n-steps 16 --critic-hidden 8"
    assert main(["train", "ppo", "Pendulum-v1", *flags.split()]) == 0
    assert_identical(pg.load(tmp_path / "second").policy.actor, first.policy.actor)
