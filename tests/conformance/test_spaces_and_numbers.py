import functools
import itertools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import policygrad as pg
from policygrad.envs.spaces import Spaces

from support import agent_for, all_finite, arrays, assert_identical, every_algorithm, last_metrics, small
from toy_envs import Toy, noisy

LARGEST = np.finfo(np.float32).max
ODD_SPACES = {
    "multi_discrete": MultiDiscrete([[2, 3], [4, 5]]),
    "multi_binary": MultiBinary((2, 3)),
    "matrix": Box(-1, 1, (2, 3)),
    "scalar": Box(-1, 1, ()),
    "unbounded": Box(np.float32([-np.inf, 0, -LARGEST, -np.inf]), np.float32([np.inf, np.inf, LARGEST, -5])),
    "float64": Box(0.1, 0.3, (2,), np.float64),
    "integers": Box(-3, 3, (2,), np.int32),
}


def echo(space):
    """Acts in `space`, and observes it too. `Toy` asserts that every action is legal."""
    observed = Box(-1, 1, (4,)) if space is ODD_SPACES["unbounded"] else space
    observed.seed(0)
    return Toy(observed, space, observe=lambda env: observed.sample())


@every_algorithm
def test_a_discrete_space_may_start_below_zero(name):
    space = Discrete(3, start=-1)
    agent = agent_for(
        name, lambda: Toy(space, space, lambda env: env.t % 3 - 1, lambda env, a: float(a == -1))
    )
    assert agent.learn(4000).predict(np.array([-1, 0, 1]), deterministic=True)[0].tolist() == [-1, -1, -1]


@every_algorithm
def test_every_kind_of_space_at_once(name):
    kinds = {key: space for key, space in ODD_SPACES.items() if key != "unbounded"}
    observed, acted = Dict(kinds, seed=0), Tuple([Dict(kinds), ODD_SPACES["unbounded"]])
    agent = agent_for(name, lambda: Toy(observed, acted, lambda env: observed.sample())).learn(200)
    action, _ = agent.predict(observed.sample())
    assert acted.contains(action) and np.isfinite(action[1]).all() and all_finite(agent.policy)
    assert all((action[0][key].shape, action[0][key].dtype) == (s.shape, s.dtype) for key, s in kinds.items())


@pytest.mark.parametrize("kind", ODD_SPACES)
def test_actions_have_the_exact_shape_and_type(kind, tmp_path):
    space = ODD_SPACES[kind]
    env = echo(space)
    pg.evaluate(agent := agent_for("ppo", env, n_envs=1), env, 2, deterministic=False)
    agent.save(tmp_path / "agent")
    loaded, observation = pg.load(tmp_path / "agent"), env.observation_space.sample()
    one, batch = loaded.predict(observation)[0], loaded.predict(np.stack([observation] * 7))[0]
    assert (one.shape, one.dtype, batch.shape) == (space.shape, space.dtype, (7, *space.shape))
    assert space.contains(one)


@pytest.mark.parametrize(
    ("kind", "entropy"), [("multi_discrete", np.log(120)), ("multi_binary", 6 * np.log(2))]
)
def test_a_new_policy_is_uniform(kind, entropy):
    policy = small("ppo").init_policy(jax.random.key(0), Spaces(Box(-1, 1, (1,)), ODD_SPACES[kind]))
    assert policy.actor(policy.inputs((np.zeros((1, 1), "f4"),))).entropy()[0] == pytest.approx(
        entropy, abs=1e-5
    )


def aim(low, high):
    def reward(env, action):
        return -abs(2 * (float(action[0]) - low) / (high - low) - 1 - 0.5)

    return Toy(action_space=Box(low, high, (1,), np.float64), reward=reward)


@every_algorithm
def test_action_units_do_not_change_learning(name):
    near, far = (agent_for(name, functools.partial(aim, *it)).learn(4000) for it in [(-1, 1), (300, 500)])
    assert near.predict([2.0], deterministic=True)[0][0] == pytest.approx(0.5, abs=0.2)
    assert far.predict([2.0], deterministic=True)[0][0] == pytest.approx(450, abs=20)


@pytest.mark.parametrize("squash", [False, True])
def test_the_first_ppo_ratio_is_one(squash):
    agent = agent_for(
        "ppo", functools.partial(aim, 300, 500), learning_rate=1e-12, clip_range=1e-5, squash=squash
    )
    metrics = last_metrics(agent, 200)
    assert metrics["clip_fraction"] == 0 and metrics["kl"] < 1e-9


def offset_signal(offset):
    return Toy(
        Box(-np.inf, np.inf, (1,), np.float64),
        Box(-1, 1, (1,), np.float64),
        observe=lambda env: offset + env.np_random.choice([-1.0, 1.0], 1),
        reward=lambda env, action: (env.observation[0] - offset) * action[0],
    )


