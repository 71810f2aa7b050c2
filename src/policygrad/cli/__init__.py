"""The command line. Each command is a module with `run(parser, arguments)`, imported when it is called."""

import gc
import importlib
import signal
import sys
from collections.abc import Sequence

from policygrad.cli.parser import Parser
from policygrad.errors import UsageError, WorkerError, suggest

COMMANDS = {
    "train": "Train a policy into a run folder.",
    "resume": "Go on with a run.",
    "eval": "Measure a trained policy.",
    "clone": "Learn a policy from demonstrations.",
    "export": "Write a policy as an ONNX file.",
    "compare": "Compare algorithms over environments and seeds.",
    "tune": "Search for better settings, and check them on fresh seeds.",
    "report": "Write an HTML report of a run or a comparison.",
    "variance": "Measure each gradient estimator's variance and bias.",
    "exact": "Optimise a finite MDP exactly, beside the surrogate and the bounds.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    gc.set_threshold(50_000)  # importing and tracing make many lasting objects, which each sweep walks
    try:
        if command in ("-h", "--help"):
            print(_overview())
        elif command == "--version":
            print(importlib.import_module("importlib.metadata").version("policygrad"))
        elif command in COMMANDS:
            parser = Parser(f"policygrad {command}", COMMANDS[command])
            importlib.import_module(f"{__name__}.{command}").run(parser, rest)
        else:
            raise UsageError(f"There is no command {command!r}. {suggest(command, COMMANDS)}")
    except (UsageError, WorkerError) as error:
        print(f"policygrad: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("policygrad: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _overview() -> str:
    commands = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: policygrad COMMAND ...\n\nFast policy-gradient reinforcement learning.\n\n"
        f"{commands}\n\nFor a command's flags: policygrad COMMAND --help"
    )
