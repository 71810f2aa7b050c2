"""The page of a study: its trials, and the comparison that checks its winner."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from policygrad.experiments import compare
from policygrad.experiments.compare.folder import read_json
from policygrad.experiments.report import drawing
from policygrad.experiments.report.comparison_page import comparison_page
from policygrad.experiments.report.drawing import COLOURS, GREY, Chart
from policygrad.experiments.report.page import Fact, Page, Section, Table
from policygrad.experiments.report.words import listed, typed
from policygrad.experiments.tune import read as read_trials
from policygrad.experiments.tune.results import CONFIG_NAME, Trial, winner_of
from policygrad.experiments.tune.searching import Record
from policygrad.experiments.tune.study import CHECKS
from policygrad.io.config import read_toml
from policygrad.io.folders import STUDY_NAME


def is_study(folder: Path) -> bool:
    return (folder / STUDY_NAME).is_file()


def tuning_page(folder: Path) -> Page:
    record = read_json(folder / STUDY_NAME, Record)
    trials = read_trials(folder)
    winner, states = winner_of(trials), collections.Counter(trial.state for trial in trials)
    verdict = "No trial with other settings has reached the end."
    if winner:
        verdict = f"The best trial is {winner.name}, with {_changes(winner)}. It ran on one seed, so only "
        verdict += "fresh seeds can say whether it beats the defaults."
    outcomes = [(str(trial), _changes(trial)) for trial in trials]
    tables = [Table("Every trial", "", ("outcome", "settings"), outcomes)] if trials else []
    if (folder / CONFIG_NAME).exists():
        kept = [(name, typed(value)) for name, value in read_toml(folder / CONFIG_NAME).items()]
        tables.insert(0, Table(CONFIG_NAME, "For policygrad train --config.", ("setting", "value"), kept))
    page = Page(
        title=folder.name,
        subtitle=f"Tuning {record.algorithm.get('algorithm')} on {record.environment.get('name')}",
        status="The winner has not been checked on fresh seeds.",
        facts=[Fact("Trials", f"{len(trials):,}", listed([f"{n} {state}" for state, n in states.items()]))],
        verdicts=[verdict],
        findings=[],
        sections=[Section("Trials", _curves(trials, winner), tables)],
    )
    if not compare.is_comparison(folder / "check"):
        return page
    check = comparison_page(compare.read(folder / "check"))
    return dataclasses.replace(
        page,
        status="The figures by environment are those of the check on fresh seeds.",
        facts=page.facts + check.facts,
        verdicts=page.verdicts + check.verdicts,
        findings=check.findings,
        sections=page.sections + check.sections,
    )


def _changes(trial: Trial) -> str:
    return listed([f"{name} = {typed(value)}" for name, value in trial.settings.items()])


def _curves(trials: list[Trial], winner: Trial | None) -> list[Chart]:
    traces = []
    for trial in sorted(trials, key=lambda trial: trial is winner or not trial.number):
        checks, returns = np.reshape(list(trial.returns.items()), (-1, 2)).T
        colour = COLOURS[0] if trial is winner else GREY if trial.number else COLOURS[1]
        style = {"opacity": 0.35, "showlegend": False} if colour == GREY else {}
        traces += drawing.line(trial.name, checks / CHECKS, returns, colour, **style)
    figure = drawing.figure(traces, "share of the steps", x={"tickformat": ".0%"}, legend=True)
    figure["layout"]["hovermode"] = "closest"
    caption = "The training return of each trial. One that stops early was pruned."
    return [Chart("trials", "Return of each trial", caption, figure)] if traces else []
