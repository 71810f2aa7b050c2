from collections.abc import Sequence
from pathlib import Path

from policygrad.algorithms import algorithm_named
from policygrad.cli.parser import Parser, free_folder
from policygrad.errors import UsageError
from policygrad.io.config import RunSettings, divide, read_toml


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.epilog = "For an algorithm's own flags: policygrad train ALGO --help"
    parser.add_argument("--out", type=Path, metavar="RUN", help="The run folder. [runs/ALGO-ENV]")
    parser.add_argument("--config", type=Path, metavar="F.toml", help="Settings, which flags override.")
    parser.add_argument("--init", type=Path, metavar="RUN", help="Start from this run's or clone's policy.")
    parser.add_settings(RunSettings, "the run")
    parser.add_algorithm_and_env(arguments)
    flags = parser.parse(arguments)
    name, env, out, config, init = (flags.pop(key) for key in ("algorithm", "env", "out", "config", "init"))

    kind = algorithm_named(name)
    written = read_toml(config) if config else {}
    written.pop("env", None)
    if "ray" in written:
        raise UsageError(f"{config} names a cluster. A file never decides where to connect: give --ray.")
    if algorithm_named(str(meant := written.pop("algorithm", name))) is not kind:
        raise UsageError(f"{config} holds settings for {meant}, not {name}.")
    settings, algorithm = divide(written | flags, RunSettings, kind)

    from policygrad.runs import train

    out = out or free_folder(f"{name}-{env}")
    agent = train(algorithm, env, out, init=init, **settings.to_dict())
    print(f"Saved {agent.steps:,} steps of training in {out}")
