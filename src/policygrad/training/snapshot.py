"""A JAX environment as it is now, in a form that can key compiled programs."""

import copy
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Literal

from policygrad import runtime
from policygrad.envs.jax_env import JaxEnv
from policygrad.envs.layout import MASK_KEY
from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError


class Snapshot:
    """Two are equal if they compute the same, however the object or its globals have changed."""

    def __init__(self, env: JaxEnv, spaces: Spaces) -> None:
        env = copy.copy(env)
        self.reset, self.step = env.reset, env.step
        self.max_episode_steps, self.slow_reset = env.max_episode_steps, env.slow_reset

        def first_step(bits: Array, action: Array) -> Any:
            key, legal = runtime.as_key(bits), [part[0] for part in spaces.decode(action, squash=False)]
            start = env.reset(key)
            *result, info = env.step(start[0], spaces.action.join(legal), key)
            if MASK_KEY in info and not spaces.has_mask:
                raise UsageError(
                    f'A JAX environment\'s reset has no info, so its mask cannot be in info["{MASK_KEY}"]. '
                    f'Make the observation a Dict with an "{MASK_KEY}" key.'
                )
            return start, result, info.get("cost")

        program = jax.make_jaxpr(first_step)(
            runtime.key_data(0), np.zeros((1, spaces.action_size), "float32")
        )
        digest = hashlib.sha256(str(program).encode())
        for constant in _constants(program):
            is_key = isinstance(constant, Array) and jax.dtypes.issubdtype(
                constant.dtype, jax.dtypes.prng_key
            )
            digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
        self._identity = digest.digest(), self.max_episode_steps, self.slow_reset

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def _constants(program: Any) -> Iterator[Any]:
    """The numbers in a jaxpr and in those that it calls, which its text leaves out or rounds."""
    yield from getattr(program, "consts", ())
    program = getattr(program, "jaxpr", program)
    read = [*program.outvars, *(variable for equation in program.eqns for variable in equation.invars)]
    yield from (variable.val for variable in read if isinstance(variable, Literal))
    for equation in program.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from _constants(parameter)
