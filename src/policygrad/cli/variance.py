import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from policygrad.cli.parser import Parser, environment
from policygrad.errors import UsageError

SETTINGS = {
    "episodes": ("N", "Episodes in a batch, from which each estimator makes one estimate. [8]"),
    "batches": ("N", "Estimates to make. Four times as many halve the error bars. [100]"),
    "gamma": ("X", "The discount. By default the run's or the MDP's, or else 0.99."),
    "max-steps": ("N", "Where an episode ends. By default at the time limit, or else after 1000 steps."),
    "off-policy-kl": ("X", "An episode's KL to the policy that off-policy estimators learn from. [0.5]"),
    "seed": ("N", "Seed of the episodes, the critics and a fresh policy. [0]"),
    "workers": ("N", "Extra processes that step environments. By default as many as pay."),
}


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument(
        "subject",
        metavar="RUN|ENV",
        type=environment,
        help="A run or a checkpoint, for its policy. Or an environment or MDP.json, for a fresh one.",
    )
    parser.add_argument("--env", type=environment, help="Where a run's policy plays. By default its own.")
    for name, (metavar, text) in SETTINGS.items():
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, metavar=metavar, help=text)
    parser.add_argument("--plot", type=Path, metavar="F.png", help="Also draw a new PNG, SVG or PDF file.")
    parser.add_argument("--json", action="store_true", help="Print the table as JSON.")
    flags = parser.parse(arguments)
    plot, as_json = flags.pop("plot"), flags.pop("json")

    from policygrad.experiments.variance import variance
    from policygrad.experiments.variance.report import plotting

    if plot:
        plotting(plot)
        if plot.exists():
            raise UsageError(f"{plot} already exists. Remove it, or give another name.")
    report = variance(**flags)
    print(json.dumps(report.to_dict()) if as_json else report)
    if plot:
        report.plot(plot)
