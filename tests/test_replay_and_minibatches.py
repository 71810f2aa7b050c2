import math

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from policygrad.algorithms.common.optimiser import minibatch_indices
from policygrad.algorithms.common.replay import Replay
from policygrad.envs.source import open_source
from policygrad.training.episodes import Episodes, Tally

from support import rollouts
from toy_envs import Toy


@settings(max_examples=8)
@given(st.integers(1, 300), st.integers(1, 100))
def test_every_row_is_used_once_an_epoch(n_rows, batch_size):
    for n, size in ((n_rows, batch_size), (65, 64)):
        indices = np.asarray(minibatch_indices(jax.random.key(0), n, size, 2))
        assert len(indices) == 2 * math.ceil(n / size) and indices.shape[1] <= size
        for epoch in np.split(indices, 2):
            assert sorted(epoch[epoch < n]) == list(range(n))


def test_n_step_targets_stop_at_episode_ends_and_at_the_newest_row():
    def make():
        return Toy(length=4, end=(True, False), reward=lambda env, action: float(env.t))

    replay = Replay.empty(open_source(make).spaces, 7, 1)
    for batch in rollouts(make, 1, 5, count=2):  # holds the steps from t = 3, 0, 1, 2, 3, 0, 1
        replay = replay.add(batch)
    drawn = replay.sample(jax.random.key(0), 500, gamma=0.5, n_step=3)
    rows = np.stack(
        [drawn.observation[0][:, 0], drawn.reward, drawn.discount, drawn.next_observation[0][:, 0]], -1
    )
    assert {*map(tuple, rows.tolist())} == {
        (0, 1 + 2 / 2 + 3 / 4, 1 / 8, 3),
        (1, 2 + 3 / 2 + 4 / 4, 0, 4),
        (2, 3 + 4 / 2, 0, 4),
        (3, 4, 0, 4),
        (0, 1 + 2 / 2, 1 / 4, 2),
        (1, 2, 1 / 2, 2),
    }


@given(st.integers(0, 10**6), st.integers(1, 29))
def test_episode_totals_match_a_plain_loop(seed, cut):
    rng = np.random.default_rng(seed)
    reward, mask = rng.normal(size=(30, 3)), rng.random((30, 3)) < 0.8
    done = mask & (rng.random((30, 3)) < 0.3)
    running, expected = np.zeros((3, 3)), []
    for t, env in zip(*np.nonzero(mask), strict=True):
        running[env] += reward[t, env], 1, -reward[t, env]
        if done[t, env]:
            expected.append(running[env].copy())
            running[env] = 0
    episodes = Episodes(3)
    ended = [
        episodes.add(Tally(reward[r], -reward[r], done[r], mask[r])) for r in (slice(cut), slice(cut, None))
    ]
    np.testing.assert_allclose(np.concatenate(ended), expected, atol=1e-12)
