"""Runs whatever a comparison still lacks."""

import collections
import functools
import itertools
import math
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

from policygrad.envs.channel import pickled
from policygrad.envs.source import EnvLike
from policygrad.errors import UsageError
from policygrad.experiments.compare.folder import Cell, Index, enter, read_runs, store
from policygrad.experiments.compare.results import Comparison, Run, last_line
from policygrad.experiments.entrants import Task, Variant, VariantLike, tasks_of, variants_of
from policygrad.experiments.jobs import Jobs, open_jobs
from policygrad.experiments.settings import CompareSettings
from policygrad.experiments.training_job import Training
from policygrad.io.folders import locked
from policygrad.training.many_seeds import state_shapes

# On a CPU, vmapped seeds take several times as long as the same seeds one after another.
VMAPPED_ON_A_GPU = range(32, 257)
VMAPPED_BYTES = 2**31


def compare(
    algorithms: VariantLike | Iterable[VariantLike] | Mapping[str, VariantLike],
    envs: EnvLike | Iterable[EnvLike] | Mapping[str, EnvLike],
    out: str | os.PathLike[str] | None = None,
    *,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Train each algorithm on each environment with each seed, skipping the runs that `out` already holds.

    An algorithm is a name, an object or a TOML file. An environment is an id, a function or a `JaxEnv`. A
    mapping names them. `settings` are those of `CompareSettings`, such as `seeds` and `steps`.
    """
    options = CompareSettings.from_dict(settings)
    folder = Path(f"runs/compare-{options.steps}" if out is None else out).expanduser()
    variants, tasks = variants_of(algorithms, options.n_envs), tasks_of(envs)
    with open_jobs(options.processes, options.ray) as jobs:
        return complete(folder, variants, tasks, options, jobs, progress)


def complete(
    folder: Path,
    variants: dict[str, Variant],
    tasks: dict[str, Task],
    options: CompareSettings,
    jobs: Jobs,
    progress: bool,
) -> Comparison:
    cells = [Cell(variant, env, options.seeds) for env, variant in itertools.product(tasks, variants)]
    widths = {(cell.variant, cell.env): _width(cell, variants, tasks, options) for cell in cells}
    pickled((variants, tasks))
    index = Index(options.steps, options.episodes, cells)
    records = {name: variant.record() for name, variant in variants.items()}
    with locked(folder):
        enter(folder, index, records, {name: task.record() for name, task in tasks.items()})
        wanted = [run for run in read_runs(folder, index).runs if run.score is None]
        # Seeds are vmapped in fixed blocks, so that no result depends on which others were missing.
        blocks: dict[tuple[str, str, int], list[Run]] = collections.defaultdict(list)
        for run in wanted:
            blocks[run.variant, run.env, run.seed // widths[run.variant, run.env]].append(run)
        training = functools.cache(lambda variant, env: Training(variants[variant], tasks[env], options))
        for (variant, env, block), runs in blocks.items():
            seeds = range(block * widths[variant, env], (block + 1) * widths[variant, env])
            jobs.add(runs, functools.partial(training(variant, env).seeds, seeds), group=(variant, env))

        total = len(cells) * options.seeds
        done = total - len(wanted)
        if progress:
            print(f"{done} of {total} runs are already in {folder}", file=sys.stderr, flush=True)
        for runs, results, error in jobs:
            for run in runs:
                result, done = error or results[run.seed], done + 1
                record = {
                    "budget": index.budget,
                    "variant": records[run.variant],
                    "env": tasks[run.env].record(),
                }
                store(run, record, result)
                if progress:
                    news = (
                        f"failed. {last_line(result)}" if isinstance(result, str) else f"{result.score:.5g}"
                    )
                    line = f"{done}/{total} {run.variant} on {run.env}, seed {run.seed}: {news}"
                    print(line, file=sys.stderr, flush=True)
        return read_runs(folder, index)


def _width(cell: Cell, variants: dict[str, Variant], tasks: dict[str, Task], options: CompareSettings) -> int:
    """How many of a cell's seeds train as one program. Refuses a pair that cannot work."""
    variant, task = variants[cell.variant], tasks[cell.env]
    try:
        plan = task.plan(variant)
    except UsageError as error:
        raise UsageError(f"{cell.variant} cannot run on {cell.env}. {error}") from None
    if not task.is_compiled or plan.episodes not in (None, plan.n_envs):
        return 1
    if options.vmap:
        return min(options.vmap, cell.seeds)
    if options.ray or (options.device or jax.default_backend()) != "gpu":
        return 1
    state = jax.tree.leaves(state_shapes(variant.algorithm, task.spaces, plan))
    most = min(VMAPPED_ON_A_GPU[-1], VMAPPED_BYTES // sum(leaf.size * leaf.dtype.itemsize for leaf in state))
    even = math.ceil(cell.seeds / math.ceil(cell.seeds / max(most, 1)))
    return even if even in VMAPPED_ON_A_GPU else 1
