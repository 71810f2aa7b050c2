from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def in_process(monkeypatch):
    """Jobs are pickled as ever, but run on one thread here, where JAX is imported and programs are kept."""
    monkeypatch.setattr("policygrad.experiments.jobs._Process", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr("policygrad.experiments.jobs.ENVIRONMENT", {})
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
