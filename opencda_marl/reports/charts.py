"""Draws the report's charts with Matplotlib. This module reads no files."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from opencda_marl.evaluation.statistics import Estimate
from sim_bridge.arrays import Floats

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c6d31")
_MARKERS = "osD^vPX*"
_BASELINE_LINE_STYLES = ("--", ":", "-.")

_FIGURE_WIDTH_IN = 4.4
_FIGURE_HEIGHT_IN = 2.9
_LEGEND_LINE_HEIGHT_IN = 0.17
_MAX_LEGEND_LINE_LENGTH = 62
_MAX_TICK_LINE_LENGTH = 27
_MAX_LABEL_LINES = 6
# A learning curve whose maximum exceeds its minimum by this factor gets a logarithmic axis.
_LOG_SCALE_RATIO = 8

_RC_PARAMS = {
    "font.size": 9,
    "text.parse_math": False,  # A `$` in a method name is literal text.
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


class LearningCurve(NamedTuple):
    decisions: Sequence[float]  # The x coordinate of each estimate.
    estimates: Sequence[Estimate]


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's Matplotlib settings. Both create and save figures inside this context."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser renders SVG text with its own fonts, so Matplotlib's need not have a glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render_svg(figure: Figure) -> str:
    """Return `figure` as an `<svg>` element, without the XML prolog and without metadata."""
    buffer = io.StringIO()
    empty_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=empty_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def plot_learning_curves(
    curves: Mapping[str, LearningCurve], baselines: Mapping[str, float], y_label: str
) -> Figure:
    """Plot each curve with its confidence band, and each baseline as a horizontal line."""
    labels = [*curves, *baselines]
    figure, axes = _create_figure(_FIGURE_HEIGHT_IN, labels)
    handles = []
    y_values = list(baselines.values())
    for index, curve in enumerate(curves.values()):
        centres, lows, highs = np.array([_unpack_estimate(point) for point in curve.estimates]).T
        colour = _get_colour(index)
        marker = _MARKERS[index // len(_COLOURS) % len(_MARKERS)]
        handles += axes.plot(curve.decisions, centres, marker=marker, markersize=3, color=colour)
        axes.fill_between(curve.decisions, lows, highs, color=colour, alpha=0.15, linewidth=0)
        y_values += centres.tolist()
    for index, value in enumerate(baselines.values()):
        colour = _get_colour(len(curves) + index)
        line_style = _BASELINE_LINE_STYLES[index % len(_BASELINE_LINE_STYLES)]
        handles.append(axes.axhline(value, color=colour, linestyle=line_style, linewidth=1))
    _fit_y_axis(axes, min(y_values), max(y_values))
    axes.set(xlabel="Agent decisions", ylabel=y_label, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _add_legend(figure, handles, labels)
    return figure


def plot_estimates(rows: Mapping[str, Mapping[str, Estimate]], x_label: str) -> Figure:
    """Plot each `rows[row_label][series_name]` as a point with a horizontal confidence interval.

    A series whose name is empty has no legend entry.
    """
    series_names = list(dict.fromkeys(name for row in rows.values() for name in row))
    legend_labels = [name for name in series_names if name]
    tick_labels = [_wrap_label(label, _MAX_TICK_LINE_LENGTH) for label in rows]
    lines_per_row = max(len(series_names), *(len(label.splitlines()) for label in tick_labels))
    figure, axes = _create_figure(0.7 + len(rows) * (0.15 + 0.14 * lines_per_row), legend_labels)
    handles = {}
    for row_index, row in enumerate(rows.values()):
        for index, (name, estimate) in enumerate(row.items()):
            centre, low, high = _unpack_estimate(estimate)
            y = row_index + 0.6 * ((index + 0.5) / len(row) - 0.5)
            colour = _get_colour(series_names.index(name))
            axes.plot([low, high], [y, y], color=colour, linewidth=1.5)
            handles[name] = axes.plot(centre, y, "o", markersize=5, color=colour)[0]
    axes.set_yticks(range(len(rows)), tick_labels, fontsize=8)
    axes.set(xlabel=x_label, ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="y", visible=False)
    _add_legend(figure, [handles[name] for name in legend_labels], legend_labels)
    return figure


def plot_preference_shifts(weights_by_method: Mapping[str, Floats], objective: str) -> Figure:
    """Plot each method's (vehicles, 2) raw and effective weights, and the identity line."""
    labels = list(weights_by_method)
    figure, axes = _create_figure(_FIGURE_HEIGHT_IN + 0.4, labels)
    axes.plot([0, 1], [0, 1], color="#999999", linewidth=1, linestyle="--")
    handles = []
    for index, weights in enumerate(weights_by_method.values()):
        handles += axes.plot(
            *weights.T, "o", markersize=4, alpha=0.3, markeredgewidth=0, color=_get_colour(index)
        )
    axes.set(xlabel=f"Raw weight of {objective}", ylabel="Effective weight")
    _add_legend(figure, handles, labels)
    return figure


