import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from policygrad.maths.distributions import Categorical, Distribution, Gaussian, log_tanh_slope
from policygrad.maths.statistics import Moments, explained_variance, standardise

seeds = st.integers(0, 10**6)


def random_distribution(rng):
    return Distribution(Gaussian(*rng.normal(size=(2, 1)) / 2), Categorical(rng.normal(size=(1, 3))))


@given(seeds)
def test_density_entropy_and_kl_match_scipy(seed):
    rng = np.random.default_rng(seed)
    old, new = random_distribution(rng), random_distribution(rng)
    normal, other = (stats.norm(it.gaussian.mean[0], np.exp(it.gaussian.log_std[0])) for it in (old, new))
    table, other_table = (special.softmax(it.categorical.logits[0]) for it in (old, new))
    x = np.linspace(*normal.interval(1 - 1e-13), 4001)
    kl = integrate.simpson(normal.pdf(x) * (normal.logpdf(x) - other.logpdf(x)), x=x)
    with jax.enable_x64():
        assert old.log_prob(np.array([0.3, 2])) == pytest.approx(normal.logpdf(0.3) + np.log(table[2]))
        assert old.entropy() == pytest.approx(normal.entropy() + stats.entropy(table))
        assert old.kl(new) == pytest.approx(kl + stats.entropy(table, other_table))


def test_samples_follow_the_distribution():
    one = random_distribution(np.random.default_rng(0))
    drawn = np.asarray(
        jax.tree.map(lambda it: jnp.stack([it]).repeat(20_000, 0), one).sample(jax.random.key(0))
    )
    normal = stats.norm(one.gaussian.mean[0], np.exp(one.gaussian.log_std[0]))
    assert stats.kstest(drawn[:, 0], normal.cdf).pvalue > 0.001
    np.testing.assert_allclose(
        np.bincount(drawn[:, 1].astype(int)) / 20_000, one.categorical.table[0], atol=0.015
    )


def squashed_log_density(mean, u):
    return Gaussian(mean, 0.0).log_probs(u) - log_tanh_slope(u)


def test_the_squashed_density_integrates_to_one(float64):
    action = np.linspace(-1, 1, 200_001)[1:-1]
    density = np.exp(squashed_log_density(0.3, np.arctanh(action)))
    assert integrate.trapezoid(density, action) == pytest.approx(1, abs=1e-4)


def test_the_squashed_density_is_finite_far_out():
    assert squashed_log_density(20.0, 20.0) == pytest.approx(37.695, abs=1e-3)
    for u in (20.0, 50.0, -50.0):
        assert np.isfinite(jax.grad(squashed_log_density, (0, 1))(20.0, u)).all()


@given(seeds)
def test_running_moments_equal_those_of_all_kept_samples(seed):
    rng = np.random.default_rng(seed)
    values, mask = 1000 + rng.normal(size=(4, 6, 2)), rng.random((4, 6)) < 0.7
    mask[0] = False
    moments = Moments.empty((2,))
    for rows, kept in zip(values.astype("f4"), mask, strict=True):
        moments = moments.merge(rows, kept)
    np.testing.assert_allclose(moments.mean, values[mask].mean(0), atol=1e-3)
    np.testing.assert_allclose(moments.variance, values[mask].var(0), rtol=2e-3)


def test_standardise_and_explained_variance():
    values, mask = jnp.array([1.0, 3.0, 99.0]), jnp.array([True, True, False])
    np.testing.assert_allclose(standardise(values, mask), [-1, 1, 0], atol=1e-6)
    assert standardise(values[:1], mask[:1]).tolist() == [1]
    assert explained_variance(values / 2, values, mask) == pytest.approx(0.75)
