import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policygrad.batch import Batch
from policygrad.maths import advantages

T = 8
problems = st.tuples(st.integers(0, 10**6), st.sampled_from([0.0, 0.5, 0.9, 1.0]))


def random_rollout(seed):
    rng = np.random.default_rng(seed)
    reward, values, next_values = rng.normal(size=(3, T, 1))
    ending = rng.choice(3, (T, 1), p=[0.7, 0.15, 0.15])
    next_values[:-1] = np.where(ending[:-1], next_values[:-1], values[1:])
    return (
        Batch((), None, reward, (), ending == 1, ending == 2, None, np.ones((T, 1), bool)),
        values,
        next_values,
    )


def by_definition(batch, values, next_values, gamma, n):
    """n discounted rewards and a bootstrap, minus the value."""
    result = []
    for t in range(T):
        last = next(k for k in range(t, T) if batch.done[k] or k in (t + n - 1, T - 1))
        rewards = sum(gamma ** (k - t) * batch.reward[k] for k in range(t, last + 1))
        result.append(
            rewards + gamma ** (last + 1 - t) * next_values[last] * ~batch.terminated[last] - values[t]
        )
    return np.array(result)


def computed(estimator, arguments, **options):
    with jax.enable_x64(), jax.disable_jit():
        return np.asarray(estimator(*arguments, **options))


@given(problems)
def test_td_n_step_and_monte_carlo_match_their_definitions(problem):
    arguments = *random_rollout(problem[0]), problem[1]
    for estimator, options, n in [
        (advantages.td, {}, 1),
        (advantages.n_step, {"n": 3}, 3),
        (advantages.n_step, {"n": 100}, T),
        (advantages.monte_carlo, {}, T),
        (advantages.gae, {"gae_lambda": 0.0}, 1),
    ]:
        np.testing.assert_allclose(
            computed(estimator, arguments, **options), by_definition(*arguments, n), atol=1e-12
        )


@given(problems, st.floats(0, 1))
def test_gae_is_the_geometric_mean_of_n_step_advantages(problem, mix):
    arguments = *random_rollout(problem[0]), problem[1]
    weights = [(1 - mix) * mix ** (n - 1) for n in range(1, T)] + [mix ** (T - 1)]
    expected = sum(weight * by_definition(*arguments, n) for n, weight in enumerate(weights, 1))
    np.testing.assert_allclose(computed(advantages.gae, arguments, gae_lambda=mix), expected, atol=1e-12)
