"""What a release wrote must open in every later one. Never regenerate these files: add a new folder."""

import json
from pathlib import Path

import numpy as np
import pytest

import policygrad as pg
from policygrad.io.checkpoint import FORMAT_VERSION

from support import COMPILED, every_algorithm

FOLDER = Path(__file__).with_name("checkpoints")


@every_algorithm
def test_there_is_a_file_in_the_present_format(name):
    assert (FOLDER / f"format-{FORMAT_VERSION}" / f"{name}.safetensors").exists()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.safetensors")), ids=lambda path: path.stem)
def test_a_stored_agent_acts_as_it_did_and_goes_on(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    agent = pg.load(path, expected["env"] or COMPILED, progress=False)
    actions, _ = agent.predict(expected["observations"], deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)
    assert agent.steps == expected["steps"] < agent.learn(1).steps
