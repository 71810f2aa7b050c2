"""The settings of a run, and the TOML file that holds them beside the algorithm's."""

import dataclasses
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import tomli_w

from policygrad.envs.processes import Processes
from policygrad.errors import UsageError, suggest
from policygrad.io.atomic import replacing
from policygrad.settings import Count, NonNegative, Settings, Whole, setting

MAX_BYTES = 2**20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hosting(Processes):
    """Where the environments and the learner run."""

    n_envs: Count | None = setting(None, "Copies of the environment. By default the algorithm chooses.")
    device: Literal["cpu", "gpu"] | None = setting(None, "By default a GPU, where there is one and it pays.")
    ray: str | None = setting(None, "Address of a Ray cluster on which to run the workers.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Hosting):
    steps: Count = setting(100_000, "Environment steps to learn from, rounded up to a rollout.")
    seed: Whole = setting(0, "Seed of every random stream.")
    target_return: float | None = setting(
        None, "Stop at this return: that of evaluation if there is any, else of the last 20 episodes."
    )
    eval_every: Count | None = setting(None, "Steps between evaluations.")
    eval_episodes: Count = setting(10, "Episodes in each evaluation.")
    checkpoint_seconds: NonNegative = setting(60.0, "Seconds between checkpoints.")
    tensorboard: bool = setting(False, "Also write the metrics for TensorBoard.")


def read_toml(path: Path) -> dict[str, Any]:
    """The file's values. Keys may be written as flags are, with dashes, and in any letter case."""
    return respelled(parse_toml(path), path)


def parse_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES:,} bytes, too large for a file of settings.")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def respelled(written: Mapping[str, Any], source: object) -> dict[str, Any]:
    values = {key.lower().replace("-", "_"): value for key, value in written.items()}
    if len(values) < len(written):
        raise UsageError(f"{source} gives one setting twice, in different spellings.")
    return values


def write_toml(path: Path, values: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(tomli_w.dumps(values), "utf-8")


def divide(values: Mapping[str, Any], *kinds: type[Settings]) -> list[Any]:
    """One object of each kind, from a flat table of all their settings."""
    known = [name for kind in kinds for name in kind.describe()]
    for name in values.keys() - known:
        tables = isinstance(values[name], dict)
        hint = "Write settings at the top, in no [table]." if tables else suggest(name, known)
        raise UsageError(f"There is no setting {name!r}. {hint}")
    return [kind(**{name: values[name] for name in values.keys() & kind.describe().keys()}) for kind in kinds]
