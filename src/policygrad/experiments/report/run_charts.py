"""The charts of one run. Each is left out where the run has no metric for it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from policygrad.experiments.report import drawing
from policygrad.experiments.report.drawing import COLOURS, Chart, Trace, band, limit, line, noisy_line
from policygrad.experiments.report.page import Section
from policygrad.experiments.report.run import FEWEST_ROWS, Run
from policygrad.experiments.report.words import duration, listed, number

IMPROVEMENT_SPANS = 20
MOST_OTHER_METRICS = 40
SHARE = {"tickformat": ".0%", "hoverformat": ".1%", "rangemode": "tozero"}
AXES = {"on_bounds": SHARE, "clip_fraction": SHARE, "steps_per_second": {"tickformat": "~s"}}

# The title and caption of each metric that is drawn as it is.
PLAIN = {
    "length": ("Episode length", "Steps in an episode, averaged as the return is."),
    "held_out_loss": (
        "Held-out loss",
        "On demonstrations that the clone never learned from. It keeps its best.",
    ),
    "clip_fraction": (
        "Clipped ratios",
        "The share of probability ratios that an update took past clip_range.",
    ),
    "backtracks": (
        "Line search",
        "How many times a step was shortened. At line_search_max_iter, the update takes no step.",
    ),
    "on_bounds": (
        "Actions on a bound",
        "The share of the actions' elements that were at either end of their range.",
    ),
    "temperature": ("Temperature", "SAC's weight on entropy, or the softness of MPO's E-step."),
    "value": ("Value", "The critic's mean estimate of the discounted return to come."),
    "critic_loss": (
        "Critic loss",
        "Its squared error, in units of a typical reward. It moves with its targets.",
    ),
    "steps_per_second": ("Speed", "Steps of the environment in a second of training."),
}
# These are drawn within other charts.
ABSORBED = {"steps", "seconds", "episodes", "updates", "return", "return_error", "eval_return", "cost"}
ABSORBED |= {"cost_limit", "kl", "kl_limit", "kl_mean", "kl_std", "kl_discrete", "entropy"}
ABSORBED |= {"explained_variance", "collect_share", "pause_seconds"}


def sections_of(run: Run) -> list[Section]:
    others = [name for name in run.columns if name not in ABSORBED | PLAIN.keys() and len(run.known(name))]
    constant = [name for name in others if len(run) > 1 and (run[name] == run[name][0]).all()]
    varying = [name for name in others if name not in constant]
    notes = [f"{name} stayed at {number(run[name][0])}" for name in constant[:MOST_OTHER_METRICS]]
    if len(varying) > MOST_OTHER_METRICS:
        notes.append(f"metrics.csv has {len(varying) - MOST_OTHER_METRICS:,} more")

    def plain(*names: str) -> list[Chart | None]:
        return [metric_chart(run, name, name, *PLAIN[name]) for name in names]

    groups: dict[str, Iterable[Chart | None]] = {
        "Learning": [
            *(learning_curve(run, axis) for axis in ("steps", "seconds")),
            cost_chart(run),
            *plain("held_out_loss"),
            *plain("length") * (len(np.unique(run.known("length"))) > 1),
        ],
        "The policy's updates": [
            *kl_charts(run),
            improvement_chart(run),
            entropy_chart(run),
            *plain("temperature", "on_bounds", "clip_fraction", "backtracks"),
        ],
        "The critic": [fit_chart(run), *plain("critic_loss", "value")],
        "Time": [time_chart(run), *plain("steps_per_second")],
    }
    rest = [
        metric_chart(run, name, f"metric-{i}", name, "")
        for i, name in enumerate(varying[:MOST_OTHER_METRICS])
    ]
    return [
        *(Section(title, list(filter(None, charts))) for title, charts in groups.items()),
        Section("Other metrics", list(filter(None, rest)), note=listed(notes) + "." * bool(notes)),
    ]


def metric_chart(
    run: Run, name: str, key: str, title: str, caption: str, extra: Iterable[Trace] = (), **y: Any
) -> Chart | None:
    traces = noisy_line(name, run["steps"], run[name])
    if not traces:
        return None
    if infinite := run.infinite(name).sum():
        caption += f" Infinite, and not drawn, in {infinite:,} of the rows."
    y |= AXES.get(name, {})
    return Chart(key, title, caption, drawing.figure([*traces, *extra], "steps", y=y))


def learning_curve(run: Run, axis: str) -> Chart | None:
    x, mean, margin = run[axis], run["return"], 2 * run["return_error"]
    traces = band("training", x, mean - margin, mean + margin) + noisy_line("training", x, mean)
    dots = "lines+markers" if len(run.known("eval_return")) <= drawing.TREND_SPANS else "lines"
    traces += line("evaluation", x, run["eval_return"], COLOURS[1], mode=dots)
    if not traces:
        return None
    if axis == "seconds":
        caption = "The same, by the seconds spent in training. They include compiling, and not evaluation."
        return Chart("return-by-time", "Return by time", caption, drawing.figure(traces, axis))
    caption = "The mean of recent episodes, within two standard errors. Another seed can differ by far more."
    return Chart("return", "Return", caption, drawing.figure(traces, axis))


def cost_chart(run: Run) -> Chart | None:
    caption = "The mean total cost of recent episodes, which CPO holds near its limit."
    return metric_chart(run, "cost", "cost", "Cost", caption, limit("limit", run["steps"], run["cost_limit"]))


def kl_charts(run: Run) -> list[Chart | None]:
    steps, caption = run["steps"], "How far an update moved the policy: the mean KL(old ‖ new)."
    adaptive = (
        math.nan if run.settings.get("kl_penalty") in ("forward", "reverse") else run.number("adaptive_kl")
    )
    target = limit("target", steps, run.number("target_kl")) or limit("target", steps, adaptive)
    bound = limit("limit", steps, run["kl_limit"]) or target
    caption += "" if bound else " Nothing limits it in this run. Up to about 0.03 is usual."
    charts = [metric_chart(run, "kl", "kl", "KL of an update", caption, bound, **_scale_for(run.known("kl")))]
    for part, noun in (("mean", "mean"), ("std", "deviation"), ("discrete", "choices")):
        name, budget = f"kl_{part}", limit("budget", steps, run.number(f"{part}_kl"))
        caption = f"From the old policy, counting only the {noun}. A price holds it near its budget or below."
        scale = _scale_for(run.known(name))
        charts.append(metric_chart(run, name, name, f"KL of the {noun}", caption, budget, **scale))
    return charts


def _scale_for(values: np.ndarray) -> dict[str, Any]:
    """Logarithmic, where a few large values would flatten the rest."""
    positive = values[values > 0]
    if len(positive) and positive.max() > 30 * np.median(positive):
        return {"type": "log", "tickformat": "~g", "nticks": 6}
    return {"rangemode": "tozero"}


def improvements(run: Run) -> tuple[np.ndarray, ...]:
    """For each span: its middle step, and an update's predicted and measured gain, with the latter's error.

    `predicted_improvement` is E[(p'/p - 1) A], a mean over steps, and an episode has `length` of them. A
    row's return comes from before its updates, so their effect is the change from that row to the next.
    """
    gains = run["predicted_improvement"] * run["length"] * run["updates"]
    steps, gains, updates, returns, errors = drawing.finite(
        run["steps"], gains, run["updates"], run["return"], run["return_error"]
    )
    if len(steps) < FEWEST_ROWS:
        return ()
    starts = drawing.spans(len(steps) - 1, min(IMPROVEMENT_SPANS, len(steps) // 2))
    ends = np.append(starts[1:], len(steps) - 1)
    predicted, count = (np.add.reduceat(column[:-1], starts) for column in (gains, updates))
    measured, error = returns[ends] - returns[starts], np.hypot(errors[ends], errors[starts])
    return (steps[starts] + steps[ends]) / 2, predicted / count, measured / count, error / count


def improvement_chart(run: Run) -> Chart | None:
    if not (found := improvements(run)):
        return None
    steps, predicted, measured, error = found
    traces = band("measured", steps, measured - 2 * error, measured + 2 * error)
    traces += line("measured", steps, measured, mode="lines+markers")
    traces += line("predicted", steps, predicted, COLOURS[1], mode="lines+markers")
    caption = (
        f"What one update adds to an episode's return: on average {number(predicted.mean())} predicted, and "
        f"{number(measured.mean())} measured. Predicted is the surrogate's gain for a step, times the steps "
        "in an episode. Measured is how the return then moved. The surrogate misses gains beyond gamma's "
        "horizon, and counts noise that the update fitted as gain. On a plateau, that noise is all of it."
    )
    figure = drawing.figure(traces, "steps", y={"zeroline": True, "zerolinecolor": drawing.GREY})
    return Chart("improvement", "Predicted and measured improvement", caption, figure)


def entropy_chart(run: Run) -> Chart | None:
    caption, most = "How random the policy is. It should fall slowly as the policy learns.", math.nan
    if run.spaces and run.spaces.n_continuous:
        caption += " For continuous actions it may be negative."
    elif run.spaces:
        most = sum(map(math.log, run.spaces.choices))
    return metric_chart(run, "entropy", "entropy", "Entropy", caption, limit("uniform", run["steps"], most))


def fit_chart(run: Run) -> Chart | None:
    name = "explained_variance"
    caption = "The share of the returns' variance that the critic explains: 1 is perfect, and 0 is no better "
    caption += "than a constant. It means little once every episode earns the same."
    lowest = run.known(name).min(initial=0)
    caption += f" It goes off the chart, down to {number(lowest)}." if lowest < -1 else ""
    return metric_chart(run, name, name, "Critic fit", caption, range=[max(lowest, -1) - 0.05, 1.05])


def time_spent(run: Run) -> dict[str, float]:
    """Seconds, by what they went on."""
    working, shares = run.working_seconds, run["collect_share"]
    if run.starts.all() or not (np.isfinite(working).all() and "steps_per_second" in run.columns):
        return {}
    spent = {"compiling": max(run.latest("seconds") - working.sum(), 0)}
    if np.isfinite(shares).all():
        collecting = working @ np.where(run.starts, np.median(shares[~run.starts]), shares)
        spent |= {"collecting": collecting, "updating": working.sum() - collecting}
    else:
        spent |= {"training": working.sum()}
    return spent | {"evaluating, saving": run.known("pause_seconds").sum()}


def time_chart(run: Run) -> Chart | None:
    spent = time_spent(run)
    if not (total := sum(spent.values())) > 0:
        return None
    if "training" in spent:
        caption = "Collecting and updating ran in one compiled loop, so they cannot be told apart."
    else:
        caption = "Collecting is stepping the environments and choosing actions."
    caption += " Compiled programs are cached, so the next run like this one starts sooner."
    texts = [f"{duration(seconds)} ({seconds / total:.0%})" for seconds in spent.values()]
    return Chart(
        "time", "Where the time went", caption, drawing.bars(list(spent), list(spent.values()), texts)
    )
