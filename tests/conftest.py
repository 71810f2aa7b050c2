import gc
import os
from pathlib import Path

import hypothesis
import pytest

# Set before JAX is imported, and inherited by the commands that tests start.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several processes share a GPU
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports to its maker by default
# Tests compile far more than they run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])
)

gc.set_threshold(100_000)  # tracing makes many small objects, and each collection walks all that live

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def float64():
    import jax

    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True)
def learn_on_a_gpu_if_there_is_one(monkeypatch):
    monkeypatch.setattr("policygrad.training.devices.LARGE_PRODUCT", 0)
