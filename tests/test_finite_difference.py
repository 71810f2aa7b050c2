import itertools
import runpy
from pathlib import Path

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from hypothesis import strategies

import policygrad as pg
from policygrad.batch import Batch
from policygrad.envs.spaces import Spaces
from policygrad.maths.finite_differences import antithetic_points, central_gradient

import worked_mdp as worked
from support import assert_identical
from toy_envs import Toy, noisy

KEY = jax.random.key(0)


def tuner(controller, parameters, env, n_envs=None, **settings):
    algorithm = pg.FiniteDifference(controller=controller, parameters=parameters, **settings)
    return pg.Agent(algorithm, env, n_envs=n_envs, workers=0, progress=False)


def estimate(h, directions):
    """The gradient that one update follows, when each episode's return is the exact J of its parameters."""
    controller = {"controller": max, "parameters": [0] * 6, "directions": "coordinate"}
    algorithm = pg.FiniteDifference(perturbation=h, optimizer=optax.sgd, learning_rate=1, **controller)
    policy = algorithm.init_policy(KEY, Spaces(Discrete(3), Discrete(2))).with_theta(worked.LOGITS.ravel())
    state = algorithm.init(KEY, policy, None)
    if directions is not None:
        state = state._replace(directions=directions)
    tables = np.reshape(algorithm.explorer(state).thetas, (-1, 3, 2))
    returns = np.array([[pg.exact.evaluate(worked.MDP, worked.MDP.softmax(table)).j for table in tables]])
    yes = np.ones(returns.shape, bool)
    state, metrics = algorithm.update(state, Batch(None, None, returns, None, yes, ~yes, yes, yes), KEY)
    return (state.policy.parameters.reshape(3, 2) - worked.LOGITS) * metrics["return_spread"]


EVERY_SIGN = np.array(list(itertools.product([-1.0, 1.0], repeat=6)))  # so their mean is an expectation


@pytest.mark.parametrize("directions", [None, EVERY_SIGN], ids=["coordinate", "random"])
def test_the_error_is_of_second_order_in_h(directions, float64):
    errors = [np.abs(estimate(2.0**-power, directions) - worked.GRADIENT).max() for power in (5, 6, 14)]
    assert errors[0] / errors[1] == pytest.approx(4, abs=0.01)
    assert errors[2] < 1e-8


@hypothesis.given(strategies.integers(0, 2**32), strategies.floats(0.01, 10))
def test_a_quadratic_has_no_error_along_any_orthogonal_directions(seed, h):
    rng = np.random.default_rng(seed)
    (theta, slope), curvature = rng.normal(size=(2, 6)), rng.normal(size=(6, 6))
    directions = rng.uniform(0.5, 2) * np.linalg.qr(rng.normal(size=(6, 6)))[0]
    with jax.enable_x64():
        points = np.asarray(antithetic_points(theta, directions, h))
    gradient = central_gradient(points @ slope + ((points @ curvature) * points).sum(1), directions, h)
    np.testing.assert_allclose(gradient, slope + (curvature + curvature.T) @ theta, atol=1e-9)


def test_the_drawn_directions_favour_no_axis():
    directions = np.asarray(pg.FiniteDifference(n_directions=50_000).draw(KEY, 3))
    np.testing.assert_allclose(directions.T @ directions / 50_000, np.eye(3), atol=0.02)


def lucky():
    """The best action is 440, and luck outweighs it a hundredfold."""

    def reward(env, action):
        return 1e4 * env.np_random.normal() - abs(action[0] - 440)

    return Toy(action_space=Box(300, 500, (1,)), reward=reward, length=2)


@pytest.mark.parametrize("n_envs", [1, 3, 16])
def test_shared_random_numbers_cancel_luck(n_envs):
    agent = tuner(lambda parameters, _: parameters[0], [350], lucky, n_envs, scales=[50], decay_steps=3000)
    assert agent.learn(4000).policy.parameters[0] == pytest.approx(440, abs=3)


@pytest.mark.parametrize("directions", ["random", "coordinate"])
def test_parameters_of_very_different_sizes_are_tuned_through_python_branches(directions):
    def controller(parameters, observation):
        if observation[0] % 2:
            return 1000 * parameters[0]
        return np.array([parameters[1] / 1000])

    def make():
        return Toy(action_space=Box(-5, 5, (1,)), reward=lambda env, a: -abs(a[0] - env.t), length=2)

    agent = tuner(controller, [0.001, 2000], make, directions=directions, n_directions=2, decay_steps=1200)
    np.testing.assert_allclose(agent.learn(1600).policy.parameters, [0.002, 1000], rtol=0.05)


def test_only_training_perturbs_the_parameters():
    seen = []

    def controller(parameters, observation):
        seen.append(tuple(parameters))
        return 400

    agent = tuner(controller, [1, 8], lucky, directions="coordinate", perturbation=0.25).learn(1)
    assert set(seen) == {(1.25, 8), (0.75, 8), (1, 10), (1, 6)}
    seen.clear()
    for deterministic in (False, True):
        assert agent.predict(np.zeros((5, 1)), deterministic=deterministic)[1] is None
        pg.evaluate(agent, lucky, 3, deterministic=deterministic)
    assert set(seen) == {(1, 8)}


