from collections.abc import Sequence
from pathlib import Path

from policygrad.cli.parser import Parser


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("path", metavar="RUN|DIR", type=Path, help="A run, checkpoint, comparison or study.")
    parser.add_argument("--out", type=Path, metavar="F.html", help="Where to write. [report.html there]")
    flags = parser.parse(arguments)

    from policygrad.experiments.report import report

    print(report(**flags))
