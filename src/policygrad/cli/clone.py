from collections.abc import Sequence
from pathlib import Path

from policygrad.cli.parser import Parser, environment, free_folder
from policygrad.cloning.settings import CloneSettings
from policygrad.io.demonstrations.settings import ReadSettings


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s DEMOS --env ENV [flags]"
    parser.add_argument(
        "demonstrations", metavar="DEMOS", help="A CSV or NPZ file, or a Minari folder or id."
    )
    parser.add_argument(
        "--env", type=environment, required=True, help="The environment that gives the spaces."
    )
    parser.add_argument("--out", type=Path, metavar="RUN", help="The run folder. [runs/clone-ENV]")
    columns = parser.add_argument_group("the columns")
    for role in ("obs", "action"):
        text = ReadSettings.describe()[role].help
        columns.add_argument(f"--{role}", nargs="+", action="extend", default=[], metavar="NAME", help=text)
    parser.add_settings(ReadSettings, "reading", ["episode", "decimal", "clip_actions"])
    parser.add_settings(
        CloneSettings,
        "learning",
        [name for name in CloneSettings.describe() if name not in ("squash", "log_std_init")],
    )
    flags = parser.parse(arguments)
    for role in ("obs", "action"):
        flags[role] = [name.strip() for word in flags[role] for name in word.split(",") if name.strip()]
    flags["out"] = flags["out"] or free_folder(f"clone-{flags['env']}")

    from policygrad.cloning.clone import clone

    agent = clone(**flags)
    spaces, errors = agent.policy.spaces, iter((agent.held_out_error or {}).items())
    print("Held-out error:")
    for part in spaces.action.parts:
        for _, (name, error) in zip(range(part.size), errors, strict=False):
            print(
                f"  {name}  "
                + (f"{error:.3g} root mean square" if part.is_continuous else f"{error:.1%} wrong")
            )
    print(f"Saved the clone in {flags['out']}")
