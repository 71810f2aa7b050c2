"""How policygrad runs JAX: compiler options, the compile cache and random keys."""

import functools
import os
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
import platformdirs

CACHE_BYTES = 2**30
# On a CPU, Threefry compiles to a loop per draw. Philox fuses, which makes a compiled rollout 1.5-4x faster.
GENERATOR = "philox4x32"


def _configure() -> None:
    """Set JAX's two process-wide options, unless the user has."""
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        # Handing a 10 µs policy call to another thread and back takes 40 µs.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("policygrad"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


_configure()


def jit(
    function: Callable[..., Any], *, threads: Literal["none", "products", "all"] = "products", **options: Any
) -> Any:
    """`jax.jit` for an outermost function, with the options that suit small networks.

    `threads` says what a CPU may spread over its cores. Spreading elementwise work rarely repays the
    hand-over, and can make an update three times slower.
    """
    compiler_options = {
        "xla_cpu_multi_thread_eigen": threads != "none",
        "xla_disable_hlo_passes": "" if threads == "all" else "cpu-parallel-task-assigner",
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    }
    return jax.jit(function, compiler_options=compiler_options, **options)


def key_data(*entropy: int) -> np.ndarray:
    """The bits of a random key. Keys cross compiled calls and enter checkpoints in this form."""
    return np.random.SeedSequence(entropy).generate_state(2)


def as_key(data: Any) -> jax.Array:
    return jax.random.wrap_key_data(data, impl=GENERATOR)


def advance(data: Any) -> tuple[jax.Array, jax.Array]:
    """The next bits of a random stream, and a key to use now."""
    following, key = jax.random.split(as_key(data))
    return jax.random.key_data(following), key


@functools.cache
def cpu() -> Any:
    return jax.devices("cpu")[0]
