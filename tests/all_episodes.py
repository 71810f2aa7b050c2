"""Every episode of a small MDP with its probability, and networks that are plain tables."""

import itertools

import equinox as eqx
import jax
import numpy as np
from gymnasium.spaces import Discrete

import policygrad as pg
from policygrad.algorithms.common.base import Plan
from policygrad.batch import Batch
from policygrad.envs.spaces import Spaces
from policygrad.maths.statistics import Moments

SPACES = Spaces(Discrete(3), Discrete(2))
TABULAR = {"hidden": (), "gamma": 0.9, "outer_discount": True}


def episodes(mdp, policy, horizon, truncated=False):
    """A batch with a column for each path, and their probabilities. Rows in a terminal state are masked."""
    steps = [range(mdp.n_states), range(mdp.n_actions)] * horizon
    paths = np.array(list(itertools.product(*steps, range(mdp.n_states if truncated else 1)))).T
    state, action, following = paths[:-1:2], paths[1::2], paths[2::2]
    moves = mdp.transitions[state, action, following]
    probability = (
        mdp.start[state[0]] * policy[state, action].prod(0) * moves[: horizon - (not truncated)].prod(0)
    )
    time, mask = np.indices(state.shape)[0], ~mdp.terminal[state]
    last = time == horizon - 1
    terminated = mask & (mdp.terminal[following] | (last & (not truncated)))
    reward = np.where(mask, mdp.rewards[state, action], 777)
    ends = terminated, mask & last & ~terminated
    return Batch((state,), action[..., None] * 1.0, reward, (following,), *ends, time == 0, mask), probability


def groups(batch, probability, size):
    """Every batch of `size` independent episodes, along a new first axis, and their probabilities."""
    columns = np.indices([len(probability)] * size).reshape(size, -1).T
    return jax.tree.map(lambda array: array[:, columns].swapaxes(0, 1), batch), probability[columns].prod(1)


def random_state(algorithm, spaces, seed=0):
    """Random weights in float64, which leave every baseline far from the truth."""

    def init():
        key = jax.random.key(0)
        return algorithm.init(key, algorithm.init_policy(key, spaces), Plan(1, 1, 1))

    rng = np.random.default_rng(seed)
    state = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape) / 2, jax.eval_shape(init))
    critic = state.critic and state.critic._replace(scale=Moments(0.5, 4.0, 1.0))
    return state._replace(critic=critic)


def with_logits(policy, logits):
    head = lambda it: (it.actor.network.head.weight, it.actor.network.head.bias)  # noqa: E731
    return eqx.tree_at(head, policy, (logits, np.zeros(2)))


def tabular_state(logits):
    """It has every critic, so that it serves any of REINFORCE's baselines."""
    state = random_state(pg.Reinforce(**TABULAR, baseline="action-dependent"), SPACES)
    return state._replace(policy=with_logits(state.policy, logits))


def table(gradient):
    return gradient.network.head.weight


def random_problem(seed):
    """An MDP whose episodes end in state 2, so that they differ in length, and two tables of logits."""
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 2)), rng.normal(size=(3, 2))
    transitions[2], rewards[2] = [0, 0, 1], 0
    return pg.exact.MDP(transitions, rewards, [0.7, 0.3, 0], 0.9), *rng.normal(size=(2, 3, 2))


def assert_exact(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)
