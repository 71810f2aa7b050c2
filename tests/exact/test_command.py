import json
import subprocess
import sys
from pathlib import Path

import pytest

from policygrad.cli import main
from policygrad.cli.exact import METHODS

import worked_mdp as worked

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "worked_mdp.json")


def report(capsys, *arguments):
    assert main(["exact", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_improves_within_the_bounds(capsys, method):
    result = report(capsys, EXAMPLE, "--method", method, "--steps", "3")
    assert result["initial_return"] == pytest.approx(worked.J, abs=1e-9)
    assert worked.J < result["final_return"] <= result["optimal_return"]
    for step in result["steps"]:
        for bound in step["bounds"].values():
            assert bound["lower"] - 1e-12 <= step["difference"] <= bound["upper"] + 1e-12


def test_defaults_solve_frozen_lake(capsys):
    result = report(capsys, "FrozenLake-v1", "--gamma", "0.9")
    assert result["gamma"] == 0.9
    assert result["final_return"] == pytest.approx(result["optimal_return"])


def test_the_table_is_printed_without_importing_jax():
    code = "import sys, policygrad.cli as cli; cli.main(sys.argv[1:]); sys.exit('jax' in sys.modules)"
    command = [sys.executable, "-c", code, "exact", EXAMPLE, "--steps", "2"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert lines[2].split()[:4] == ["step", "return", "improvement", "predicted"]
    assert lines[4].split()[:4] == ["1", "1.99774", "0.5562", "0.5567"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "Cannot read missing.json"),
        (["FrozenLak-v1"], "Did you mean FrozenLake-v1?"),
        ([EXAMPLE, "--gamma", "1"], "gamma cannot be"),
        ([EXAMPLE, "--steps", "0"], "steps cannot be"),
        ([EXAMPLE, "--steps", "1e12"], "Take fewer steps"),
        ([EXAMPLE, "--max-kl", "-1"], "max_kl cannot be"),
        ([EXAMPLE, "--rate", "1"], "--rate belongs to --method gradient or natural"),
    ],
)
def test_bad_input_is_named(capsys, arguments, message):
    assert main(["exact", *arguments]) == 2
    assert message in capsys.readouterr().err
