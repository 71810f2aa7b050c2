import jax
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary
from jax.flatten_util import ravel_pytree

import policygrad as pg
from policygrad.algorithms.off_policy_pg import Played
from policygrad.envs.spaces import Spaces

from support import agent_for, assert_identical, last_metrics, small
from toy_envs import Toy, noisy


def paying(scale, offset):
    return lambda: Toy(
        reward=lambda env, action: offset + scale * (action == env.t % 2), length=2, end=(True, False)
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("reinforce", {"baseline": "optimal-per-coordinate", "returns": "full"}),
        ("reinforce", {"baseline": "mean", "line_search": True}),
        ("off-policy-pg", {"weights": "per-decision"}),
    ],
)
def test_the_size_of_the_rewards_does_not_matter(name, settings):
    for scale, offset in [(1e-5, 0), (1e5, -1e6)]:
        agent = agent_for(name, paying(scale, offset), **settings).learn(1500)
        assert agent.predict([[0.0], [1.0]], deterministic=True)[0].tolist() == [1, 0]


@pytest.mark.parametrize("name", ["reinforce", "off-policy-pg"])
def test_an_update_steps_along_the_estimate(name):
    plain = {"optimizer": optax.sgd, "max_grad_norm": None, "normalize_observations": False}
    agent = agent_for(name, noisy, n_epochs=1, kept_batches=1, **plain).learn(100)
    algorithm, (batch, _) = agent.algorithm, agent._trainer._collect()

    @jax.jit
    def step_and_estimate(state):
        policy, moved = state.policy, algorithm.update(state, batch, jax.random.key(0))[0].policy
        if name == "reinforce":
            estimate = algorithm.gradient(state, batch)
        else:
            estimate, _ = algorithm.gradient(
                policy, Played.by(policy, batch), state.critic.values(policy, batch)
            )
        return [ravel_pytree(it)[0] for it in (optax.tree.sub(moved.actor, policy.actor), estimate)]

    step, estimate = (it / np.linalg.norm(it) for it in step_and_estimate(agent.state))
    np.testing.assert_allclose(step, estimate, atol=1e-3)


def test_earlier_episodes_are_kept_and_count_for_less():
    agent = agent_for("off-policy-pg", paying(1, 0), weights="per-decision", n_epochs=1)
    rows = [last_metrics(agent, 1) for _ in range(6)]
    kept = [row["effective_sample_size"] / row["effective_share"] for row in rows]
    assert kept == pytest.approx([8, 16, 24, 32, 32, 32])
    assert rows[0]["effective_share"] > 0.999 > rows[-1]["effective_share"] > 0.5


def test_an_action_dependent_baseline_removes_the_noise_of_the_other_factors():
    def make():
        return Toy(action_space=MultiBinary(12), reward=lambda env, a: a.sum(), length=1, end=(True, False))

    settings = {"n_episodes": 32, "n_steps": 1, "critic_warmup": 10**6}
    agent = agent_for("reinforce", make, baseline="action-dependent", **settings).learn(1500)
    batch, _ = agent._trainer._collect()

    def variance(baseline):
        gradient = jax.vmap(small("reinforce", baseline=baseline).gradient, (None, 1))
        each = jax.jit(gradient)(agent.state, jax.tree.map(lambda array: array[:, :, None], batch))
        return each.network.head.bias.var(0).sum()

    assert variance("action-dependent") < variance("value") / 10


def test_a_recurrent_policy_recalls_a_cue():
    def observe(env):
        if env.t == 0:
            env.cue = env.np_random.integers(2)
        return [(2 * env.cue - 1) * (env.t == 0)]

    def make():
        return Toy(
            observe=observe,
            reward=lambda env, a: float(env.t == 2 and a == env.cue),
            length=2,
            end=(True, False),
        )

    assert (
        last_metrics(agent_for("off-policy-pg", make, recurrent=True, n_steps=2).learn(1500), 100)["return"]
        > 0.9
    )


def test_a_starting_policy_is_kept_through_the_warm_up_and_then_held_by_the_anchor():
    source = agent_for("reinforce", paying(1, 0)).learn(160)
    algorithm = small("reinforce", critic_warmup=160, anchor_coef=100, ent_coef=0.01)
    agent = pg.Agent(algorithm, paying(-1, 0), init=source, workers=0, progress=False).learn(160)
    assert_identical(agent.policy.actor, source.policy.actor)
    assert agent.learn(1500).predict([[0.0], [1.0]], deterministic=True)[0].tolist() == [1, 0]


def test_what_cannot_work_is_refused():
    with pytest.raises(pg.UsageError, match="at least 2"):
        pg.Reinforce(baseline="mean", n_episodes=1)
    with pytest.raises(pg.UsageError, match="predicts the reward to go"):
        pg.Reinforce(baseline="action-dependent", returns="full")
    with pytest.raises(pg.UsageError, match="must not exceed rho_cap"):
        pg.OffPolicyPG(trace_cap=2)
    screen = Spaces(Box(0, 255, (84, 84, 4), np.uint8), Discrete(4))
    with pytest.raises(pg.UsageError, match="Lower n_steps"):
        pg.Reinforce().plan(screen, None, 27_000)
    with pytest.raises(pg.UsageError, match="Lower n_steps"):
        pg.OffPolicyPG(kept_batches=10**6).plan(Spaces(Discrete(2), Discrete(2)), None, None)
