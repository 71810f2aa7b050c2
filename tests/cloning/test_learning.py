import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import policygrad as pg
from policygrad.cloning.examples import held_out_rows
from policygrad.cloning.likelihood import log_likelihoods
from policygrad.io.demonstrations.data_set import Demonstrations
from policygrad.maths.distributions import Distribution, Gaussian

from support import all_finite, assert_identical

LINE, HEATER = Box(-np.inf, np.inf, (1,), np.float64), Box(300, 500, (1,))


def clone(data, observation_space=LINE, action_space=HEATER, **settings):
    spaces = {"observation_space": observation_space, "action_space": action_space}
    settings = {"hidden": (), "learning_rate": 0.02, "max_updates": 2000} | settings
    return pg.clone(data, **spaces, progress=False, **settings)


def act(agent, observations):
    return agent.predict(np.reshape(observations, (-1, 1)), deterministic=True)[0].ravel()


def distribution(agent, observations):
    policy = agent.policy
    return policy.actor(policy.inputs(policy.spaces.encode([np.array(observations)])))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_an_action_on_a_bound_counts_by_the_mass_beyond_it():
    gaussian = Gaussian(jnp.array([0.4, 0.4, 0.4, -30]), jnp.full(4, np.log(0.5)))
    found = log_likelihoods(
        Distribution(gaussian, None), jnp.array([-1, 0.2, 1, 1]), jnp.array([-1, 0, 1, 1])
    )
    normal = stats.norm(0.4, 0.5)
    expected = [normal.logcdf(-1), normal.logpdf(0.2), normal.logsf(1), stats.norm(-30, 0.5).logsf(1)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_clipped_noisy_controller_is_recovered_in_its_own_units(rng):
    x = rng.normal(size=20_000)
    action = np.clip(400 + 150 * x + 20 * rng.normal(size=x.shape), 300, 500)  # half are on a bound
    agent = clone((x, action))
    np.testing.assert_allclose(act(agent, [-1, -0.5, 0, 0.5, 1]), [300, 325, 400, 475, 500], atol=2)
    assert 100 * np.exp(agent.policy.actor.log_std[0]) == pytest.approx(20, rel=0.06)
    least_error = np.sqrt(np.mean((np.clip(400 + 150 * x, 300, 500) - action) ** 2))
    assert agent.held_out_error == {"action_0": pytest.approx(least_error, rel=0.08)}
    assert_identical(agent.policy, clone((x, action)).policy)


def test_a_deterministic_controller_stops_at_the_least_deviation(rng):
    x = rng.uniform(-1, 1, 1000)
    action = 400 + 50 * x
    agent = clone((x, action))
    assert 100 * np.exp(agent.policy.actor.log_std[0]) == pytest.approx(0.01 * action.std(), rel=0.05)
    assert agent.held_out_error["action_0"] < 0.1


def test_actions_that_are_all_on_bounds_give_a_finite_loss_and_full_force(rng, tmp_path):
    x = rng.normal(size=1000)
    agent = clone((x, np.where(x > 0, 500, 300)), out=tmp_path)
    assert act(agent, [-0.5, 0.5]).tolist() == [300, 500] and all_finite(agent.policy)
    assert pl.read_csv(tmp_path / "metrics.csv")["held_out_loss"].is_finite().all()


def test_whole_numbers_in_a_box_stay_continuous(rng):
    x = rng.integers(-1, 2, 1000)
    assert act(clone((x, 400 + x)), [0.5]) == pytest.approx(400.5, abs=0.01)


def test_a_tabular_clone_has_the_frequencies_of_the_actions(rng):
    table = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    state = rng.integers(2, size=40_000)
    action = (rng.random((len(state), 1)) > table.cumsum(1)[state]).sum(1) - 1
    agent = clone((state, action), Discrete(2), Discrete(3, start=-1))
    np.testing.assert_allclose(distribution(agent, [0, 1]).categorical.table[:, 0], table, atol=0.025)
    assert agent.predict([0, 1], deterministic=True)[0].tolist() == [-1, 1]
    assert agent.held_out_error == {"action": pytest.approx(0.35, abs=0.03)}


def test_a_small_signal_on_a_large_offset_drives_an_unbounded_action_and_its_deviation(rng):
    x = rng.uniform(-1, 1, 20_000)
    action = 5000 + 800 * x + 2 * np.exp(x) * rng.normal(size=x.shape)
    settings = {"state_dependent_std": True, "min_std": 1e-4, "max_updates": 8000}
    agent = clone((1e9 + x, action), LINE, LINE, **settings)
    gaussian = distribution(agent, [[1e9 - 0.5], [1e9 + 0.5]]).gaussian
    np.testing.assert_allclose(gaussian.mean.ravel(), [4600, 5400], atol=1)
    np.testing.assert_allclose(np.exp(gaussian.log_std.ravel()), 2 * np.exp([-0.5, 0.5]), rtol=0.1)


def test_nested_spaces_with_an_image_a_mask_and_a_constant(rng):
    bright, x = rng.integers(2, size=300), rng.uniform(-1, 1, 300)
    observed = {
        "action_mask": np.tile([1, 0, 1], (300, 1)),
        "camera": np.broadcast_to(255 * bright[:, None, None], (300, 3, 3)),
        "x": np.stack([x, np.full(300, 20)], 1),
    }
    space = Dict(action_mask=MultiBinary(3), camera=Box(0, 255, (3, 3), np.uint8), x=Box(-30, 30, (2,)))
    settings = {"learning_rate": 3e-3, "batch_size": 32}
    agent = clone((observed, (2 * bright, x / 2)), space, Tuple([Discrete(3), Box(-1, 1, ())]), **settings)
    observed["x"][:, 1] += 1e-3  # what the logs never varied must not swamp the rest
    choice, push = agent.predict(observed, deterministic=True)[0]
    np.testing.assert_array_equal(choice, 2 * bright)
    np.testing.assert_allclose(push, x / 2, atol=0.03)
    assert list(agent.held_out_error) == ["action_0", "action_1"]


def test_a_recurrent_clone_remembers_the_start_of_an_episode(rng):
    cue = rng.integers(2, size=200)
    x = np.pad(2 * cue[:, None] - 1, [(0, 0), (0, 5)]).ravel()
    data = x, np.repeat(cue, 6), np.repeat(np.arange(200), 6)
    agent = clone(data, LINE, Discrete(2), hidden=(8,), recurrent=True, max_updates=300)
    assert agent.held_out_error == {"action": 0}
    action, state = agent.predict([[-1.0], [1.0]])
    for _ in range(5):
        action, state = agent.predict([[0.0], [0.0]], state, deterministic=True)
    assert action.tolist() == [0, 1]


def test_learning_noise_stops_early_and_keeps_the_best_policy(rng, tmp_path):
    data = rng.normal(size=(60, 1)), rng.uniform(300, 500, 60)
    agent = clone(data, hidden=(32,), max_updates=1e6, out=tmp_path)
    table = pl.read_csv(tmp_path / "metrics.csv")
    best = table["held_out_loss"].arg_min()
    assert best < len(table) - 1 < 30
    assert agent.held_out_error["action_0"] == pytest.approx(table["held_out_error_action_0"][best])
    rows = held_out_rows(Demonstrations([data[0]], [data[1]], None), 0.1, np.random.default_rng(0))
    error = np.sqrt(np.mean((act(pg.load(tmp_path), data[0][rows]) - data[1][rows]) ** 2))
    assert error == pytest.approx(agent.held_out_error["action_0"], rel=1e-4)


@given(st.lists(st.integers(1, 200), min_size=2, max_size=30), st.floats(0.01, 0.5))
def test_whole_episodes_are_held_out_and_never_most_of_the_steps(lengths, share):
    episode = np.repeat(np.arange(len(lengths)), lengths)
    rows = held_out_rows(Demonstrations([episode], [episode], episode), share, np.random.default_rng(0))
    assert 0 < rows.mean() <= 0.5 and not set(episode[rows]) & set(episode[~rows])
    assert rows.sum() < share * len(rows) + max(lengths)


@pytest.mark.parametrize(
    ("n_rows", "settings", "message"),
    [
        (1, {}, "at least two steps"),
        (5, {"recurrent": True}, "two or more episodes"),
        (5, {"squash": True}, "cannot be squashed"),
        (5, {"held_out": 0}, "held_out cannot be 0"),
        (5, {"hiden": (4,)}, "Did you mean hidden"),
        (5, {"action_space": None}, "both observation_space and action_space"),
    ],
)
def test_what_cannot_work_is_refused(n_rows, settings, message):
    with pytest.raises(pg.UsageError, match=message):
        clone((np.zeros(n_rows), np.full(n_rows, 400)), **settings)
