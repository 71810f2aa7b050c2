import functools
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax import lax

import policygrad as pg
from policygrad.algorithms import algorithm_named
from policygrad.cli import main
from policygrad.envs.layout import rebuild
from policygrad.exporting.graph import Graph
from policygrad.exporting.operators import ELEMENTWISE
from policygrad.exporting.tracing import translate

from exported import (
    KINDS,
    TORQUES,
    VECTOR,
    controller,
    largest_gap,
    open_session,
    own_network,
    scrambled_agent,
)
from support import every_algorithm


@pytest.fixture
def session_of(tmp_path):
    def export(agent):
        pg.export(agent, tmp_path / "policy.onnx", overwrite=True)
        return open_session(tmp_path / "policy.onnx")

    return export


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_policy_agrees_with_predict(kind, session_of):
    agent = scrambled_agent(*KINDS[kind])
    assert largest_gap(agent, session_of(agent)) < 1e-5


@every_algorithm
def test_each_algorithms_default_policy_agrees_with_predict(name, session_of):
    agent = scrambled_agent(algorithm_named(name)(), VECTOR, TORQUES)
    assert largest_gap(agent, session_of(agent)) < 1e-5


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs"),
    [
        ("discrete", "observation", "action"),
        ("mask beside the observation", "observation action_mask", "action"),
        (
            "all at once",
            "observation.camera observation.joints.0 observation.joints.1 action_mask state episode_start",
            "action.gear action.pedals.0 action.pedals.1 next_state",
        ),
    ],
)
def test_the_file_names_its_arrays_and_spaces(kind, inputs, outputs, session_of):
    session = session_of(scrambled_agent(*KINDS[kind]))
    assert [it.name for it in session.get_inputs()] == inputs.split()
    assert [it.name for it in session.get_outputs()] == outputs.split()
    assert {it.shape[0] for it in session.get_inputs() + session.get_outputs()} == {"batch"}
    assert rebuild(json.loads(session.get_modelmeta().custom_metadata_map["action_space"])) == KINDS[kind][2]


def test_a_mask_with_one_legal_action_decides(session_of):
    session = session_of(scrambled_agent(*KINDS["mask beside the observation"]))
    (action,) = session.run(None, {"observation": np.arange(6), "action_mask": np.eye(6, dtype=np.int8)})
    assert action.tolist() == list(range(6))


@pytest.mark.parametrize("count", [1, 3])
def test_a_policy_that_ignores_its_observation_still_gives_a_batch(count, session_of):
    session = session_of(scrambled_agent(controller(lambda held, _: held, 0.5, 7.0), VECTOR, TORQUES))
    assert session.run(None, {"observation": np.zeros((count, 4), "f4")})[0].tolist() == [[0.5, 2]] * count


def test_the_command_exports_a_checkpoint_and_never_replaces_a_file_unasked(tmp_path, capsys):
    agent, file = scrambled_agent(*KINDS["continuous"]), tmp_path / "new folder" / "policy.onnx"
    agent.save(saved := tmp_path / "agent.safetensors")
    assert main(["export", str(saved), str(file)]) == 0
    assert "input   observation  float32[batch, 4]" in capsys.readouterr().out
    first = file.read_bytes()

    file.write_text("in use")
    assert main(["export", str(saved), str(file)]) == 2
    assert main(["export", str(saved), str(saved), "--overwrite"]) == 2
    assert main(["export", str(saved), str(file / "inside.onnx")]) == 2
    taken, wrong_kind, unwritable = capsys.readouterr().err.splitlines()
    assert "--overwrite" in taken and "ends in .onnx" in wrong_kind and "Could not write" in unwritable
    assert file.read_text() == "in use"

    assert main(["export", str(saved), str(file), "--overwrite"]) == 0
    assert file.read_bytes() == first
    assert largest_gap(agent, open_session(file)) < 1e-5


