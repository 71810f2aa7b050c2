"""The page of a comparison."""

from collections.abc import Iterator

import numpy as np

from policygrad.experiments import statistics
from policygrad.experiments.compare import Comparison, Summary
from policygrad.experiments.compare.results import last_line, shown
from policygrad.experiments.report import drawing
from policygrad.experiments.report.drawing import COLOURS, Chart, Trace
from policygrad.experiments.report.findings import Finding, findings_of
from policygrad.experiments.report.page import Fact, Page, Section, Table
from policygrad.experiments.report.run import Run
from policygrad.experiments.report.words import duration, listed, number

CURVE_POINTS = 150
CURVE_RESAMPLES = 500
INTERVALS = f"{statistics.CONFIDENCE:.0%} intervals over runs"


def comparison_page(comparison: Comparison) -> Page:
    finished = [run for run in comparison.runs if run.score is not None]
    faults: list[Finding] = []
    sections = []
    for index, env in enumerate(comparison.envs):
        curves: dict[str, list[Trace]] = {"steps": [], "seconds": []}
        for variant in comparison.variants:
            runs = {it.seed: Run.read(it.folder) for it in finished if (it.variant, it.env) == (variant, env)}
            faults += _faults(f"{variant} on {env}", runs)
            for axis, traces in curves.items():
                traces += _curve(variant, list(runs.values()), axis, _colour(comparison, variant))
        sections.append(_section(comparison, env, f"env-{index}", curves))
    total, failed = len(comparison.runs), len(comparison.failures)
    waiting = total - len(finished) - failed
    notes = [Finding("Before you trust the figures", "\n".join(comparison.notes), [], None, is_fault=False)]
    return Page(
        title=comparison.folder.name,
        subtitle=f"{listed(comparison.variants)} on {listed(comparison.envs)}",
        status=f"{waiting:,} runs are not done. The same command finishes them." if waiting else "Finished.",
        facts=[
            Fact("Runs finished", f"{len(finished):,} of {total:,}", f"{failed:,} failed" if failed else ""),
            Fact("Steps", f"{comparison.steps:,}", "in each run"),
            Fact("Evaluation", f"{comparison.episodes:,} episodes", "on seeds that training never saw"),
            Fact("Training time", duration(sum(run.seconds for run in finished)), "of all runs"),
        ],
        verdicts=[_verdict(comparison, env) for env in comparison.envs],
        findings=[*_failures(comparison), *notes * bool(comparison.notes), *faults],
        sections=[*sections, Section("Head to head", tables=_chances(comparison)), _every_run(comparison)],
    )


def _colour(comparison: Comparison, variant: str) -> str:
    return COLOURS[comparison.variants.index(variant) % len(COLOURS)]


def _summaries(comparison: Comparison, env: str) -> list[Summary]:
    """Those with a score, the best first."""
    scored = [it for it in comparison.summaries.values() if it.env == env and len(it.scores)]
    return sorted(scored, key=lambda summary: (-summary.iqm.value, -summary.mean.value))


def _verdict(comparison: Comparison, env: str) -> str:
    if not (summaries := _summaries(comparison, env)):
        return f"On {env}, no run has finished."
    leader, *others = summaries
    level = [it.variant for it in summaries if number(it.iqm.value) == number(leader.iqm.value)]
    verdict = f"On {env}, {listed(level)} {'share' if level[1:] else 'has'} the highest interquartile mean, "
    verdict += f"{number(leader.iqm.value)}."
    chances = {it.variant: statistics.probability_of_improvement(leader.scores, it.scores) for it in others}
    beaten = [variant for variant, chance in chances.items() if chance.low > 0.5]
    if beaten:
        verdict += f" A run of {leader.variant} usually beats one of {listed(beaten)}."
    if unclear := [variant for variant in chances if variant not in beaten + level]:
        verdict += f" These runs do not show that {leader.variant} is better than {listed(unclear, 'or')}."
    return verdict


def _failures(comparison: Comparison) -> Iterator[Finding]:
    for (variant, env, error), runs in comparison.alike_failures.items():
        seeds = ", ".join(str(run.seed) for run in runs)
        yield Finding(f"{variant} failed on {env}", f"Seed {seeds}: {error}", [], None)


