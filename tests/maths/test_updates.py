import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from scipy import special

import policygrad as pg
from policygrad.algorithms.common.on_policy import Samples
from policygrad.algorithms.common.trust_region import LocalModel
from policygrad.algorithms.ppo import clipped_surrogate
from policygrad.algorithms.sac import temperature_loss
from policygrad.envs.spaces import Spaces
from policygrad.maths.trust_region import backtrack, conjugate_gradient, natural_step

from support import agent_for, arrays, last_metrics
from toy_envs import Toy


@pytest.mark.parametrize(
    ("advantage", "ratio", "slope"),
    [(1, 0.5, 1), (1, 1, 1), (1, 1.5, 0), (-1, 0.5, 0), (-1, 1, -1), (-1, 1.5, -1)],
)
def test_the_slope_of_the_clipped_surrogate(advantage, ratio, slope):
    assert jax.grad(clipped_surrogate)(float(ratio), float(advantage), 0.2) == slope


def actor_and_samples(algorithm):
    """A mixed-action actor in float64, with random weights, and samples that it drew."""
    rng = np.random.default_rng(0)
    policy = algorithm.init_policy(
        jax.random.key(0), Spaces(Box(-1, 1, (2,)), Tuple([Box(-1, 1, (1,)), Discrete(3)]))
    )
    actor = jax.tree.map(lambda leaf: jnp.asarray(rng.normal(size=leaf.shape) / 2), policy.actor)
    inputs = policy.inputs((rng.normal(size=(10, 3, 2)),))
    old = actor(inputs)
    action = old.sample(jax.random.key(1))
    advantage, target = rng.normal(size=(2, 10, 3))
    return actor, Samples(
        inputs, action, old, old.log_prob(action), advantage, rng.random((10, 3)) < 0.8, target
    )


def test_the_trust_region_step_matches_dense_algebra(float64):
    actor, samples = actor_and_samples(pg.TRPO(hidden=(3,)))
    model = LocalModel(actor, samples)
    size = len(model.theta)
    dense = jax.jit(jax.hessian(model.kl))(model.theta) + 0.1 * np.eye(size)
    product = jax.jit(model.fisher(0.1))
    gradient = jax.jit(jax.grad(model.surrogate))(model.theta, samples.advantage)
    np.testing.assert_allclose(jax.vmap(product)(np.eye(size)), dense, atol=1e-12)
    np.testing.assert_allclose(
        conjugate_gradient(product, gradient, 100), np.linalg.solve(dense, gradient), atol=1e-9
    )
    for iterations in (3, 100):
        step = natural_step(product, gradient, 0.01, iterations)
        assert step @ dense @ step / 2 == pytest.approx(0.01)
    assert not natural_step(product, 0 * gradient, 0.01, 10).any()


def test_backtracking_takes_the_first_acceptable_step_or_none():
    step, rejected = backtrack(lambda step: step[0] < 0.2, jnp.ones(1), 10, 0.5)
    assert (step[0], rejected) == (0.125, 3)
    step, rejected = backtrack(lambda step: step[0] < 0, jnp.full(1, jnp.nan), 10, 0.5)
    assert (step[0], rejected) == (0, 10)


def test_a_shared_backbone_gets_the_sum_of_both_gradients(float64):
    both = pg.PPO(hidden=(3,), shared_backbone=True)
    actor, samples = actor_and_samples(both)

    def gradient(algorithm, samples):
        return jax.jit(jax.grad(lambda actor: algorithm.loss(actor, samples)[0]))(actor)

    of_policy = gradient(dataclasses.replace(both, vf_coef=0), samples)
    of_value = gradient(both, samples._replace(advantage=0 * samples.advantage))
    for total, first, second in zip(
        *map(arrays, (gradient(both, samples), of_policy, of_value)), strict=True
    ):
        np.testing.assert_allclose(total, first + second, atol=1e-12)
    assert not any(array.any() for array in arrays((of_policy.value_head, of_value.network.head)))
    assert all(array.any() for array in arrays((of_policy.network.trunk, of_value.network.trunk)))


def test_the_temperature_rises_while_entropy_is_below_its_target():
    assert jax.grad(temperature_loss)(0.0, -2.0, -1.0) < 0 < jax.grad(temperature_loss)(0.0, 0.0, -1.0)


def test_sac_finds_the_soft_optimum():
    """At temperature T, p is softmax(r / T), and V is T logsumexp(r / T) / (1 - gamma)."""
    best = special.softmax(np.array([-1, 1]) / 2)
    entropy = -best @ np.log(best)
    agent = agent_for(
        "sac",
        lambda: Toy(observe=lambda env: [0.0], reward=lambda env, action: 2.0 * action - 1),
        gamma=0.5,
        n_step=1,
        target_entropy=entropy,
        initial_temperature=1.0,
        learning_rate=1e-3,
        critic_learning_rate=3e-3,
    )
    metrics = last_metrics(agent, 8000)
    assert metrics["temperature"] == pytest.approx(2, abs=0.1)
    assert agent.predict(np.zeros((5000, 1)))[0].mean() == pytest.approx(best[1], abs=0.03)
    value = 2 * special.logsumexp(np.array([-1, 1]) / 2) / (1 - 0.5)
    assert metrics["value"] + 2 * entropy == pytest.approx(
        value, abs=0.5
    )  # a mean Q, over 32 replayed rewards
