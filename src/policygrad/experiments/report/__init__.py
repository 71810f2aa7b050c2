"""One HTML file about a run or a comparison, which needs nothing else to be read."""

import os
from pathlib import Path

from policygrad.errors import UsageError
from policygrad.experiments import compare
from policygrad.experiments.report.comparison_page import comparison_page
from policygrad.experiments.report.page import SIGNATURE, Page
from policygrad.experiments.report.run import Run
from policygrad.experiments.report.run_page import run_page
from policygrad.experiments.report.tuning_page import is_study, tuning_page
from policygrad.io import checkpoint
from policygrad.io.atomic import replacing
from policygrad.runs import CONFIG_NAME

FILE_NAME = "report.html"


def report(path: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the report on a run folder, a checkpoint, a comparison or a study, and return its path.

    It goes to `out`, or else to `report.html` in the folder. It replaces an earlier report and nothing else.
    """
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (a link keeps its own name)
    if path.name == checkpoint.FILE_NAME and path.with_name(CONFIG_NAME).is_file():
        path = path.parent
    if not path.exists():
        raise UsageError(f"There is nothing at {path}. Give a run folder, a checkpoint or a comparison.")
    beside = path / FILE_NAME if path.is_dir() else path.with_suffix(f".{FILE_NAME}")
    target = beside if out is None else Path(out).expanduser()
    try:
        if target.exists() and not _is_report(target):
            raise UsageError(f"{target} exists and is not a report. Name another file with --out.")
        text = _page(path).html()
        with replacing(target) as draft:
            draft.write_text(text, "utf-8", errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Name another file with --out.") from None
    return target


def _page(path: Path) -> Page:
    if compare.is_comparison(path):
        return comparison_page(compare.read(path))
    if is_study(path):
        return tuning_page(path)
    if path.is_dir() and not (path / CONFIG_NAME).is_file():
        raise UsageError(f"{path} holds no run, comparison or study. Give the folder that was its --out.")
    return run_page(Run.read(path))


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(200)
