from collections.abc import Sequence

from policygrad.cli.parser import Parser, environment
from policygrad.io.config import RunSettings


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("path", metavar="RUN", help="A run folder or a checkpoint.")
    parser.add_argument("--steps", metavar="N", help="More steps. By default, the rest of the run's budget.")
    parser.add_argument("--env", type=environment, help="The environment. By default the run's own.")
    changeable = [name for name in RunSettings.describe() if name not in ("steps", "seed", "n_envs")]
    parser.add_settings(RunSettings, "to change the run's own settings", changeable)
    flags = parser.parse(arguments)

    from policygrad.runs import resume

    print(f"Saved {resume(**flags).steps:,} steps of training in {flags['path']}")
