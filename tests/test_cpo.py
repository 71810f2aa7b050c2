import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import policygrad as pg
from policygrad.algorithms.common.cost_critic import Forecast, Totals

from support import agent_for, run_python
from toy_envs import Toy

CIRCLE = "policygrad.envs.circle:Circle-v0"
exactly = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "constrained.py"))


class Taxed(Toy):
    """Every step costs 1."""

    def step(self, action):
        return *super().step(action)[:4], {"cost": 1.0}


def test_an_environment_without_a_cost_is_refused():
    with pytest.raises(pg.UsageError, match=r'info\["cost"\]'):
        agent_for("cpo", "CartPole-v1").learn(1)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_cost_is_undiscounted_and_ends_at_the_time_limit_though_episodes_span_rollouts(mode):
    env = SyncVectorEnv([lambda: Taxed(observe=lambda env: [0.0], length=10)] * 4, autoreset_mode=mode)
    rows = list(agent_for("cpo", env, n_steps=7, cost_limit=3).iterate(8000))
    last = rows[-1]
    assert (last["cost"], last["cost_limit"]) == (10, 3)
    assert np.mean([row["cost_estimate"] for row in rows[3:]]) == pytest.approx(10, abs=0.1)
    assert 4 < last["cost_value"] < 7  # the mean of seven neighbours among 10, 9, ..., 1
    assert last["cost_explained_variance"] > 0.95  # only the time tells these states apart


def test_one_update_lands_on_the_limit():
    """The cost is paid a step after the choice. Any error in the gradient's scale would miss the limit."""
    transitions = np.broadcast_to(np.eye(2), (2, 2, 2))
    mdp, costs = pg.exact.MDP(transitions, np.zeros((2, 2)), [1, 0], 0.5), np.array([[0, 0], [1, 1]])
    algorithm = pg.CPO(
        hidden=(), gamma=0.5, advantage="monte-carlo", cost_limit=1.2, target_kl=0.1, n_steps=1000, n_epochs=1
    )
    agent = pg.Agent(algorithm, lambda: pg.exact.MDPEnv(mdp, 4, costs), workers=0, progress=False)
    assert exactly.exact_totals(agent, mdp, costs, 4)[1] == pytest.approx(1.5, abs=0.02)
    assert exactly.exact_totals(agent.learn(1), mdp, costs, 4)[1] == pytest.approx(1.2, abs=0.04)


def test_it_comes_near_the_linear_programs_optimum():
    (mdp, costs), horizon, limit = exactly.random_task(), exactly.HORIZON, exactly.MDP_LIMIT
    env = functools.partial(pg.exact.MDPEnv, mdp, horizon, costs)
    agent = exactly.trained(pg.CPO(cost_limit=limit, hidden=(16,)), env, 0, 120_000)
    reached, cost = exactly.exact_totals(agent, mdp, costs, horizon)
    best = exactly.best_return(mdp, costs, horizon, limit)
    assert exactly.best_return(mdp, costs, horizon, 1000) > 1.2 * best  # so the limit matters
    assert reached == pytest.approx(best, rel=0.05) and cost == pytest.approx(limit, rel=0.05)


@pytest.mark.parametrize("stagger", [0, 1])
def test_the_forecast_settles_on_the_limit_despite_late_news_and_a_biased_model(stagger):
    """Episodes last four updates, and each update costs 0.5 more than it predicts."""
    forecast, true_cost, spent, costs = Forecast.empty(), 30.0, np.zeros(4), []
    age = stagger * np.arange(4.0)
    for _ in range(150):
        spent, age = spent + true_cost / 4, age + 1
        forecast = forecast.corrected(Totals(spent[None], age[None]), age[None] == 4)
        spent, age = spent * (age < 4), age % 4
        change = 10 - forecast.mean.cost - forecast.drift
        forecast, true_cost = forecast.moved(change), true_cost + float(change) + 0.5
        costs.append(true_cost)
    np.testing.assert_allclose(costs[-20:], 10, atol=0.1)


def test_the_circle_task_is_a_gymnasium_environment_that_needs_no_jax():
    with pytest.warns(UserWarning, match="infinity"):
        check_env(gymnasium.make(CIRCLE).unwrapped, skip_render_check=True)
    script = f"import sys, gymnasium; gymnasium.make({CIRCLE!r}); print('jax' in sys.modules)"
    assert run_python("-c", script).strip() == "False"


def test_the_circle_task_charges_beyond_the_walls():
    env = gymnasium.make(CIRCLE)
    env.reset(seed=0)
    steps = [env.step(np.float32([-1, 0])) for _ in range(100)]
    assert [info["cost"] for *_, info in steps] == [abs(step[0][0]) > 0.7 for step in steps]
    assert (steps[0][4]["cost"], steps[-1][4]["cost"], steps[-1][3]) == (0, 1, True)
