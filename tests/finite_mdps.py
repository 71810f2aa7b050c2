"""Finite MDPs of many shapes, and plain ways to work out what is true of them."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from policygrad.exact import MDP


@st.composite
def cases(draw):
    """A small MDP with some impossible transitions, the logits of two policies, and a random generator."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = states, _ = draw(st.integers(1, 6)), draw(st.integers(1, 4))
    transitions = rng.random((*shape, states)) * (rng.random((*shape, states)) < 0.6)
    transitions[..., 0] += 0.05  # so that there is one recurrent class
    transitions /= transitions.sum(-1, keepdims=True)
    gamma = draw(st.sampled_from([0.9, 0.5, 0.99, 0.1, 0.0]))
    mdp = MDP(transitions, rng.normal(size=shape), rng.dirichlet(np.ones(states)), gamma)
    logits = rng.normal(size=shape)
    return mdp, logits, logits + draw(st.sampled_from([1, 0.01, 5])) * rng.normal(size=shape), rng


def central_differences(function, point, step=1e-5):
    nudges = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [np.subtract(function(point + nudge), function(point - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, point.shape + np.shape(slopes[0]))


def large(kind, states, gamma=0.99):
    """Four actions, each with three outcomes or fewer. "grid" rounds `states` up to a square."""
    rng, side = np.random.default_rng(0), int(np.ceil(np.sqrt(states)))
    states = side**2 if kind == "grid" else states
    here, shape = np.arange(states)[:, None, None], (states, 4, 3)
    following = {
        "random": lambda: rng.integers(states, size=shape),
        "deterministic": lambda: rng.integers(states, size=(states, 4, 1)).repeat(3, 2),
        "ring": lambda: (here + rng.integers(1, 3, shape)) % states,
        "chain with resets": lambda: np.where(rng.random(shape) < 0.02, 0, np.minimum(here + 1, states - 1)),
        "ring with jumps": lambda: (
            (here + np.where(rng.random(shape) < 0.01, rng.integers(states, size=shape), 1)) % states
        ),
        "grid": lambda: np.clip(here + rng.choice([-1, 1, -side, side], shape), 0, states - 1),
    }[kind]().ravel()
    rows = np.arange(following.size) // 3
    transitions = sparse.csr_array((np.full(rows.size, 1 / 3), (rows, following)), (4 * states, states))
    return MDP(transitions, rng.normal(size=(states, 4)), np.eye(1, states)[0], gamma)


LARGE_KINDS = "random", "deterministic", "ring", "chain with resets", "ring with jumps", "grid"
