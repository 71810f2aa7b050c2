import importlib.util
import sys
from pathlib import Path

import pytest

import isolated_ray


def test_on_a_cluster_of_two_nodes():
    if not (importlib.util.find_spec("ray") and isolated_ray.can_isolate()):
        pytest.skip("Ray is started only in a network namespace, and none can be made here.")
    cases = Path(__file__).with_name("cluster_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases]
    result = isolated_ray.run_isolated(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
