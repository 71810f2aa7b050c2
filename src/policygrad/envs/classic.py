"""Gymnasium's classic control tasks as JAX environments."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from policygrad.envs.jax_env import JaxEnv

Step = tuple[Array, Array, Any, Any, bool, dict[str, Any]]


def _symmetric(*limits: float) -> Box:
    high = np.array(limits, np.float32)
    return Box(-high, high)


def _wrap(angle: Array) -> Array:
    return (angle + np.pi) % (2 * np.pi) - np.pi


class CartPole(JaxEnv):
    """Balance a pole on a cart by pushing left or right."""

    TRACK, LEAN = 2.4, np.radians(12).item()
    observation_space = _symmetric(2 * TRACK, np.inf, 2 * LEAN, np.inf)
    action_space = Discrete(2)
    max_episode_steps = 500

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> Step:
        gravity, pole_mass, total_mass, half_length, dt = 9.8, 0.1, 1.1, 0.5, 0.02
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (jnp.where(action == 1, 10.0, -10.0) + pole_mass * half_length * spin**2 * sin) / total_mass
        spin_rate = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / total_mass))
        acceleration = push - pole_mass * half_length * spin_rate * cos / total_mass
        state = state + dt * jnp.stack([speed, acceleration, spin, spin_rate])
        fallen = (jnp.abs(state[0]) > self.TRACK) | (jnp.abs(state[2]) > self.LEAN)
        return state, state, 1.0, fallen, False, {}


class Pendulum(JaxEnv):
    """Swing a pendulum upright with a weak motor."""

    observation_space = _symmetric(1, 1, 8)
    action_space = _symmetric(2)
    max_episode_steps = 200

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([np.pi, 1])
        return state, self._observe(state)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        gravity, dt = 10.0, 0.05
        angle, spin = state
        torque = jnp.clip(action[0], -2, 2)
        reward = -(_wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin = jnp.clip(spin + dt * (1.5 * gravity * jnp.sin(angle) + 3 * torque), -8, 8)
        state = jnp.stack([angle + dt * spin, spin])
        return state, self._observe(state), reward, False, False, {}

    def _observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


class Acrobot(JaxEnv):
    """Swing the tip of two links above a line, with a motor only at the elbow."""

    TOP_SPINS = (4 * np.pi, 9 * np.pi)
    observation_space = _symmetric(1, 1, 1, 1, *TOP_SPINS)
    action_space = Discrete(3)
    max_episode_steps = 500

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)
        return state, self._observe(state)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        dt, torque = 0.2, action - 1.0
        k1 = self._rates(state, torque)  # one Runge-Kutta step
        k2 = self._rates(state + dt / 2 * k1, torque)
        k3 = self._rates(state + dt / 2 * k2, torque)
        k4 = self._rates(state + dt * k3, torque)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        top = jnp.array(self.TOP_SPINS)
        state = jnp.concatenate([_wrap(state[:2]), jnp.clip(state[2:], -top, top)])
        above = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, self._observe(state), above - 1.0, above, False, {}

    def _rates(self, state: Array, torque: Array) -> Array:
        """The equations of motion of links with unit mass, length and inertia."""
        gravity = 9.8
        shoulder, elbow, shoulder_spin, elbow_spin = state
        sin, cos = jnp.sin(elbow), jnp.cos(elbow)
        inertia, coupling = 3.5 + cos, 1.25 + cos / 2
        elbow_load = gravity / 2 * jnp.sin(shoulder + elbow)
        shoulder_load = (
            1.5 * gravity * jnp.sin(shoulder)
            + elbow_load
            - sin * elbow_spin * (elbow_spin / 2 + shoulder_spin)
        )
        elbow_rate = (
            torque + coupling / inertia * shoulder_load - sin / 2 * shoulder_spin**2 - elbow_load
        ) / (1.25 - coupling**2 / inertia)
        shoulder_rate = -(coupling * elbow_rate + shoulder_load) / inertia
        return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])

    def _observe(self, state: Array) -> Array:
        shoulder, elbow = state[:2]
        return jnp.stack([jnp.cos(shoulder), jnp.sin(shoulder), jnp.cos(elbow), jnp.sin(elbow), *state[2:]])


BUILT_IN: dict[str, JaxEnv] = {"CartPole-v1": CartPole(), "Pendulum-v1": Pendulum(), "Acrobot-v1": Acrobot()}
