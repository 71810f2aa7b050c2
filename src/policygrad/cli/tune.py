import json
from collections.abc import Sequence
from pathlib import Path

from policygrad.algorithms import algorithm_named
from policygrad.cli.parser import Parser
from policygrad.experiments.settings import TuneSettings
from policygrad.io.config import divide, read_toml


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.epilog = "Any flag of the algorithm holds that setting still. See: policygrad tune ALGO --help"
    parser.add_argument("--out", type=Path, metavar="DIR", help="The study's folder. [runs/tune-ALGO-ENV]")
    parser.add_argument("--space", type=Path, metavar="F.toml", help="Lists of values to try, by setting.")
    parser.add_argument("--json", action="store_true", help="Print the trials and the verdict as JSON.")
    parser.add_settings(TuneSettings, "the study")
    parser.add_algorithm_and_env(arguments)
    flags = parser.parse(arguments)
    name, env, out, file, as_json = (flags.pop(key) for key in ("algorithm", "env", "out", "space", "json"))
    settings, algorithm = divide(flags, TuneSettings, algorithm_named(name))

    from policygrad.experiments.tune import tune

    tuning = tune(algorithm, env, out, space=read_toml(file) if file else {}, **settings.to_dict())
    print(json.dumps(tuning.to_dict()) if as_json else tuning)
