"""Charts, as Plotly figures of a bounded size."""

import dataclasses
import html
from collections.abc import Sequence
from typing import Any

import numpy as np

# Okabe and Ito's colours, which people with any colour blindness can tell apart.
COLOURS = ("#2b83c6", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6bd1", "#a89f1c")
GREY = "#7d8590"
SPANS = 1000  # about one for each pixel of a wide chart
TREND_SPANS = 100
LONGEST_LABEL = 40

Trace = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Chart:
    key: str  # its anchor in the page, so never the user's text
    title: str
    caption: str
    figure: dict[str, Any]


def label(text: str) -> str:
    """Plotly reads tags and links in its labels, and entities as text."""
    short = text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 15]}…{text[-14:]}"
    return html.escape(short, quote=False)


def spans(size: int, count: int) -> np.ndarray:
    """The first indices of at most `count` spans of nearly equal length."""
    count = min(size, count)
    return np.arange(count) * size // max(count, 1)


def span_means(values: np.ndarray, count: int) -> np.ndarray:
    starts = spans(len(values), count)
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))


def extremes(values: np.ndarray, count: int = SPANS) -> np.ndarray:
    """Indices of the two ends and of each span's lowest and highest value, so that no spike is lost."""
    starts = spans(len(values), count)
    pieces = zip(starts, np.split(values, starts[1:]), strict=True)
    kept = [start + index for start, piece in pieces for index in (piece.argmin(), piece.argmax())]
    return np.unique([0, *kept, len(values) - 1])


def finite(*columns: np.ndarray) -> list[np.ndarray]:
    known = np.isfinite(columns).all(0)
    return [column[known] for column in columns]


def line(name: str, x: np.ndarray, y: np.ndarray, colour: str = COLOURS[0], **style: Any) -> list[Trace]:
    x, y = finite(x, y)
    if not len(y):
        return []
    kept = extremes(y)
    return [
        {
            "type": "scatter",
            "mode": "lines" if len(y) > 1 else "markers",
            "name": label(name),
            "legendgroup": label(name),
            "x": x[kept],
            "y": y[kept],
            "line": {"color": colour, "width": 1.8, "dash": style.pop("dash", "solid")},
            **style,
        }
    ]


def noisy_line(name: str, x: np.ndarray, y: np.ndarray, colour: str = COLOURS[0]) -> list[Trace]:
    """Where there are many rows, they are faint, under a line of their means."""
    x, y = finite(x, y)
    if len(y) < 3 * TREND_SPANS:
        return line(name, x, y, colour)
    rows = line(name, x, y, colour, opacity=0.3, showlegend=False)
    return rows + line(name, span_means(x, TREND_SPANS), span_means(y, TREND_SPANS), colour, hoverinfo="skip")


def limit(name: str, x: np.ndarray, y: np.ndarray | float) -> list[Trace]:
    return line(name, x, np.broadcast_to(y, x.shape), GREY, dash="dash")


def band(
    name: str, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str = COLOURS[0]
) -> list[Trace]:
    """A shaded interval, which is shown and hidden with the line of the same name."""
    x, low, high = (span_means(column, SPANS // 2) for column in finite(x, low, high))
    shape = {"x": np.append(x, x[::-1]), "y": np.append(low, high[::-1]), "fill": "toself", "mode": "none"}
    look = {"fillcolor": colour, "opacity": 0.18, "hoverinfo": "skip", "showlegend": False}
    return [{"type": "scatter", "legendgroup": label(name), **shape, **look}] if len(x) else []


def bars(names: Sequence[str], values: Sequence[float], texts: Sequence[str]) -> dict[str, Any]:
    """A figure of horizontal bars."""
    trace: Trace = {"type": "bar", "orientation": "h", "x": list(values), "y": list(range(len(names)))}
    trace |= {"text": list(texts), "textposition": "outside", "cliponaxis": False, "hoverinfo": "skip"}
    trace |= {"marker": {"color": COLOURS[0]}, "width": 0.6}
    return figure([trace], "seconds", x={"range": [0, 1.4 * max(values)]}, y=categories(names))


def categories(names: Sequence[str]) -> dict[str, Any]:
    """A vertical axis whose row i is `names[i]`, from the top."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": [label(name) for name in names]}
    return ticks | {"range": [len(names) - 0.5, -0.5], "showgrid": False, "fixedrange": True}


def figure(
    traces: list[Trace],
    x_title: str,
    x: dict[str, Any] | None = None,
    y: dict[str, Any] | None = None,
    legend: bool = False,
) -> dict[str, Any]:
    """Its greys suit a light page and a dark one. Without `legend`, a lone line is not named."""
    axis = {"gridcolor": "rgba(125,133,144,0.18)", "zeroline": False, "automargin": True}
    axis |= {"exponentformat": "SI", "ticklabelstandoff": 4}
    layout = {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": GREY},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 44, "r": 12, "t": 10, "b": 40},
        "showlegend": legend or sum(trace.get("showlegend", True) for trace in traces) > 1,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "hovermode": "x",
        "hoverlabel": {"namelength": -1},
        "xaxis": axis | {"title": {"text": x_title, "standoff": 6}} | (x or {}),
        "yaxis": axis | {"exponentformat": "power", "minexponent": 6, "hoverformat": ".4~g"} | (y or {}),
    }
    return {"data": traces, "layout": layout}
