"""A user's own function of parameters and an observation, as a policy."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.batch import Batch, Observation
from policygrad.envs.layout import Part
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.models.policy import AbstractPolicy
from policygrad.models.tunable import Tunable


class Controller(Tunable):
    """`function(parameters, observation) -> action`, for one environment and in its own units."""

    parameters: Array
    function: Callable[..., Any] = eqx.field(static=True)
    scales: tuple[float, ...] = eqx.field(static=True)
    spaces: Spaces = eqx.field(static=True)
    squash: bool = eqx.field(static=True)

    @property
    def runs_python(self) -> bool:
        return True

    def theta(self) -> Array:
        return self.parameters

    def units(self) -> np.ndarray:
        return np.array(self.scales, np.float32)

    def with_theta(self, theta: Array) -> Self:
        return dataclasses.replace(self, parameters=theta)

    def adopt(self, source: AbstractPolicy) -> Self:
        """Only the parameters carry over, since a file holds no function."""
        if isinstance(source, Controller) and source.parameters.shape == self.parameters.shape:
            return self.with_theta(source.parameters)
        return super().adopt(source)

    def observe(self, batch: Batch) -> Self:
        return self

    def initial_memory(self, columns: Any) -> None:
        return None

    def act(
        self, memory: Any, observation: Observation, start: Any, key: Array, deterministic: bool
    ) -> tuple[Any, None]:
        count = len(observation[0])
        xp: Any = jnp if isinstance(self.parameters, jax.core.Tracer) else np
        thetas = xp.tile(xp.asarray(self.parameters), (count, 1))
        return self.act_with(thetas, memory, observation, start, key, np.ones(count, bool))

    def act_with(
        self, thetas: Any, memory: Any, observation: Observation, start: Any, key: Array, running: Any
    ) -> tuple[Any, None]:
        if not isinstance(thetas, jax.core.Tracer):
            return _call(self.function, self.spaces, thetas, observation, running), None
        try:  # in a JAX environment's loop
            return _trace(self.function, self.spaces, thetas, observation), None
        except UsageError:
            raise
        except Exception:  # it uses NumPy or `if`; any real fault is raised again when it is called
            function, spaces = self.function, self.spaces
            actions = jax.ShapeDtypeStruct((len(thetas), spaces.action_size), "float32")
            arguments = thetas, observation, running
            return jax.pure_callback(lambda *it: _call(function, spaces, *it), actions, *arguments), None


def _call(
    function: Callable[..., Any], spaces: Spaces, thetas: Any, observation: Observation, running: Any
) -> np.ndarray:
    """Run `function` as plain Python, on NumPy arrays that are its own to change."""
    actions, rows = np.zeros((len(thetas), spaces.action_size), np.float32), np.flatnonzero(running)
    if not len(rows):
        return actions
    thetas = np.asarray(thetas, np.float64)[rows]
    observed = spaces.own_layout.unbatch(_raw(spaces, [np.asarray(array)[rows] for array in observation]))
    given = [_parts(spaces, function(*pair), np) for pair in zip(thetas, observed, strict=True)]
    arrays = [np.array(values) for values in zip(*given, strict=True)]
    for part, array in zip(spaces.action.parts, arrays, strict=True):
        if not _is_legal(part, array):
            row = next(row for row, values in enumerate(array) if not _is_legal(part, values))
            raise UsageError(
                f"The controller's {part.name('action')} was {array[row]}, which is not in {part.space}, "
                f"for the parameters {thetas[row]} and the observation {observed[row]}."
            )
    actions[rows] = spaces.encode_action(arrays)
    return actions


def _is_legal(part: Part, values: np.ndarray) -> bool:
    """A continuous action may be out of bounds, since it is clipped."""
    finite = bool(np.isfinite(values).all())
    return finite and (part.is_continuous or (part.holds(values) and not (values % 1).any()))


def _trace(function: Callable[..., Any], spaces: Spaces, thetas: Array, observation: Observation) -> Array:
    def act(theta: Array, parts: Sequence[Array]) -> list[Array]:
        return _parts(spaces, function(theta, spaces.own_layout.join(parts)), jnp)

    return spaces.encode_action(jax.vmap(act)(thetas, _raw(spaces, observation)))


def _raw(spaces: Spaces, observation: Sequence[Any]) -> list[Any]:
    """The inverse of `spaces.encode`, without a mask that was added."""
    arrays = []
    for part, origin, array in zip(spaces.own_layout.parts, spaces.origins, observation, strict=False):
        dtype = part.space.dtype
        dtype = dtype if isinstance(array, np.ndarray) else jax.dtypes.canonicalize_dtype(dtype)
        arrays.append((array + (part.start if origin is None else origin)).astype(dtype))
    return arrays


def _parts(spaces: Spaces, action: Any, xp: Any) -> list[Any]:
    """One action's arrays, as floats of the right shapes. A bare number will do for an array of one."""
    layout = spaces.action
    try:
        pairs = zip(layout.parts, layout.split(action), strict=True)
        return [(xp.asarray(value) * 1.0).reshape(part.shape) for part, value in pairs]
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"The controller returned {action!r}, which does not fit the action space {layout.space}."
        ) from None
