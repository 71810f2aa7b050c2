import json
from collections.abc import Sequence
from pathlib import Path

from policygrad.cli.parser import Parser, environment
from policygrad.experiments.settings import VarianceSettings


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument(
        "subject",
        metavar="RUN|ENV",
        type=environment,
        help="A run or a checkpoint, for its policy. Or an environment or MDP.json, for a fresh one.",
    )
    parser.add_argument("--env", type=environment, help="Where a run's policy plays. By default its own.")
    parser.add_argument("--plot", type=Path, metavar="F.png", help="Also draw a PNG, SVG or PDF file.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the plot if it exists.")
    parser.add_argument("--json", action="store_true", help="Print the table as JSON.")
    parser.add_settings(VarianceSettings, "the measurement")
    flags = parser.parse(arguments)
    plot, overwrite, as_json = (flags.pop(key) for key in ("plot", "overwrite", "json"))

    from policygrad.experiments.variance import variance
    from policygrad.experiments.variance.report import plot_path

    if plot:
        plot_path(plot, overwrite)
    report = variance(**flags)
    print(json.dumps(report.to_dict()) if as_json else report)
    if plot:
        report.plot(plot, overwrite=overwrite)
