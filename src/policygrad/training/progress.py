"""Shows progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import datetime
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping

SECONDS_BETWEEN_LINES = 5.0


@contextlib.contextmanager
def showing_progress(goal: int) -> Iterator[Callable[[Mapping[str, float]], None]]:
    """Yields a function to call with each iteration's metrics. `goal` is the step count to reach."""
    speed = math.nan

    def describe(metrics: Mapping[str, float]) -> str:
        nonlocal speed
        latest = metrics["steps_per_second"]
        speed = latest if not latest < 2 * speed else 0.8 * speed + 0.2 * latest  # the first one compiles
        left = datetime.timedelta(seconds=round(max(goal - metrics["steps"], 0) / speed))
        score = "no episode yet" if math.isnan(metrics["return"]) else f"return {metrics['return']:.5g}"
        score += "" if math.isnan(metrics.get("cost", math.nan)) else f"  cost {metrics['cost']:.4g}"
        return f"{metrics['steps']:,}/{goal:,} steps  {score}  {speed:,.0f} steps/s  {left} left"

    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        with Progress(
            BarColumn(20), "{task.description}", console=Console(stderr=True), refresh_per_second=4
        ) as bar:
            task = bar.add_task("compiling", total=goal)
            yield lambda metrics: bar.update(task, completed=metrics["steps"], description=describe(metrics))
        return

    next_line = math.inf

    def print_line(metrics: Mapping[str, float]) -> None:
        nonlocal next_line
        line = describe(metrics)
        if time.monotonic() >= next_line or metrics["steps"] >= goal:
            next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            print(line, file=sys.stderr, flush=True)
        elif next_line == math.inf:  # the first iteration's speed is that of compiling
            next_line = 0.0

    yield print_line
