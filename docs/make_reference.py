"""Prints reference.md from the code's own signatures, docstrings and settings. `make reference` writes it."""

import collections
import inspect

import policygrad as pg
from policygrad.algorithms import ALGORITHMS, algorithm_named
from policygrad.cli import COMMANDS
from policygrad.cloning.settings import CloneSettings
from policygrad.experiments.settings import CompareSettings, TuneSettings, VarianceSettings
from policygrad.io.config import RunSettings
from policygrad.io.demonstrations.settings import ReadSettings
from policygrad.models.architecture import Architecture

INTRODUCTION = """# Reference

Each setting is a keyword in Python and, with dashes, a flag. `help()` and `--help` say more, and
[Exact answers](exact.md) covers `pg.exact`. `make reference` writes this page from the code.
"""
AGENT_METHODS = "learn", "iterate", "predict", "save", "close"
FUNCTIONS = "load evaluate train resume clone record record_video export compare tune report variance".split()  # noqa: SIM905


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def call(name, function):
    """A row with the call, without its annotations, and the first line of its docstring."""
    given = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    signature = inspect.Signature([it.replace(annotation=it.empty) for it in given])
    return f"`{name}{signature}`", inspect.getdoc(function).partition("\n")[0]


def settings(*kinds, without=()):
    fields = {name: it for kind in kinds for name, it in kind.describe().items() if name not in without}
    rows = [(f"`{name}`", f"`{it.default!r}`", it.help) for name, it in fields.items()]
    return table(["Setting", "Default", "Meaning"], rows)


def algorithm_settings():
    """One row for each meaning of a name, with the algorithms that share each default."""
    defaults = collections.defaultdict(lambda: collections.defaultdict(list))
    for command in ALGORITHMS:
        for name, field in algorithm_named(command).describe().items():
            defaults[name, field.help][repr(field.default)].append(command)

    def shown(by_value):
        if sum(map(len, by_value.values())) < len(ALGORITHMS):
            return "; ".join(f"`{value}`: {', '.join(users)}" for value, users in by_value.items())
        usual, *others = sorted(by_value, key=lambda value: -len(by_value[value]))
        return "; ".join(
            [
                *(f"`{it}`: {', '.join(by_value[it])}" for it in others),
                f"`{usual}`: all" + " others" * bool(others),
            ]
        )

    rows = [(f"`{name}`", shown(by_value), text) for (name, text), by_value in sorted(defaults.items())]
    return table(["Setting", "Default, and who has it", "Meaning"], rows)


def page():
    calls = [
        call("pg.Agent", pg.Agent),
        *(call(f"agent.{name}", getattr(pg.Agent, name)) for name in AGENT_METHODS),
        *(call(f"pg.{name}", getattr(pg, name)) for name in FUNCTIONS),
        call("pg.EvaluateEvery", pg.EvaluateEvery),
    ]
    sections = {
        "Commands": table(
            ["Command", "Job"], [(f"`policygrad {name}`", it) for name, it in COMMANDS.items()]
        ),
        "Python": table(["Call", "Job"], calls),
        "Settings of algorithms": algorithm_settings(),
        "Settings of a run": settings(RunSettings),
        "Settings of `clone`": "Beside those of the policy's shape, such as `hidden`:\n\n"
        + settings(CloneSettings, ReadSettings, without=Architecture.describe()),
        "Settings of `compare`": settings(CompareSettings),
        "Settings of `tune`": settings(TuneSettings),
        "Settings of `variance`": settings(VarianceSettings),
    }
    return "\n".join([INTRODUCTION, *(f"## {title}\n\n{text}\n" for title, text in sections.items())])


if __name__ == "__main__":
    print(page(), end="")
