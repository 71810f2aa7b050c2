"""A page's parts, and the one HTML file that holds them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from policygrad.errors import require
from policygrad.experiments.report.drawing import Chart
from policygrad.experiments.report.findings import Finding

SIGNATURE = '<meta name="generator" content="policygrad report">'


class Fact(NamedTuple):
    name: str
    value: str
    note: str = ""


class Table(NamedTuple):
    title: str
    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False


class Section(NamedTuple):
    title: str
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    status: str
    facts: list[Fact]
    verdicts: list[str]
    findings: list[Finding]
    sections: list[Section]

    def html(self) -> str:
        """Jinja escapes every text. The page's security policy forbids any request."""
        jinja2, plotly = require("jinja2", "report"), require("plotly.offline", "report")
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.policies["json.dumps_kwargs"] = {
            "default": lambda array: array.tolist(),
            "separators": (",", ":"),
        }
        figures = {chart.key: chart.figure for section in self.sections for chart in section.charts}
        library = plotly.get_plotlyjs() if figures else ""
        return templates.get_template("page.html").render(
            vars(self), figures=figures, library=library, signature=SIGNATURE
        )
