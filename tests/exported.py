"""Policies of every kind, and how far their ONNX files are from `predict`."""

import dataclasses
import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

import policygrad as pg
from policygrad.agent import from_policy
from policygrad.envs.spaces import Spaces
from policygrad.maths.statistics import Moments

VECTOR, TORQUES = Box(-3, 3, (4,)), Box(-2, 2, (2,))
FAR = Box(1e9 - 1, 1e9 + 1, (2,), np.float64)
NESTED = Dict(
    camera=Box(0, 255, (3, 8, 8), np.uint8),
    joints=Tuple([VECTOR, Discrete(3, start=5)]),
    action_mask=MultiBinary(5),
)
MIXED = Dict(gear=MultiDiscrete([2, 3]), pedals=Tuple([Box(0, 1, ()), TORQUES]))


def own_network(n_inputs, key):
    keys = jax.random.split(key, 3)
    return eqx.nn.Sequential(
        [
            eqx.nn.MLP(n_inputs, 12, 16, 1, jax.nn.gelu, key=keys[0]),
            eqx.nn.LayerNorm(12),
            eqx.nn.Lambda(lambda x: x.reshape(2, 6)),
            eqx.nn.Conv1d(2, 4, 3, padding=1, key=keys[1]),
            eqx.nn.MaxPool1d(2, 2),
            eqx.nn.Lambda(jnp.ravel),
            eqx.nn.Linear(12, 8, key=keys[2]),
        ]
    )


def swing_up(parameters, observation):
    catch_angle, stiffness, damping = parameters
    cos, sin, spin, _ = observation
    angle = jnp.arctan2(sin, cos)
    return jnp.where(abs(angle) < catch_angle, -stiffness * angle - damping * spin, jnp.sign(spin))


def controller(function, *parameters):
    return pg.FiniteDifference(controller=function, parameters=parameters)


# The algorithm, the observation space, the action space, and whether a mask comes beside the observation.
KINDS = {
    "discrete": (pg.PPO(), VECTOR, Discrete(3)),
    "continuous": (pg.PPO(activation="elu"), VECTOR, TORQUES),
    "squashed": (pg.PPO(squash=True, activation="silu"), VECTOR, Box(300, 500, (2, 3))),
    "half-open bounds": (pg.PPO(), Box(-1, 1, ()), Box(np.float32([0, -np.inf]), np.float32([np.inf, 1]))),
    "whole numbers": (pg.PPO(), Box(0, 9, (3,), np.uint8), Box(-50, 50, (2,), np.int8)),
    "discrete starts": (pg.PPO(), Discrete(7, start=-3), Discrete(3, start=-1)),
    "several choices": (pg.PPO(), MultiDiscrete([3, 4]), MultiDiscrete([[2, 3], [4, 5]])),
    "bits": (pg.PPO(), MultiBinary((2, 3)), MultiBinary((2, 3))),
    "float64 near 1e9": (pg.PPO(), FAR, FAR),
    "mask beside the observation": (pg.PPO(), Discrete(20), Discrete(6), True),
    "image": (pg.PPO(), Box(0, 255, (36, 38, 1), np.uint8), TORQUES),
    "recurrent": (pg.PPO(recurrent=True), VECTOR, TORQUES),
    "stacked frames": (pg.SAC(frame_stack=3), VECTOR, TORQUES),
    "stacked images": (pg.PPO(frame_stack=2), Box(0, 255, (6, 6), np.uint8), TORQUES),
    "all at once": (pg.PPO(recurrent=True, frame_stack=2), NESTED, MIXED),
    "own network": (pg.PPO(network=own_network), VECTOR, TORQUES),
    "controller": (controller(swing_up, 1.0, 1.5, 0.5), VECTOR, Box(-2, 2, (1,))),
    "controller near 1e9": (controller(lambda gain, seen: gain * (seen - 1e9), 1.5), FAR, TORQUES),
    "branching controller": (
        controller(lambda gain, seen: jax.lax.cond(seen[0] > 0, jnp.sin, jnp.cos, gain * seen[1]), 1.5),
        VECTOR,
        Box(-1, 1),
    ),
    "table controller": (controller(lambda table, seen: table[seen], 0.1, 0.7, -1), Discrete(3), Box(-1, 1)),
}


def scrambled_agent(algorithm, observation, action, adds_mask=False):
    """An agent with random weights and statistics. A new one's actions would hardly vary."""
    rng = np.random.default_rng(0)
    spaces = Spaces(observation, action, adds_mask=adds_mask)
    spaces = spaces.anchored([part[0] for part in spaces.observation.split(sample(spaces, 1))])
    if getattr(algorithm, "controller", None):
        return from_policy(algorithm, algorithm.init_policy(None, spaces), None, 0)

    def draw(leaf):
        fan_in = np.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 100
        return rng.normal(0, fan_in**-0.5, leaf.shape).astype(leaf.dtype)

    policy = jax.tree.map(draw, jax.eval_shape(lambda: algorithm.init_policy(jax.random.key(0), spaces)))
    if policy.moments is not None:
        mean, variance, n = policy.moments
        policy = dataclasses.replace(policy, moments=Moments(mean, 0.5 + abs(variance), n))
    return from_policy(algorithm, policy, None, 0)


def sample(spaces, count, seed=0):
    space = batch_space(spaces.observation.space, count)
    space.seed(seed)
    return space.sample()


def open_session(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports to its maker by default
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def largest_gap(agent, session, count=1000):
    """Between ONNX and `predict`, in the units of the action or, for a wider one, of half its range.

    Each keeps its own state over several steps, in which some episodes begin again.
    """
    spaces, rng = agent.policy.spaces, np.random.default_rng(0)
    inputs = {it.name: it for it in session.get_inputs()}
    memory, state, gap = None, {}, 0.0
    if "state" in inputs:
        state["state"] = np.zeros((count, inputs["state"].shape[1]), agent.policy.initial_memory([0]).dtype)
    for t in range(4 if state else 1):
        observation, start = sample(spaces, count, t), (rng.random(count) < 0.3) | (t == 0)
        action, memory = agent.predict(observation, memory, start, deterministic=True)
        feeds = dict(zip(inputs, spaces.observation.split(observation), strict=False))
        outputs = session.run(None, feeds | (state and state | {"episode_start": start}))
        if state:
            state["state"] = outputs.pop()
            gap = max(gap, abs(state["state"].astype(float) - memory).max())
        for part, ours, theirs in zip(spaces.action.parts, outputs, spaces.action.split(action), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, part.space.dtype)
            assert batch_space(part.space, count).contains(ours)
            assert len(np.unique(ours)) > 1, "a constant action would show nothing"
            half_range = (part.space.high - part.space.low) / 2 if part.is_continuous else 1
            unit = np.where(np.isfinite(half_range), np.maximum(half_range, 1), 1)
            gap = max(gap, (abs(ours.astype(float) - theirs) / unit).max())
    return gap
