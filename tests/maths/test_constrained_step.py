import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from policygrad.maths.constrained_step import constrained_step

MAX_KL = 0.5


@jax.jit
def compiled(hessian, k, m, c):
    return constrained_step(lambda v: hessian @ v, k, m, c, MAX_KL, 20)


def step(*problem):
    with jax.enable_x64():
        x, feasible = compiled(*problem)
        return np.asarray(x), bool(feasible)


def problem(seed):
    """H, k, m, and the most that a step within the KL can change the cost."""
    rng = np.random.default_rng(seed)
    root, (k, m) = rng.normal(size=(4, 4)), rng.normal(size=(2, 4))
    hessian = root @ root.T + 0.3 * np.eye(4)
    return hessian, k, m, np.sqrt(2 * MAX_KL * m @ np.linalg.solve(hessian, m))


def solve(hessian, k, m=0.0, c=-1.0):
    def slack(x):
        return [MAX_KL - x @ hessian @ x / 2, -c - np.sum(m * x)]

    constraints = {"type": "ineq", "fun": slack}
    return optimize.minimize(lambda x: -k @ x, np.zeros(4), constraints=constraints, tol=1e-12).x


@pytest.mark.parametrize(
    ("alignment", "share", "binds"),
    [(1, -1.5, False), (-3, -0.2, False), (-3, 0.2, False), (3, -0.2, True), (3, 0, True), (3, 0.7, True)],
    ids=["far below", "below, falling", "above, falling", "below, rising", "at the limit", "above, rising"],
)
def test_each_feasible_case_matches_a_solver(alignment, share, binds):
    hessian, k, m, reach = problem(0)
    k, c = k + alignment * m, share * reach
    x, feasible = step(hessian, k, m, c)
    assert feasible and (abs(c + m @ x) < 1e-9) == binds
    np.testing.assert_allclose(x, solve(hessian, k, m, c), atol=1e-5)


@given(st.integers(0, 2**32), st.floats(-1.5, 0.95), st.sampled_from([1.0, 1e-9, 1e9]))
def test_any_feasible_problem_matches_a_solver_in_any_units_of_cost(seed, share, unit):
    hessian, k, m, reach = problem(seed)
    x, _ = step(hessian, k, unit * m, unit * share * reach)
    np.testing.assert_allclose(x, solve(hessian, k, m, share * reach), atol=1e-4)


def test_out_of_reach_of_the_limit_the_step_only_lowers_the_cost():
    hessian, k, m, reach = problem(1)
    x, feasible = step(hessian, k, m, 1.01 * reach)
    assert not feasible
    np.testing.assert_allclose(x, solve(hessian, -m), atol=1e-5)


@pytest.mark.parametrize(("slope", "share"), [(3, -0.5), (3, 0.5), (0, 0.5)])
def test_where_reward_and_cost_rise_as_one_the_step_goes_straight_to_the_limit(slope, share):
    hessian, _, m, reach = problem(2)
    x, _ = step(hessian, slope * m, m, share * reach)
    np.testing.assert_allclose(x, share * solve(hessian, -m), atol=1e-5)


def test_a_cost_that_no_step_changes():
    hessian, k, m, _ = problem(3)
    np.testing.assert_allclose(step(hessian, k, 0 * m, 0.0)[0], solve(hessian, k), atol=1e-5)
    x, feasible = step(hessian, k, 0 * m, 1.0)
    assert not x.any() and not feasible
    assert not step(hessian, 0 * k, 0 * m, -1.0)[0].any()