@every_algorithm
def test_a_signal_of_one_on_a_billion_survives(name, tmp_path):
    agent_for(name, functools.partial(offset_signal, 1e9)).learn(4000).save(tmp_path / "agent")
    low, high = pg.load(tmp_path / "agent").predict(np.array([[1e9 - 1], [1e9 + 1]]), deterministic=True)[0]
    assert low < -0.3 and high > 0.3 and low.dtype == np.float64


@every_algorithm
def test_any_one_number_is_a_reward(name):
    def trained(convert):
        return (
            agent_for(name, lambda: Toy(reward=lambda env, action: convert(action + env.t))).learn(100).policy
        )

    for convert in (int, np.float32, lambda value: np.array([value])):
        assert_identical(trained(convert), trained(float))
    with pytest.raises(pg.UsageError, match="reward must be one number"):
        trained(lambda value: np.array([value, value]))


@every_algorithm
@pytest.mark.parametrize("n_steps", [65, 1])
def test_awkward_rollouts_and_zero_rewards_stay_finite(name, n_steps):
    agent = agent_for(name, Toy(reward=lambda env, action: 0.0), n_envs=1, n_steps=n_steps, batch_size=64)
    assert all_finite(agent.learn(130).state)


@every_algorithm
@pytest.mark.parametrize(("field", "value"), [("observation", np.nan), ("reward", np.inf)])
def test_a_number_that_is_not_finite_is_named_before_anything_changes(name, field, value):
    numbers = itertools.count()

    def make():
        is_faulty = next(numbers) == 2

        def signal(env, name):
            return value if is_faulty and env.total_steps == env.t == 37 and name == field else 1.0

        return Toy(
            observe=lambda e: [signal(e, "observation")], reward=lambda e, _: signal(e, "reward"), length=64
        )

    agent = agent_for(name, make, n_steps=64)
    before = arrays(agent.state)
    with pytest.raises(pg.UsageError, match=f"Environment 2 .* its {field} at step 37"):
        agent.learn(1000)
    assert_identical(agent.state, before)
    assert agent.steps == 0
    assert all_finite(agent.learn(100).state)


def test_a_compiled_environment_gets_the_same_error():
    class Explodes(pg.JaxEnv):
        observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

        def reset(self, key):
            return 0, np.zeros(1)

        def step(self, state, action, key):
            return state + 1, np.zeros(1), 1 / (36.0 - state), False, False, {}

    for n_steps in (16, 1024):  # one compiled loop, and one call for each rollout
        agent = agent_for("ppo", Explodes(), n_steps=n_steps)
        with pytest.raises(pg.UsageError, match=r"Environment 0 .* its reward at step 37"):
            agent.learn(1000)
        assert all_finite(agent.state)


def test_an_observation_of_the_wrong_shape_is_refused():
    with pytest.raises(pg.UsageError, match=r"shape \(1,\), but its space says \(3,\)"):
        agent_for("ppo", lambda: Toy(Box(-9, 9, (3,))))


def test_a_discrete_observation_outside_its_space_is_refused():
    with pytest.raises(pg.UsageError, match=r"outside Discrete\(3\)"):
        agent_for("ppo", lambda: Toy(Discrete(3), observe=lambda env: env.t)).learn(1)


def test_numbers_finer_than_their_space_declares_survive():
    def make():
        env = gymnasium.Wrapper(offset_signal(1e9))
        env.observation_space = Box(-np.inf, np.inf, (1,), np.float32)
        return env

    assert pg.evaluate(agent_for("ppo", make).learn(4000), make).mean > 3


def test_an_unsupported_space_is_refused():
    with pytest.raises(pg.UsageError, match="Text"):
        agent_for("ppo", lambda: Toy(gymnasium.spaces.Text(5)))


@every_algorithm
def test_saturated_logits_give_a_finite_step(name):
    agent = agent_for(name, noisy).learn(64)
    if not hasattr(agent.policy, "actor"):
        pytest.skip("no logits")
    leaves = agent._trainer.learner._leaves
    bias = agent.state.policy.actor.network.head.bias
    leaves[next(i for i, leaf in enumerate(leaves) if leaf is bias)] = bias * 0 + np.float32([30, -30])
    assert all_finite(agent.learn(500).state)


def test_a_failed_line_search_restores_the_actor_and_is_counted():
    agent = agent_for("trpo", lambda: Toy(reward=lambda env, action: 0.0))
    before = arrays(agent.policy.actor)
    metrics = last_metrics(agent, 3 * 64)
    assert (metrics["rejected_updates"], metrics["backtracks"], metrics["kl"]) == (3, 10, 0)
    assert_identical(agent.policy.actor, before)
