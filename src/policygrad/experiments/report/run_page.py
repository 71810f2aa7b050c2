"""The page of one run."""

import math

import filelock

from policygrad.algorithms import ALGORITHMS
from policygrad.experiments.report.findings import PATIENCE, Finding, findings_of
from policygrad.experiments.report.page import Fact, Page, Section, Table
from policygrad.experiments.report.run import Run
from policygrad.experiments.report.run_charts import sections_of
from policygrad.experiments.report.words import duration, number, typed
from policygrad.io.folders import LOCK_NAME


def run_page(run: Run) -> Page:
    findings = findings_of(run)
    verdicts = [] if any(finding.is_fault for finding in findings) else [_verdict(run)]
    if run.unreadable:
        evidence = f"{run.unreadable} Entropy and the ends of episodes cannot be judged without it."
        findings.append(Finding("The checkpoint cannot be read", evidence, [], None))
    return Page(
        title=run.path.name,
        subtitle=ALGORITHMS.get(run.algorithm, run.algorithm) + (f" on {run.env}" if run.env else ""),
        status=_status(run),
        facts=_facts(run),
        verdicts=verdicts,
        findings=findings,
        sections=[*sections_of(run), Section("Settings", tables=_settings(run))],
    )


def _verdict(run: Run) -> str:
    if not len(run):
        lone = "A checkpoint holds no metrics. For curves and findings, report on its run folder."
        return "There are no metrics yet." if run.path.is_dir() else lone
    if len(losses := run.known("held_out_loss")):
        return (
            f"The held-out loss went from {number(losses[0])} to {number(losses.min())} at its best. "
            "To see how well the clone acts, run policygrad eval on it."
        )
    if run.course is None or not run.course.rose:
        early = len(run.known("return")) < PATIENCE
        return (
            "It is too early to tell whether the policy is learning." if early else "No check found a fault."
        )
    rise = f"The return rose from {number(run.course.first.value)} to {number(run.latest('return'))}."
    return f"{rise} No check found a fault."


def _status(run: Run) -> str:
    if not run.path.is_dir():
        return "A checkpoint."
    if run.algorithm == "clone":
        return "Cloned from demonstrations. Its steps are the examples that it drew."
    steps, budget = run.latest("steps") if len(run) else 0, run.number("steps")
    if steps >= budget or math.isnan(budget):
        return "Finished."
    progress = f"{steps:,.0f} of {budget:,.0f} steps"
    if _is_locked(run):
        return f"Still training, at {progress}. Write the report again for the latest."
    if run.latest("eval_return" if "eval_return" in run.columns else "return") >= run.number("target_return"):
        return f"Reached its target return after {progress}."
    return f"Stopped at {progress}. To go on with it, use policygrad resume."


def _is_locked(run: Run) -> bool:
    if (lock := run.path / LOCK_NAME).exists():
        try:
            filelock.FileLock(lock, blocking=False).acquire().lock.release()
        except OSError as error:  # a folder that cannot be written is not being trained in
            return isinstance(error, filelock.Timeout)
    return False


def _facts(run: Run) -> list[Fact]:
    saved = vars(run.header) if run.header and not len(run) else {}
    steps, episodes, seconds = (
        saved.get(name, run.latest(name)) for name in ("steps", "episodes", "seconds")
    )
    final, evaluation, cost = run.latest("return"), run.latest("eval_return"), run.recent("cost")
    margin, best = 2 * run.latest("return_error"), run.known("eval_return").max(initial=-math.inf)
    facts = [
        (final, Fact("Last return", number(final), f"± {number(margin)}" if margin > 0 else "")),
        (cost, Fact("Cost lately", number(cost), f"limit {number(run.latest('cost_limit'))}")),
        (evaluation, Fact("Last evaluation", number(evaluation), f"best {number(best)}")),
        (steps, Fact("Steps", f"{steps:,.0f}")),
        (episodes, Fact("Episodes", f"{episodes:,.0f}")),
        (seconds, Fact("Training time", duration(seconds))),
    ]
    return [fact for value, fact in facts if math.isfinite(value)]


def _settings(run: Run) -> list[Table]:
    every = {name: typed(value) for name, value in run.settings.items()}
    defaults = {name: typed(value) for name, value in run.defaults.items()}
    changed = [
        (name, value, defaults[name]) for name, value in every.items() if defaults.get(name, value) != value
    ]
    if run.spaces:
        every = {
            "observations": str(run.spaces.observation.space),
            "actions": str(run.spaces.action.space),
        } | every
    tables = (
        [Table("Changed from the defaults", "", ("setting", "value", "default"), changed)] if changed else []
    )
    return [
        *tables,
        Table("Every setting", "", ("setting", "value"), list(every.items()), folded=bool(len(run))),
    ]
