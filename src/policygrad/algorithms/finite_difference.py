"""Finite differences: the gradient of the return from whole episodes, with no derivative of the policy.

Each direction u in the space of parameters gets two episodes, one at theta + h u and one at theta - h u. The
two share the environment's random numbers, so that luck cancels from their difference. The directions are
the coordinate axes, or a few random ones (Salimans et al., 2017; Mania et al., 2018).

The policy only has to be a function of its parameters, so it may be the user's own controller.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array
from msgspec import Meta

from policygrad.algorithms.common.base import Algorithm, Plan
from policygrad.algorithms.common.episodic import N_STEPS
from policygrad.batch import Batch, Metrics
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.maths.estimators import reward_to_go
from policygrad.maths.finite_differences import antithetic_points, central_gradient
from policygrad.models.architecture import Widths
from policygrad.models.controller import Controller
from policygrad.models.tunable import Greedy, Population, Tunable
from policygrad.settings import Count, Fraction, Positive, setting

MAX_ENVS = 32  # by default
MAX_COORDINATES = 2000
FLOAT32_RANGE = Meta(ge=-1e30, le=1e30)


class State(NamedTuple):
    policy: Tunable  # never perturbed
    directions: Array  # [direction, parameter], for the next batch and in the policy's units
    optimiser: Any
    steps: Array


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class FiniteDifference(Algorithm):
    """Finite differences of the return: for few parameters, or a controller that has no derivative."""

    hidden: Widths = ()
    gamma: Fraction = 1.0
    directions: Literal["random", "coordinate"] = setting(
        "random", "Perturb along a few random directions, or along each parameter in turn."
    )
    n_directions: Annotated[int, Meta(ge=1, le=100_000)] = setting(
        8, "Random directions in a batch. Each takes two episodes."
    )
    perturbation: Positive = setting(0.1, "h, as a share of each parameter's scale.")
    learning_rate: Positive = setting(0.05, "Adam's step size, as a share of each parameter's scale.")
    n_steps: Count | None = setting(
        None, f"Steps at which an episode is cut short. By default the time limit, or else {N_STEPS}."
    )
    controller: Callable[..., Any] | None = setting(
        None, "A function (parameters, observation) -> action to tune, in place of a network."
    )
    parameters: tuple[Annotated[float, FLOAT32_RANGE], ...] = setting(
        (), "The controller's first parameters."
    )
    scales: tuple[Annotated[Positive, Meta(le=1e30)], ...] | None = setting(
        None, "A large change in each of them. By default its own size, or 1 if it is 0."
    )

    def explorer(self, state: State) -> Population:
        policy = state.policy
        thetas = antithetic_points(policy.theta(), state.directions, self.perturbation * policy.units())
        return Population(policy=policy, thetas=thetas, spaces=policy.spaces, squash=policy.squash)

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        returns = reward_to_go(batch, self.gamma)[0]
        gradient = central_gradient(returns, state.directions, self.perturbation)
        # In deviations of the return, or one disastrous batch would shrink Adam's steps for long after.
        spread = returns.std()
        downhill = jnp.where(spread > 0, -gradient / spread, 0)

        rate, policy = self.learning_rate * self.decay(state.steps), state.policy
        theta, units = policy.theta(), policy.units()
        moved, moments = self.optimiser(rate).step(theta / units, state.optimiser, downhill)
        policy = policy.with_theta(theta + (moved - theta / units) * units).observe(batch)
        metrics = {"learning_rate": rate, "return_spread": spread}
        return State(policy, self.draw(key, theta.size), moments, state.steps + batch.mask.sum()), metrics

    def draw(self, key: Array, size: int) -> Array:
        if self.directions == "coordinate":
            return jnp.eye(size, dtype="float32")
        return jax.random.normal(key, (self.n_directions, size), "float32")

    def plan(self, spaces: Spaces, n_envs: int | None, time_limit: int | None) -> Plan:
        size = jax.eval_shape(lambda: self.init_policy(jax.random.key(0), spaces).theta()).size
        if self.directions == "coordinate" and size > MAX_COORDINATES:
            raise UsageError(
                f"The policy has {size:,} parameters, and each would take two episodes a batch. The limit is "
                f'{MAX_COORDINATES:,}: use directions="random", or lower hidden.'
            )
        episodes = 2 * (size if self.directions == "coordinate" else self.n_directions)
        n_steps = self.n_steps or time_limit or N_STEPS
        self.require_batch_fits(spaces, n_steps, episodes, "episodes", floats_each=size)
        return Plan(n_envs or min(episodes, MAX_ENVS), n_steps, episodes, episodes_per_seed=2)

    def init_policy(self, key: Array, spaces: Spaces) -> Tunable:
        if self.controller is None:
            return Greedy.create(spaces, self, key)
        scales = self.scales or tuple(abs(value) or 1.0 for value in self.parameters)
        theta = jnp.array(self.parameters, "float32")
        return Controller(
            parameters=theta, function=self.controller, scales=scales, spaces=spaces, squash=False
        )

    def init(self, key: Array, policy: Tunable, plan: Plan) -> State:
        theta = policy.theta()
        moments = self.optimiser(0.0).init(theta)
        return State(policy, self.draw(key, theta.size), moments, jnp.zeros((), "float32"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.controller is None) != (not self.parameters):
            raise UsageError("A controller and its first parameters go together. Give both, or neither.")
        if self.controller is not None and (self.recurrent or self.frame_stack > 1):
            raise UsageError("recurrent and frame_stack need a network, not a controller.")
        if self.scales is not None and len(self.scales) != len(self.parameters):
            raise UsageError(
                f"{len(self.scales)} scales for {len(self.parameters)} parameters: give one for each."
            )