@pytest.mark.parametrize("algorithm", [pg.PPO(network=own_network), KINDS["controller"][0]])
def test_a_checkpoint_of_the_users_own_code_asks_for_it(algorithm, tmp_path):
    scrambled_agent(algorithm, VECTOR, Box(-1, 1)).save(saved := tmp_path / "agent.safetensors")
    with pytest.raises(pg.UsageError, match="algorithm="):
        pg.export(saved, tmp_path / "policy.onnx")
    assert "action" in pg.export(pg.load(saved, algorithm=algorithm), tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("algorithm", "observation", "message"),
    [
        (pg.PPO(network=lambda *_: eqx.nn.Lambda(jnp.sort)), VECTOR, "the JAX primitive 'sort'"),
        (controller(lambda gain, seen: gain if seen[0] > 0 else -gain, 1.0), VECTOR, "jnp.where in place"),
        (controller(lambda gain, seen: abs(seen[0] + gain * 1j), 1.0), VECTOR, "complex numbers"),
        (pg.PPO(), Dict({"a.b": VECTOR, "a": Dict(b=Discrete(2))}), "one name in ONNX"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(algorithm, observation, message, tmp_path):
    with pytest.raises(pg.UsageError, match=message):
        pg.export(scrambled_agent(algorithm, observation, Box(-1, 1)), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def arithmetic(x):
    within_one = x / 5
    unary = [
        getattr(lax, name)(within_one + 2 * (name in ("sqrt", "log", "acosh")))
        for name in sorted(ELEMENTWISE.keys() - {"add", "sub", "mul", "pow", "max", "min", "round_to_even"})
    ]
    a, b, n = x[0], x[1], (x * 2).astype("int8")
    return [
        *unary,
        *(lax.erfc(x), jnp.exp2(x), jnp.expm1(x), jnp.log1p(abs(x)), lax.rsqrt(x + 5), jnp.square(x)),
        *(jnp.arctan2(a, b), jnp.round(x), lax.round(x), x % 1.5, x**3, (x + 5) ** -2, (x + 5) ** x[0, 0]),
        *(lax.div(n[0], n[1]), lax.div(n[0, 0], n), (x * 100).astype("uint8"), (x * 1e10).astype("int32")),
        *(n // 3, n % 3, n * 50, n.max(), n.argmin(), lax.clamp(a[0], x, a[0] + 1), jnp.isfinite(1 / x)),
        *(
            (a > b) ^ (a <= 0),
            (a != b) | (a >= 1),
            jnp.where(a < b, a > 0, b > 0),
            (x > 0).any(0),
            (x > 0).all(),
        ),
        *(x.sum(1), x.prod(0), x.min(), x.argmax(1), lax.cumsum(x, 1, True), x.sum(()), jax.nn.softplus(x)),
        lax.select_n(abs(n[0, 0] % 3).astype("int32"), a, b, -a),
    ]


def movement(x):
    index, table = x[0, 0].astype("int32"), jnp.arange(12.0).reshape(4, 3)
    images, kernel = x.reshape(1, 2, 3, 1), np.arange(8, dtype=x.dtype).reshape(2, 2, 1, 2)
    return [
        *(
            x[::-1],
            x[:, ::2],
            x.T,
            jnp.tile(x, (2, 1)),
            jnp.pad(x, 1, constant_values=7),
            *jnp.split(x, 3, 1),
        ),
        *(jnp.stack([x[0], table[0]], 1), x.at[1, :2].set(x[0, 1:]), x[:, np.array([2, 0])], x[:0].sum()),
        *(table[index], x[1, index], lax.dynamic_slice(x, (0, index), (2, 2)), table[x.argmax(0), 1:]),
        *(jnp.take(x, index[None], 1), jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1)),
        *(x @ x.T, table @ x[0], jnp.einsum("ij,ik->kij", x, x), jnp.einsum("ij,ij->j", table[:2], x)),
        lax.conv_general_dilated(images, kernel, (1, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")),
        *(eqx.nn.AvgPool1d(2, padding=1)(x), lax.scan(lambda total, row: (total + row,) * 2, x[0], x)[1]),
        lax.broadcast_in_dim(x, (3, 4, 2), (2, 0)),
        jax.checkpoint(lambda x: lax.reshape(x, (6,), (1, 0)))(lax.stop_gradient(x)),
        jnp.interp(x[0], jnp.array([-1.0, 0.5, 2.0]), x[1]),
        lax.cond(table.sum() > 0, jnp.sin, jnp.cos, x),
    ]


@functools.cache
def both_sides(function, dtype):
    graph = Graph()
    results = translate(graph, function, graph.input("x", (2, 3), dtype))
    model = graph.model({f"result_{number}": result for number, result in enumerate(results)})
    return open_session(model.SerializeToString()), jax.jit(jax.vmap(function))


# Quarters bring ties, zeros and halves, where rules most often differ.
batches = arrays("int64", (3, 2, 3), elements=st.integers(-16, 16), fill=st.nothing()).map(lambda n: n / 4)


@pytest.mark.parametrize(("function", "dtype"), [(arithmetic, "f4"), (arithmetic, "f8"), (movement, "f4")])
@given(batch=batches)
def test_the_primitives_keep_their_meaning(function, dtype, batch):
    with jax.enable_x64(dtype == "f8"):
        session, expected = both_sides(function, dtype)
        pairs = zip(session.run(None, {"x": batch.astype(dtype)}), expected(batch.astype(dtype)), strict=True)
    for number, (ours, theirs) in enumerate(pairs):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, err_msg=f"result {number}", strict=True)
