"""Critics: estimates of the return from a state, or from a state and an action."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.envs.spaces import Spaces
from policygrad.models.architecture import Architecture
from policygrad.models.inputs import Inputs
from policygrad.models.layers import Linear
from policygrad.models.network import Network


def state_values(
    network: Network, head: Linear, inputs: Inputs, next_inputs: Inputs, done: Array
) -> tuple[Array, Array, Array | None]:
    """V(s), V(s') and the memory after s, for inputs shaped [time, env]."""
    features, memory = network.features(inputs)
    if memory is not None:  # each s' is one step on from the memory after its s
        next_inputs = next_inputs._replace(start=jnp.zeros(memory.shape[:2], bool), memory=memory)

    def one_step(inputs: Inputs) -> Array:
        return network.features(jax.tree.map(lambda array: array[None], inputs))[0][0]

    def row(differs: Array, inputs: Inputs, shifted: Array) -> Array:
        return jax.lax.cond(differs, one_step, lambda _: shifted, inputs)

    if inputs.images:  # a CNN is dear, and s' is the next row's s unless an episode has ended
        rows = done.any(1).at[-1].set(True), next_inputs, jnp.roll(features, -1, 0)
        next_features = jax.lax.map(lambda arguments: row(*arguments), rows)
    else:
        flat = jax.tree.map(lambda array: array.reshape(done.size, *array.shape[2:]), next_inputs)
        next_features = one_step(flat).reshape(features.shape)
    return head(features)[..., 0], head(next_features)[..., 0], memory


class QCritics(eqx.Module):
    """Several estimates of Q(s, a), run as one stacked network.

    The continuous part of the action is an input. Each discrete factor adds one output for each of its
    choices, so the mean over a policy's discrete choices needs no sampling.
    """

    networks: Network
    spaces: Spaces = eqx.field(static=True)
    squash: bool = eqx.field(static=True)

    def __init__(
        self, spaces: Spaces, architecture: Architecture, count: int, layer_norm: bool, key: Array
    ) -> None:
        n_outputs = max(len(spaces.choices) * max(spaces.choices, default=0), 1)

        def create(key: Array) -> Network:
            extra = spaces.n_continuous
            return Network(
                spaces, architecture, n_outputs, key, gain=0.1, n_extra_inputs=extra, layer_norm=layer_norm
            )

        self.networks = jax.vmap(create)(jax.random.split(key, count))
        self.spaces, self.squash = spaces, architecture.squash

    def table(self, inputs: Inputs, continuous: Array | None) -> Array:
        """[critic, ..., factor, choice]. Q is the sum of the chosen entries; with no factors there is one."""
        if continuous is not None and self.spaces.n_continuous:
            inputs = inputs._replace(
                vector=jnp.concatenate([inputs.vector, self._as_applied(continuous)], -1)
            )
        outputs = jax.vmap(lambda network: network(inputs))(self.networks)
        return outputs.reshape(*outputs.shape[:-1], max(len(self.spaces.choices), 1), -1)

    def __call__(self, inputs: Inputs, action: Array) -> Array:
        """Q(s, a), shaped [critic, ...]."""
        n = self.spaces.n_continuous
        table = self.table(inputs, action[..., :n])
        if self.spaces.choices:
            table = jnp.where(action[..., n:, None] == jnp.arange(table.shape[-1]), table, 0)
        return table.sum((-2, -1))

    def _as_applied(self, continuous: Array) -> Array:
        """What the environment makes of a drawn action, on the policy's scale."""
        bounded = self.spaces.bounded
        limited = jnp.tanh(continuous) if self.squash else jnp.clip(continuous, -1, 1)
        return limited if np.all(bounded) else jnp.where(bounded, limited, jnp.arcsinh(continuous))
