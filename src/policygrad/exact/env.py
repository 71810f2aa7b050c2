"""A finite MDP as a Gymnasium environment."""

import math
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

from policygrad.errors import UsageError
from policygrad.exact.tables import Table
from policygrad.settings import Count, checked

if TYPE_CHECKING:
    from policygrad.exact.mdp import MDP

# With no other limit, an episode is cut where the discount has fallen to this.
NEGLIGIBLE_DISCOUNT = 1e-3


class MDPEnv(gymnasium.Env):
    """Observes the state and pays `rewards[s, a]`. With `costs[s, a]`, each step's info has a "cost".

    An episode terminates in a state where nothing more can happen, and is truncated after `horizon` steps.
    """

    def __init__(self, mdp: "MDP", horizon: int | None = None, costs: ArrayLike | None = None) -> None:
        if horizon is None:
            horizon = mdp.time_limit or math.ceil(math.log(NEGLIGIBLE_DISCOUNT, mdp.gamma or 1e-9))
        self.mdp = mdp
        self.horizon: int = checked("horizon", horizon, Count)
        self.costs = None if costs is None else mdp.table("costs", costs)
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.spec = EnvSpec("MDP", max_episode_steps=self.horizon)
        self._terminal = mdp.terminal if self.costs is None else mdp.terminal & ~self.costs.any(1)
        self._cumulative_start = mdp.start.cumsum()
        self._state = self._time = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._time = self._draw(self._cumulative_start), 0
        return self._state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp, state, action = self.mdp, self._state, int(action)
        if not 0 <= action < mdp.n_actions:
            raise UsageError(f"There is no action {action}. Actions run from 0 to {mdp.n_actions - 1}.")
        row = state * mdp.n_actions + action
        first, last = mdp.successors.indptr[row : row + 2]
        drawn = first + self._draw(mdp.successors.data[first:last].cumsum())
        self._state, self._time = int(mdp.successors.indices[drawn]), self._time + 1
        info = {} if self.costs is None else {"cost": float(self.costs[state, action])}
        ends = bool(self._terminal[self._state]), self._time >= self.horizon
        return self._state, float(mdp.rewards[state, action]), *ends, info

    def _draw(self, cumulative: Table) -> int:
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right"))
