"""The one network of which actors and critics are made."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from policygrad.envs.spaces import Spaces
from policygrad.models.architecture import Architecture
from policygrad.models.frames import frames_of
from policygrad.models.inputs import Inputs, prepare
from policygrad.models.layers import CNN, GRU, MLP, Custom, Linear


class Network(eqx.Module):
    """A CNN for each image, hidden layers over their features and the vector, perhaps a GRU, and a head."""

    cnns: tuple[CNN, ...]
    trunk: MLP | Custom
    gru: GRU | None
    head: Linear

    def __init__(
        self,
        spaces: Spaces,
        architecture: Architecture,
        n_outputs: int,
        key: Array,
        *,
        gain: float,
        n_extra_inputs: int = 0,
        layer_norm: bool = False,
    ) -> None:
        spaces = frames_of(spaces, architecture.frame_stack).spaces
        observation = tuple(jax.ShapeDtypeStruct(part.shape, "float32") for part in spaces.observation.parts)
        inputs = jax.eval_shape(lambda parts: prepare(spaces, parts, None), observation)
        trunk_key, gru_key, head_key, *cnn_keys = jax.random.split(key, 3 + len(inputs.images))
        self.cnns = tuple(CNN(image.shape, k) for image, k in zip(inputs.images, cnn_keys, strict=True))
        n_inputs = inputs.vector.size + sum(cnn.output.bias.size for cnn in self.cnns) + n_extra_inputs
        if architecture.network is None:
            self.trunk = MLP((n_inputs, *architecture.hidden), architecture.activation, layer_norm, trunk_key)
        else:
            self.trunk = Custom(architecture.network(n_inputs, trunk_key))
        width = jax.eval_shape(lambda: self.trunk(jnp.zeros(n_inputs))).size
        self.gru = GRU(width, gru_key) if architecture.recurrent else None
        self.head = Linear(width, n_outputs, head_key, gain)

    @property
    def width(self) -> int:
        return self.head.weight.shape[0]

    def initial_memory(self, count: int) -> Array | None:
        return None if self.gru is None else jnp.zeros((count, self.width), "float32")

    def features(self, inputs: Inputs) -> tuple[Array, Array | None]:
        """What the head reads, and the memory after each step."""
        seen = [cnn(image) for cnn, image in zip(self.cnns, inputs.images, strict=True)]
        x = self.trunk(jnp.concatenate([inputs.vector, *seen], -1))
        if self.gru is None:
            return x, None
        assert inputs.memory is not None and inputs.start is not None
        memory = self.gru(x, inputs.memory[0], inputs.start)
        return x + memory, memory

    def __call__(self, inputs: Inputs) -> Array:
        return self.head(self.features(inputs)[0])
