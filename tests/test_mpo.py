import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import policygrad as pg
from policygrad.algorithms.common.off_policy import Critics, Samples
from policygrad.algorithms.mpo import matched_samples
from policygrad.envs.spaces import Spaces
from policygrad.maths.distributions import IMPOSSIBLE, Gaussian
from policygrad.maths.tilting import tilt, tilt_within

from support import agent_for, last_metrics
from toy_envs import Toy

STATES = 3
ALL = np.ones(STATES, bool)
tilt_within = jax.jit(tilt_within)


def mixed_problem(seed):
    """Four samples and two factors of three choices; and Q and p of the 36 whole actions, [state, action]."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(4, STATES, 2, 3))
    prior = rng.dirichlet(np.ones(3), (STATES, 2))
    q = (values[:, :, 0, :, None] + values[:, :, 1, None, :]).swapaxes(0, 1)
    p = np.broadcast_to(prior[:, None, 0, :, None] * prior[:, None, 1, None, :] / 4, q.shape)
    return values, np.log(prior), q.reshape(STATES, -1), p.reshape(STATES, -1)


def test_the_factored_target_is_the_tilt_of_whole_actions(float64):
    values, log_prior, q, p = mixed_problem(0)
    target, whole = jax.jit(tilt)(values, log_prior, 0.7), pg.exact.tilted(p, q, 0.7)
    np.testing.assert_allclose(target.kl, special.rel_entr(whole, p).sum(1))
    whole = whole.reshape(STATES, 4, 3, 3)
    np.testing.assert_allclose(target.weights.T, whole.sum((2, 3)))
    np.testing.assert_allclose(target.choices, np.stack([whole.sum((1, 3)), whole.sum((1, 2))], 1))


@given(st.integers(0, 2**32), st.sampled_from([0.1, 0.01, 0.5]), st.sampled_from([1, 1e-5, 1e6]))
def test_the_temperature_minimises_the_dual_and_the_kl_meets_its_limit(seed, max_kl, unit):
    values, log_prior, q, p = mixed_problem(seed)

    def dual(temperature):
        return temperature * (max_kl + special.logsumexp(q / temperature, 1, p).mean())

    target, temperature = tilt_within(unit * (values + 50), log_prior, ALL, max_kl)
    assert temperature / unit == pytest.approx(optimize.minimize_scalar(dual, bounds=(0.01, 99)).x, rel=2e-3)
    assert target.kl.mean() == pytest.approx(max_kl, rel=2e-3)


def test_a_limit_that_does_not_bind_gives_the_best_legal_choice():
    values, log_prior, *_ = mixed_problem(0)
    values[:], log_prior[:] = [0, 1, 2], [np.log(0.5), np.log(0.5), IMPOSSIBLE]
    target, _ = tilt_within(values, log_prior, ALL, 5.0)
    np.testing.assert_allclose(target.choices, np.broadcast_to([0, 1, 0], (STATES, 2, 3)), atol=1e-6)
    flat, _ = tilt_within(0 * values, log_prior, ALL, 5.0)
    np.testing.assert_allclose(flat.choices, np.exp(log_prior), atol=1e-6)


def test_samples_have_the_gaussians_own_moments():
    drawn = jax.jit(matched_samples, static_argnums=1)(
        Gaussian(jnp.array([3.0, -1]), jnp.log(jnp.array([2, 0.1]))), 5, jax.random.key(0)
    )
    np.testing.assert_allclose([drawn.mean(0), drawn.std(0)], [[3, -1], [2, 0.1]], rtol=1e-4)


class Known:
    """A critic of one state: Q = -(a - 1)^2 / 2 of the continuous part, plus the choice's own value."""

    CHOICES = np.array([0.0, 1.0, -2.0])

    def table(self, inputs, continuous):
        return (self.CHOICES - (continuous - 1) ** 2 / 2)[None, :, None]