@pytest.mark.parametrize("recurrent", [False, True])
def test_each_episode_of_a_network_has_its_own_parameters_and_no_noise(recurrent):
    def make():
        return Toy(action_space=Box(-9, 9, (2,)))

    algorithm = pg.FiniteDifference(hidden=(3,), recurrent=recurrent, n_directions=2)
    agent = pg.Agent(algorithm, make, n_envs=3, workers=0, progress=False)
    batch, _ = agent._trainer._collect()
    act = jax.jit(lambda theta, *rest: agent.policy.with_theta(theta).act(*rest, KEY, False))
    for column, theta in enumerate(algorithm.explorer(agent.state).thetas):
        memory = agent.policy.initial_memory([0])
        for t in range(5):
            action, memory = act(theta, memory, (np.float32([[t]]),), np.array([t == 0]))
            np.testing.assert_allclose(batch.action[t, column], action[0], atol=1e-6)


def test_a_controller_sees_and_gives_the_environments_own_values():
    observed = Dict(level=Box(-np.inf, np.inf, (), np.float64), mode=Discrete(3, start=-1))
    acted = Tuple([MultiDiscrete([2, 3], start=[5, -3]), Box(300, 500, (2,))])
    shown, seen, taken = [], [], []

    def observe(env):
        value = {"level": np.array(1e9 + env.t), "mode": env.t % 3 - 1}
        if env.t < env.limit:
            shown.append((1e9 + env.t, value["mode"]))
        return value

    def controller(parameters, observation):
        seen.append((float(observation["level"]), int(observation["mode"])))
        return [6, -2], [450, 9000]

    def make():
        def reward(env, action):
            taken.append((*action[0], *action[1]))
            return 0

        return Toy(observed, acted, observe, reward, length=lambda env: env.np_random.integers(1, 6))

    agent = tuner(controller, [0], make, n_envs=5)
    shown.clear()
    agent.learn(1)
    assert sorted(seen) == sorted(shown)  # and so it is never called for an episode that has ended
    assert set(taken) == {(6, -2, 450, 500)}


def with_if(parameters, observation):
    return 1 if np.dot(parameters, observation) > 0 else 0


def with_jax(parameters, observation):
    return jnp.where(jnp.dot(parameters, observation) > 0, 1, 0)


def with_both(parameters, observation):
    return 1 if jnp.dot(parameters, observation) > 0 else 0


@pytest.mark.parametrize("env", ["CartPole-v1", "jax:CartPole-v1"])
def test_numpy_and_jax_controllers_learn_alike(env):
    first, *others = (
        tuner(controller, [0, 0, 1, 0], env, n_steps=60, n_directions=2).learn(500)
        for controller in (with_if, with_jax, with_both)
    )
    assert first.policy.parameters[3] > 0  # damping
    for other in others:
        assert_identical(other.state, first.state)


def test_a_checkpoint_keeps_the_parameters_and_asks_for_the_function(tmp_path):
    agent = tuner(with_if, [-1], noisy, learning_rate=0.3, perturbation=1).learn(1000)
    agent.save(tmp_path / "agent")
    bare = pg.load(tmp_path / "agent")
    assert bare.policy.parameters == agent.policy.parameters > 0
    with pytest.raises(pg.UsageError, match=r"controller=with_if.*algorithm=\.\.\."):
        bare.predict([1.0])
    assert pg.Agent(agent.algorithm, noisy, init=bare, workers=0).predict([1.0])[0] == 1
    resumed = pg.load(tmp_path / "agent", noisy, algorithm=agent.algorithm, workers=0, progress=False)
    assert_identical(resumed.learn(200).state, agent.learn(200).state)
    assert pg.evaluate(resumed, noisy).mean == 5


@pytest.mark.parametrize(
    ("space", "action", "message"),
    [
        (Discrete(2), 2, r"was 2.0, which is not in Discrete\(2\)"),
        (Discrete(2), 0.5, "was 0.5"),
        (Discrete(2), "left", "returned 'left'"),
        (Box(-1, 1, (2,)), 0.5, "returned 0.5, which does not fit"),
        (Box(-1, 1, (1,)), np.nan, r"was \[nan\].* parameters .* observation \[0.\]"),
        (Box(-1, 1, (1,)), None, "returned None"),
    ],
)
def test_an_illegal_action_is_named_before_the_environment_gets_it(space, action, message):
    env = Toy(action_space=space)
    with pytest.raises(pg.UsageError, match=message):
        tuner(lambda parameters, observation: action, [1], env).learn(1)
    assert env.total_steps == 0


def test_the_controllers_own_exception_reaches_the_caller():
    with pytest.raises(KeyError, match="gain"):
        tuner(lambda parameters, observation: {}["gain"], [1], Toy).learn(1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"controller": with_if}, "Give both"),
        ({"parameters": [1]}, "Give both"),
        ({"controller": with_if, "parameters": [np.nan]}, "parameters cannot be"),
        ({"controller": with_if, "parameters": [1, 2], "scales": [1]}, "1 scales for 2 parameters"),
        ({"controller": with_if, "parameters": [1], "scales": [0]}, "scales cannot be"),
        ({"directions": "coordinate", "hidden": (64, 64)}, "4,418 parameters"),
        ({"n_steps": 10**9}, "GB"),
        ({"n_steps": 1, "n_directions": 2000, "hidden": (1000, 1000)}, "the limit is 8 GB"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(pg.UsageError, match=message):
        pg.Agent(pg.FiniteDifference(**settings), Toy)


def test_the_example_improves_its_controller():
    before, after = runpy.run_path(Path(__file__).parents[1] / "examples" / "tune_controller.py")["main"]()
    assert after.mean > before.mean + 200