def plot_fronts(
    fronts_by_method: Mapping[str, Sequence[Floats]],
    baselines: Mapping[str, Sequence[float]],
    *,
    x_label: str,
    y_label: str,
    colour_label: str,
) -> Figure:
    """Plot the front of each method's seeds, and each baseline's (x, y) as a cross.

    A front is a (points, 3) array of x, y and the preference weight that colours the point.
    """
    labels = [*fronts_by_method, *baselines]
    figure, axes = _create_figure(_FIGURE_HEIGHT_IN + 0.2, labels)
    handles: list[Artist] = []
    for index, fronts in enumerate(fronts_by_method.values()):
        marker = _MARKERS[index % len(_MARKERS)]
        colour = _get_colour(index)
        for front in fronts:
            x, y, weights = front.T
            # With three or more objectives the weights repeat, and the points form no curve.
            width = 1 if len(set(weights)) == len(weights) else 0
            (line,) = axes.plot(x, y, marker=marker, markersize=3, linewidth=width, color=colour)
            scatter = axes.scatter(x, y, s=28, c=weights, marker=marker, vmin=0, vmax=1, zorder=3)
        handles.append(line)
    for index, point in enumerate(baselines.values(), start=len(fronts_by_method)):
        handles += axes.plot(*point, "X", markersize=7, color=_get_colour(index))
    figure.colorbar(scatter, label=colour_label)
    axes.set(xlabel=x_label, ylabel=y_label)
    _add_legend(figure, handles, labels)
    return figure


def _create_figure(height_in: float, legend_labels: Sequence[str]) -> tuple[Figure, Axes]:
    """Return an empty figure, with the height of the legend added to `height_in`."""
    line_count = sum(
        len(_wrap_label(label, _MAX_LEGEND_LINE_LENGTH).splitlines()) for label in legend_labels
    )
    height_in += _LEGEND_LINE_HEIGHT_IN * line_count
    figure = Figure(figsize=(_FIGURE_WIDTH_IN, height_in), layout="constrained")
    return figure, figure.add_subplot()


def _add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    if labels:
        wrapped_labels = [_wrap_label(label, _MAX_LEGEND_LINE_LENGTH) for label in labels]
        figure.legend(handles, wrapped_labels, loc="outside lower left")


def _wrap_label(label: str, max_line_length: int) -> str:
    """Wrap `label`, preferably after a space, `/`, `.` or `_`, and truncate it if too long."""
    token_pattern = rf"[^ /._]{{0,{max_line_length - 1}}}(?:[ /._]|.|$)"
    lines = [""]
    for token in re.findall(token_pattern, " ".join(label.split())):
        if len(lines[-1] + token) > max_line_length:
            lines.append("")
        lines[-1] += token
    return "\n".join(line.strip() for line in lines[:_MAX_LABEL_LINES])


def _fit_y_axis(axes: Axes, min_value: float, max_value: float) -> None:
    """Scale the axis to the means, since the wide bands of two seeds would flatten the curves."""
    bottom, top = axes.get_ylim()
    if 0 < _LOG_SCALE_RATIO * min_value < max_value:
        axes.set(yscale="log", ylim=(min_value / 1.5, max_value * 1.5))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    elif margin := (max_value - min_value) / 2:
        axes.set_ylim(max(bottom, min_value - margin), min(top, max_value + margin))


def _get_colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _unpack_estimate(estimate: Estimate) -> tuple[float, float, float]:
    """Return (centre, low, high), with a zero-width interval if `estimate` has none."""
    centre, low, high = estimate
    if low is None or high is None:
        return centre, centre, centre
    return centre, low, high
