import json
from collections.abc import Sequence
from pathlib import Path

from policygrad.algorithms import ALGORITHMS
from policygrad.cli.parser import Parser, environment
from policygrad.errors import WorkerError
from policygrad.experiments.settings import CompareSettings


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s ALGO... --envs ENV... [flags]"
    parser.epilog = "Run the same command again to finish what is missing."
    parser.add_argument(
        "algorithms", nargs="+", metavar="ALGO", help=f"{', '.join(ALGORITHMS)}, or a .toml file of variants."
    )
    parser.add_argument(
        "--envs",
        nargs="+",
        action="extend",
        required=True,
        type=environment,
        metavar="ENV",
        help="Gymnasium ids, module:Id-v0 or jax:Id-v0.",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="Where runs are kept. [runs/compare-STEPS]")
    parser.add_argument("--json", action="store_true", help="Print the statistics and every run as JSON.")
    parser.add_settings(CompareSettings, "the comparison")
    flags = parser.parse(arguments)
    as_json = flags.pop("json")

    from policygrad.experiments.compare import compare

    comparison = compare(**flags)
    print(json.dumps(comparison.to_dict()) if as_json else comparison)
    if comparison.failures:
        count = f"{len(comparison.failures)} of {len(comparison.runs)}"
        raise WorkerError(f"{count} runs failed. The same command tries them again.")
