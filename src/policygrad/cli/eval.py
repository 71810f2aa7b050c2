import json
import sys
from collections.abc import Sequence
from pathlib import Path

from policygrad.cli.parser import Parser, environment
from policygrad.io.config import Hosting

RECOVERY = "restarts", "timeout"


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("path", metavar="RUN", type=Path, help="A run folder or a checkpoint.")
    parser.add_argument("--env", type=environment, help="The environment. By default the run's own.")
    parser.add_argument("--episodes", default=20, metavar="N", help="[%(default)s]")
    parser.add_argument("--seed", default=0, metavar="N", help="Seed of the episodes. [%(default)s]")
    parser.add_argument(
        "--max-steps", default=100_000, metavar="N", help="Stop an episode here. [%(default)s]"
    )
    parser.add_argument(
        "--stochastic", action="store_true", help="Sample actions instead of taking the likeliest."
    )
    parser.add_argument("--json", action="store_true", help="Print mean, std, returns and lengths as JSON.")
    outputs = parser.add_mutually_exclusive_group()
    outputs.add_argument(
        "--record", type=Path, metavar="F", help="Write the episodes to a new .csv, .npz or Minari folder."
    )
    outputs.add_argument("--video", type=Path, metavar="F", help="Film the episodes into an .mp4 or .gif.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the video if it exists.")
    parser.add_settings(Hosting, "for a flaky simulator", RECOVERY)
    flags = parser.parse(arguments)
    if flags["overwrite"] and flags["video"] is None:
        parser.error("--overwrite goes with --video")

    from policygrad.agent import evaluate, load
    from policygrad.io.checkpoint import Checkpoint
    from policygrad.runs import stored_env

    saved = Checkpoint.read(flags["path"])
    env = flags["env"] or stored_env(saved)
    options = {"deterministic": not flags["stochastic"], "max_steps": flags["max_steps"]}
    options |= {"episodes": flags["episodes"], "seed": flags["seed"]}
    agent = load(saved, **{name: flags[name] for name in flags.keys() & RECOVERY})
    if flags["video"] is not None:
        from policygrad.video import record_video

        result = record_video(agent, env, flags["video"], overwrite=flags["overwrite"], **options)
        print(f"Saved the video in {flags['video']}", file=sys.stderr)
    elif flags["record"] is not None:
        from policygrad.cloning.record import record

        result = record(agent, env, flags["record"], **options)
        print(f"Recorded {result.lengths.sum():,} steps in {flags['record']}", file=sys.stderr)
    else:
        result = evaluate(agent, env, **options)
    if flags["json"]:
        episodes = {"returns": result.returns.tolist(), "lengths": result.lengths.tolist()}
        print(json.dumps({"mean": result.mean, "std": result.std, **episodes, "capped": result.capped}))
    else:
        print(f"Mean return {result}")
