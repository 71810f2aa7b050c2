from collections.abc import Sequence
from pathlib import Path

from policygrad.cli.parser import Parser


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("agent", metavar="RUN", type=Path, help="A run folder or a checkpoint.")
    parser.add_argument("path", metavar="F.onnx", type=Path, help="The file to write.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")
    flags = parser.parse(arguments)

    from policygrad.exporting.export import export

    signature = export(**flags)
    print(f"Saved the policy in {flags['path']}\n{signature}")
