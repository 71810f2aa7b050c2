import csv
import re
from pathlib import Path

from support import run_python

JOB = Path(__file__).parents[1] / "examples" / "crane" / "job.py"


def test_the_shipped_policy_beats_the_controller_after_a_kill(tmp_path):
    output = run_python(JOB, tmp_path / "crane", "--steps", 80_000)
    with (tmp_path / "crane" / "tuned" / "metrics.csv").open() as file:
        steps = [int(row["steps"]) for row in csv.DictReader(file)]
    killed_at = int(re.search(r"Killed it after ([\d,]+)", output)[1].replace(",", ""))
    assert 40_000 <= killed_at < 80_000 <= steps[-1]
    assert steps == sorted(set(steps))
    controller, shipped = map(float, re.findall(r"Mean return of .*: (\S+)", output))
    assert shipped > 0.8 * controller  # both are costs, below 0
