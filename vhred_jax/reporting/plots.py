"""The page's charts, as SVG. They hold no text of the user's: the page names the models, by colour."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_CURVES = {
    "loss": ("Training loss", "nats per token"),
    "validation_perplexity_bound": ("Validation perplexity bound", "per token"),
    "validation_kl_nats_per_reply": ("Validation KL", "nats per reply"),
}
_MOST_POINTS = 500


class Chart(NamedTuple):
    title: str
    svg: bytes


def colours(count: int) -> list[str]:
    palette = (
        matplotlib.colormaps["tab10"](range(count))
        if count <= 10
        else matplotlib.colormaps["turbo"](np.linspace(0, 1, count))
    )
    return [matplotlib.colors.to_hex(each) for each in palette]


def learning_curves(metrics: Sequence[list[dict[str, Any]]], run_colours: Sequence[str]) -> list[Chart]:
    """`metrics` holds each run's lines of metrics.jsonl."""
    charts = []
    for name, (title, unit) in _CURVES.items():
        axes = _axes("step", unit)
        for lines, colour in zip(metrics, run_colours, strict=True):
            if points := [(line["step"], line[name]) for line in lines if line.get(name) is not None]:
                means = [part.mean(axis=0) for part in np.array_split(points, min(len(points), _MOST_POINTS))]
                axes.plot(*np.transpose(means), color=colour, linewidth=1.1, marker="." if len(points) < 20 else "")
        charts += _chart(title, axes, from_zero="kl" in name)
    return charts


def kl_by_dimension(kls: Sequence[list[float]], run_colours: Sequence[str]) -> list[Chart]:
    axes = _axes("dimension of z, by falling KL", "nats per reply")
    for each, colour in zip(kls, run_colours, strict=True):
        if each:
            axes.plot(range(1, len(each) + 1), sorted(each, reverse=True), color=colour, linewidth=1.1, marker=".")
    return _chart("KL per dimension", axes, from_zero=True)


def _axes(horizontal: str, vertical: str) -> Axes:
    figure = Figure(figsize=(4, 2.9))
    axes = figure.add_axes((0.17, 0.17, 0.79, 0.79), xlabel=horizontal, ylabel=vertical)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _chart(title: str, axes: Axes, from_zero: bool) -> list[Chart]:
    """Empty if nothing was drawn."""
    if not np.isfinite(axes.dataLim.ymax):
        return []
    if from_zero:
        axes.set_ylim(0, max(1.1 * axes.dataLim.ymax, 0.01))
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "vhred"}):  # so that the same runs give the same page
        axes.figure.savefig(svg, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return [Chart(title, svg.getvalue())]
