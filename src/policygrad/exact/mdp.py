"""A finite Markov decision process."""

import functools
import os
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from policygrad.envs.source import EnvLike
from policygrad.errors import UsageError
from policygrad.exact import reading, tables
from policygrad.exact.env import MDPEnv
from policygrad.exact.tables import Table
from policygrad.settings import checked

Discount = Annotated[float, Meta(ge=0, lt=1)]
MAX_REWARD = 1e100


class MDP:
    """`transitions[s, a, s']`, `rewards[s, a]`, `start[s]` and a discount below 1.

    `transitions` may be a SciPy sparse matrix with the row `s * n_actions + a`, which is how it is kept, as
    `successors`. Calling an MDP makes an environment, so `pg.Agent` takes one as it is.
    """

    time_limit: int | None = None  # of the Gymnasium task that it came from
    added_end_state = False  # whether the last state was added to stand for "the episode is over"

    def __init__(self, transitions: Any, rewards: ArrayLike, start: ArrayLike, gamma: float) -> None:
        self.gamma: float = checked("gamma", gamma, Discount)
        self.successors = tables.transition_rows(transitions)
        self.n_states: int = self.successors.shape[1]
        self.n_actions: int = self.successors.shape[0] // self.n_states
        self.shape = self.n_states, self.n_actions
        self.rewards = tables.shaped("rewards", rewards, self.shape)
        self.start = tables.distributions("start", tables.shaped("start", start, (self.n_states,)))
        if np.abs(self.rewards).max() > MAX_REWARD:
            raise UsageError(f"A reward beyond {MAX_REWARD:g} would overflow. Scale the rewards down.")
        self.logits = np.zeros(self.shape)  # where optimisers start, unless told otherwise
        self.rewards.flags.writeable = self.start.flags.writeable = False

    @classmethod
    def from_json(cls, path: str | os.PathLike[str]) -> Self:
        """From an object with the keys transitions, rewards, start (or P, r, mu), gamma and maybe logits."""
        with reading.json_fields(path) as fields:
            mdp = cls(**{name: fields[name] for name in reading.FIELDS})
            mdp.logits = mdp.table("logits", fields.get("logits", mdp.logits))
        return mdp

    @classmethod
    def from_gymnasium(cls, env: EnvLike, gamma: float = 0.99) -> Self:
        """From a task that lists its transitions, as FrozenLake, Taxi and CliffWalking do.

        States keep their numbers. If the task's table goes on after an episode's end, one more state is
        added for episodes to end in. A policy may leave out that state's row.
        """
        task = reading.toy_text(env)
        mdp = cls(task.transitions, task.rewards, task.start, gamma)
        mdp.time_limit, mdp.added_end_state = task.time_limit, task.added_end_state
        return mdp

    def replace(self, **changes: Any) -> Self:
        """The same MDP with other `transitions`, `rewards`, `start` or `gamma`."""
        kept = {"rewards": self.rewards, "start": self.start, "gamma": self.gamma}
        mdp = type(self)(**{"transitions": self.successors, **kept, **changes})
        if "transitions" not in changes:
            mdp.time_limit, mdp.added_end_state = self.time_limit, self.added_end_state
            mdp.logits = self.logits
        return mdp

    def __call__(self) -> MDPEnv:
        return MDPEnv(self)

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions, gamma={self.gamma})"

    @functools.cached_property
    def transitions(self) -> Table:
        """P[s, a, s'] as a dense array, which nothing here needs."""
        tables.check_dense_size("transitions", self.rewards.size * self.n_states, "Use mdp.successors.")
        dense = self.successors.toarray().reshape(*self.shape, self.n_states)
        dense.flags.writeable = False
        return dense

    @functools.cached_property
    def terminal(self) -> NDArray[np.bool_]:
        """The states that no action leaves and that pay nothing."""
        return reading.resting_states(self.successors, self.rewards)

    def expect_next(self, f: Table) -> Table:
        """(P f)[s, a] = E[f(s') | s, a]"""
        return (self.successors @ f).reshape(self.shape)

    def chain(self, policy: Table) -> sparse.csr_array:
        """M[s, s'] = sum_a p(a|s) P(s'|s, a)"""
        pairs = np.arange(policy.size + 1)
        weights = sparse.csr_array((policy.ravel(), pairs[:-1], pairs[:: self.n_actions]))
        return weights @ self.successors

    def table(self, name: str, values: ArrayLike, end_row: float = 0.0) -> Table:
        """`values` checked as [s, a], with `end_row` for an added end state that it leaves out."""
        table = tables.numbers(name, values)
        if self.added_end_state and table.shape == (self.n_states - 1, self.n_actions):
            table = np.pad(table, ((0, 1), (0, 0)), constant_values=end_row)
        return tables.shaped(name, table, self.shape)

    def policy(self, probabilities: ArrayLike) -> Table:
        """`probabilities` checked as p(a|s)."""
        return tables.distributions("policy", self.table("policy", probabilities, 1 / self.n_actions))

    def softmax(self, logits: ArrayLike) -> Table:
        """p(a|s) = exp(logits[s, a]) / sum_b exp(logits[s, b])"""
        return special.softmax(self.table("logits", logits), axis=1)
