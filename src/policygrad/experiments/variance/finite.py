"""On a finite MDP, the exact gradient, and the exact mean of any estimator whose weights are linear."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad import exact
from policygrad.algorithms.reinforce import State
from policygrad.batch import Batch
from policygrad.envs.source import Source
from policygrad.errors import UsageError
from policygrad.exact.gradients import expected_score
from policygrad.exact.values import mean_under
from policygrad.experiments.variance.estimators import Weights
from policygrad.models.policy import Policy

MAX_STATES = 5000  # the networks are run on every state's one-hot code at once
MAX_HORIZON = 2000
MAX_ENTRIES = 10**7  # of a table [time, state, action]
ROUNDING = 1e-11


def finite_mdp(source: Source, policy: Policy | None, gamma: float, horizon: int) -> exact.MDP | None:
    """The environment's tables, if it lists them, they are small, and the policy reads only the state."""
    mdp = source.env.mdp if isinstance(source.env, exact.MDPEnv) else None
    try:
        # Only by id: an object that the user made may have wrappers, which the tables know nothing of.
        if mdp is None and source.name and hasattr(getattr(source.env, "unwrapped", None), "P"):
            mdp = None if source.env.spec.additional_wrappers else exact.MDP.from_gymnasium(source.env)
        remembers = policy is not None and policy.initial_memory(np.arange(1)) is not None
        if mdp is None or remembers or source.spaces.has_mask:
            return None
        small = mdp.n_states <= MAX_STATES and horizon <= min(MAX_HORIZON, MAX_ENTRIES // mdp.rewards.size)
        return mdp.replace(gamma=gamma) if small else None
    except UsageError:  # it lists less than an MDP needs, or gamma is 1
        return None


class Solution:
    """Works on the table of logits that the network gives, and carries results back to its weights."""

    def __init__(self, mdp: exact.MDP, state: State, horizon: int) -> None:
        policy, critic = state.policy, state.critic
        assert critic is not None and critic.network is not None
        inputs = policy.inputs((jnp.arange(policy.spaces.observation.parts[0].choices[0]),))
        logits, self._pull_back = jax.vjp(lambda actor: actor.network(inputs), policy.actor)
        self._n_observed = len(logits)  # an MDP may have one more state, for episodes to end in
        self._truth = exact.gradient(mdp, np.asarray(logits), horizon)
        self.gradient = self._in_weights(self._truth)

        self._policy, values = mdp.softmax(np.asarray(logits)), np.zeros(mdp.n_states)
        values[: len(logits)] = critic.scale.restore(critic.network(inputs)[:, 0])
        values[mdp.terminal] = 0
        ahead = [[mdp.rewards, np.broadcast_to(values[:, None], mdp.shape), mdp.expect_next(values)]]
        visits, chain = [mdp.start], mdp.chain(self._policy)
        for _ in range(horizon - 1):
            ahead.append([mdp.expect_next(mean_under(self._policy, table)) for table in ahead[-1]])
            visits.append(visits[-1] @ chain)
        self._ahead = np.array(ahead)  # [j, (r, U, U'), s, a]: each one's mean, j steps after (s, a)
        self._visits = np.array(visits)  # [t, s]

    def bias(self, weights: Weights, batch: Batch) -> float | None:
        """|E sum_t w_t z_t - grad J|, or None if w is not a fixed linear function of rewards and values.

        For such a function, E[w_t | s_t, a_t] is the same function of their means. What came before step t
        is a baseline, and drops out.
        """
        with jax.enable_x64():
            coefficients = linear_coefficients(weights, batch, size=np.abs(self._ahead).max())
        if coefficients is None:
            return None
        from_now = np.zeros_like(coefficients)
        for t, row in enumerate(coefficients):
            from_now[t, : len(row) - t] = row[t:]
        means = np.tensordot(from_now, self._ahead)
        error = expected_score(self._visits, self._policy, means).sum(0)[: self._n_observed] - self._truth
        if np.abs(error).max() <= ROUNDING * np.abs(means).max():
            return 0.0
        return float(np.linalg.norm(self._in_weights(error)))

    def _in_weights(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(ravel_pytree(self._pull_back(jnp.asarray(table, "float32")))[0], np.float64)


def linear_coefficients(weights: Weights, batch: Batch, size: float) -> np.ndarray | None:
    """C such that w_t = sum_k C[t, k] . (r_k, U(s_k), U(s_k+1)), read off `weights` one entry at a time.

    None unless C also gives the weights of `batch`, with random numbers well past `size` in those places.
    """
    horizon = len(batch.mask)
    last = np.arange(horizon)[:, None] == horizon - 1
    whole = jax.tree.map(lambda array: array[:, :1], batch)._replace(mask=last | ~last, terminated=last)

    def weigh(episodes: Batch, terms: Array) -> Array:
        return weights(
            jax.tree.map(jnp.asarray, episodes)._replace(reward=terms[:, 0]), terms[:, 1], terms[:, 2]
        )

    def response(entry: Array) -> Array:
        return weigh(whole, jax.nn.one_hot(entry, 3 * horizon, dtype="float64").reshape(horizon, 3, 1))[:, 0]

    @jax.jit
    def probe(terms: Array) -> tuple[Array, Array]:
        return jax.vmap(response, out_axes=1)(jnp.arange(3 * horizon)), weigh(batch, terms)

    terms = 10 * size * np.random.default_rng(0).normal(size=(horizon, 3, batch.mask.shape[1]))
    try:
        responses, actual = map(np.asarray, probe(terms))
    except TypeError:  # a user's estimator need not work in float64
        return None
    coefficients = responses.reshape(horizon, horizon, 3)
    counted = np.stack([batch.mask, batch.mask, batch.mask & ~batch.terminated], 1)
    misfit = (np.tensordot(coefficients, terms * counted) - actual)[batch.mask]
    return coefficients if (np.abs(misfit) <= 1e-9 * size).all() else None