def _faults(cell: str, runs: dict[int, Run]) -> Iterator[Finding]:
    """Each kind of fault once, with the evidence of the first seed that has it."""
    alike: dict[str, list[tuple[int, Finding]]] = {}
    for seed, run in runs.items():
        for finding in findings_of(run):
            if finding.is_fault:
                alike.setdefault(finding.title, []).append((seed, finding))
    for title, ((seed, finding), *rest) in alike.items():
        title = f"{cell}: {title[0].lower()}{title[1:]} in {1 + len(rest)} of {len(runs)} runs"
        yield finding._replace(title=title, evidence=f"Seed {seed}: {finding.evidence}", chart=None)


def _curve(variant: str, runs: list[Run], axis: str, colour: str) -> list[Trace]:
    """Before its first row and after its last, a run counts with the return that it had there."""
    along = [run.working_seconds.cumsum() if axis == "seconds" else run[axis] for run in runs]
    curves = [drawing.finite(x, run["return"]) for x, run in zip(along, runs, strict=True)]
    curves = [curve for curve in curves if len(curve[0])]
    if not curves:
        return []
    grid = np.linspace(min(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), CURVE_POINTS)
    returns = np.array([np.interp(grid, x, y) for x, y in curves])
    value, low, high = np.array([statistics.interquartile_mean(at, CURVE_RESAMPLES) for at in returns.T]).T
    return drawing.band(variant, grid, low, high, colour) + drawing.line(variant, grid, value, colour)


def _section(comparison: Comparison, env: str, key: str, curves: dict[str, list[Trace]]) -> Section:
    summaries = _summaries(comparison, env)
    captions = {
        "steps": f"The interquartile mean of the training return, with {INTERVALS}.",
        "seconds": "By seconds of training, without compiling. A finished run keeps its last return.",
    }
    charts = [
        Chart(f"{key}-{axis}", f"Return by {axis}", captions[axis], drawing.figure(traces, axis, legend=True))
        for axis, traces in curves.items()
        if traces
    ]
    if not summaries:
        return Section(env)
    rows = [
        (it.variant, str(len(it.scores)), shown(it.iqm), shown(it.mean), duration(it.seconds))
        for it in summaries
    ]
    head = ("", "runs", "interquartile mean", "mean", "time of a run")
    table = Table("Final scores", f"Brackets are {INTERVALS}.", head, rows)
    return Section(env, [*charts, _scores_chart(comparison, summaries, f"{key}-scores")], [table])


def _scores_chart(comparison: Comparison, summaries: list[Summary], key: str) -> Chart:
    traces: list[Trace] = []
    for row, summary in enumerate(summaries):
        colour, (value, low, high) = _colour(comparison, summary.variant), summary.iqm
        dots = {"type": "scatter", "mode": "markers", "showlegend": False, "hoverinfo": "x"}
        heights = row + np.linspace(-0.25, 0.25, len(summary.scores) + 2)[1:-1]
        marker = {"color": colour, "size": 7, "opacity": 0.6}
        traces.append(dots | {"x": summary.scores, "y": heights, "marker": marker})
        marker = {"symbol": "line-ns-open", "size": 24, "color": colour, "line": {"width": 3}}
        traces.append(dots | {"x": [value], "y": [row], "marker": marker})
        if np.isfinite(low):
            interval = {"mode": "lines", "opacity": 0.2, "line": {"color": colour, "width": 24}}
            traces.append(dots | interval | {"x": [low, high], "y": [row, row]})
    figure = drawing.figure(traces, "return", y=drawing.categories([it.variant for it in summaries]))
    figure["layout"] |= {"height": 70 + 40 * len(summaries), "hovermode": "closest"}
    caption = "A dot is one run's final policy. The bar is the interquartile mean, within its interval."
    return Chart(key, "Every run's score", caption, figure)


def _chances(comparison: Comparison) -> list[Table]:
    caption = "A run of one against a run of the other. Where the interval holds 0.5, either may be better."
    rows = comparison.chances
    return [Table("Which is better", caption, rows[0], rows[1:])] if rows else []


def _every_run(comparison: Comparison) -> Section:
    rows = [
        (
            run.folder.relative_to(comparison.folder).as_posix(),
            last_line(run.error or "not done") if run.score is None else number(run.score),
        )
        for run in comparison.runs
    ]
    caption = "For one run's own charts, give its folder to policygrad report."
    return Section(
        "Runs", tables=[Table("Each run's score or error", caption, ("folder", "score"), rows, True)]
    )
