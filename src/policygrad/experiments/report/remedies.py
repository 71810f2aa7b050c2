"""Flags to try. A run is only offered settings that its algorithm has."""

import math
from typing import NamedTuple

from policygrad.experiments.report.run import Run
from policygrad.models.policy import usual_log_std

FACTOR = 3
MOST_REMEDIES = 3


class Remedy(NamedTuple):
    flag: str  # empty where no flag would do it
    why: str
    restores_default: bool = False


def use(run: Run, name: str, value: float | bool, why: str) -> Remedy | None:
    if name not in run.settings or run.settings[name] == value:
        return None
    flag = f"--{name.replace('_', '-')}"
    exact = isinstance(value, int) and value < 10_000
    typed = "" if value is True else f" {value}" if exact else f" {value:.2g}".replace("e+0", "e")
    return Remedy(flag + typed, why, value == run.defaults.get(name))


def lower(run: Run, name: str, why: str, unset: float | None = None) -> Remedy | None:
    """The default if that is lower, or else a third. `unset` is offered where the setting is 0 or none."""
    return _moved(run, name, why, unset, 1 / FACTOR)


def higher(run: Run, name: str, why: str, unset: float | None = None) -> Remedy | None:
    return _moved(run, name, why, unset, FACTOR)


def restore(run: Run, name: str, why: str) -> Remedy | None:
    return use(run, name, run.defaults[name], why) if name in run.defaults else None


def _moved(run: Run, name: str, why: str, unset: float | None, factor: float) -> Remedy | None:
    value, default = run.number(name), run.defaults.get(name)
    if isinstance(default, int | float) and (default - value) * (factor - 1) > 0:
        return use(run, name, default, why)
    if not value > 0:
        return None if unset is None else use(run, name, unset, why)
    return use(
        run, name, math.ceil(value * factor) if isinstance(default or unset, int) else value * factor, why
    )


def smaller_steps(run: Run) -> list[Remedy | None]:
    limited = "learning_rate" not in run.settings or run.algorithm == "ppo"
    return [
        lower(run, "learning_rate", "takes smaller steps"),
        lower(run, "target_kl", "limits how far an update moves the policy", 0.02) if limited else None,
    ]


def more_exploration(run: Run) -> list[Remedy | None]:
    return [
        higher(run, "ent_coef", "pays the policy for staying random", 0.01),
        higher(run, "initial_temperature", "pays the policy more for staying random"),
        lower(run, "discrete_kl", "narrows the choices more slowly")
        if run.spaces and run.spaces.choices
        else None,
        higher(run, "perturbation", "tries policies that differ more"),
        first_deviation(run, wider=True),
    ]


def first_deviation(run: Run, wider: bool) -> Remedy | None:
    """The default, if the run has moved `log_std_init` the other way."""
    if not (run.spaces and run.spaces.n_continuous):
        return None
    default = run.defaults.get("log_std_init")
    default = usual_log_std(run.spaces.n_continuous) if default in (None, "none") else default
    if not (default - run.number("log_std_init")) * (1 if wider else -1) > 0:
        return None
    why = f"starts with {'more' if wider else 'less'} noise in the actions"
    return Remedy(f"--log-std-init {default:.2g}", why, restores_default=True)


def best_of(*remedies: Remedy | None) -> list[Remedy]:
    """A setting that was moved from its default the wrong way is the likeliest cause, so it comes first."""
    offered = [remedy for remedy in remedies if remedy]
    return sorted(offered, key=lambda remedy: not remedy.restores_default)[:MOST_REMEDIES]