def fitted(**settings):
    """The old and the new distribution, and the metrics, after many M-steps from one fixed old policy."""
    algorithm = pg.MPO(hidden=(), actor_tau=0, n_action_samples=200, dual_learning_rate=0.05, **settings)
    spaces = Spaces(Discrete(1), Tuple([Box(-np.inf, np.inf, (1,)), Discrete(3)]))

    @jax.jit
    def run(key):
        policy = algorithm.init_policy(key, spaces)
        bias = policy.actor.network.head.bias + jnp.array([0, 0, 1.0, 0, 0.5])
        actor = jax.tree.map(lambda leaf: bias if leaf.shape == bias.shape else leaf, policy.actor)
        samples = Samples(policy.inputs((jnp.zeros(1, int),)), None, jnp.ones(1, bool), None)

        def step(learned, decay_and_key):
            arguments = learned[1], Critics(Known(), None, None), samples, *decay_and_key
            *learned, metrics = algorithm.improve(policy.with_actor(learned[0]), *arguments)
            return learned, metrics

        schedule = jnp.linspace(20, 0, 2000), jax.random.split(key, 2000)
        (new, _), metrics = jax.lax.scan(step, [actor, algorithm.init_carry(actor)], schedule)
        return actor(samples.inputs), new(samples.inputs), jax.tree.map(lambda m: m[-500:].mean(), metrics)

    return jax.tree.map(lambda array: np.array(array, float).squeeze(), run(jax.random.key(0)))


def test_an_m_step_without_budgets_returns_the_target():
    old, new, metrics = fitted(target_kl=0.3, mean_kl=99, std_kl=99, discrete_kl=99)
    temperature, (mean, log_std) = metrics["temperature"], old.gaussian
    prior = special.softmax(old.categorical.logits)
    np.testing.assert_allclose(
        special.softmax(new.categorical.logits), pg.exact.tilted(prior, Known.CHOICES, temperature), atol=0.01
    )
    variance = 1 / (np.exp(-2 * log_std) + 1 / temperature)  # q is a product of two Gaussians
    shift = variance * (1 - mean) / temperature
    assert new.gaussian.mean == pytest.approx(mean + shift, abs=0.01)
    # The deviation is fitted about the old mean, so it stays wide while the mean is on its way.
    assert np.exp(2 * new.gaussian.log_std) == pytest.approx(variance + shift**2, rel=0.02)


def test_each_part_spends_its_own_budget_of_kl_from_the_old_policy():
    budgets = {"mean_kl": 0.01, "std_kl": 1e-4, "discrete_kl": 0.1}
    old, new, metrics = fitted(target_kl=0.6, **budgets)
    (mean, log_std), log_ratio = old.gaussian, old.gaussian.log_std - new.gaussian.log_std
    before, after = (special.softmax(it.categorical.logits) for it in (old, new))
    spent = {
        "mean_kl": ((new.gaussian.mean - mean) / np.exp(log_std)) ** 2 / 2,
        "std_kl": np.expm1(2 * log_ratio) / 2 - log_ratio,
        "discrete_kl": special.rel_entr(before, after).sum(),
    }
    assert spent["std_kl"] == pytest.approx(budgets.pop("std_kl"), rel=0.3)
    assert {name: spent[name] for name in budgets} == pytest.approx(budgets, rel=0.03)
    # Only with both KLs forward is the result a plain mixture of p and q.
    share = (after - before) / (pg.exact.tilted(before, Known.CHOICES, metrics["temperature"]) - before)
    np.testing.assert_allclose(share, share.mean(), rtol=0.02)


@pytest.mark.parametrize("squash", [False, True])
def test_it_learns_mixed_actions_and_keeps_a_saturated_mean_in_reach(squash):
    def reward(env, action):
        (inner, outer), choice = action
        return (choice == 2) - abs(inner - 0.25 * choice) + outer

    def make():
        return Toy(
            action_space=Tuple([Box(-1, 1, (2,)), Discrete(3)]), observe=lambda env: [0], reward=reward
        )

    agent = agent_for("mpo", make, squash=squash, state_dependent_std=squash, gamma=0.5)
    assert last_metrics(agent, 4000)["return"] > 5
    continuous, choice = agent.predict([0.0], deterministic=True)[0]
    assert choice == 2 and continuous == pytest.approx([0.5, 1], abs=0.15)
    outer = agent.policy.actor(agent.policy.inputs((np.zeros((1, 1), "f4"),))).gaussian.mean[0, 1]
    assert outer < (2.9 if squash else 1.4)
