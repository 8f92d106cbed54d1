"""Draws the baselines' delay against demand, above their timeout and collision rates."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cases import ResultRow
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from opencda_marl.reports.charts import use_report_style
from sim_bridge.errors import InputError

# Okabe and Ito's palette without its yellow, then a grey and Tol's wine. The markers also differ,
# so no baseline is identified by its colour alone.
_COLOURS = (
    "#e69f00",
    "#999999",
    "#d55e00",
    "#882255",
    "#000000",
    "#0072b2",
    "#009e73",
    "#56b4e9",
    "#cc79a7",
)
_MARKERS = "osD^vph<>X"
_RATE_PANELS = {"timeout_rate": "Timeouts", "collision_rate": "Collisions"}
_MIN_DELAY_S = 0.01  # A logarithmic axis cannot show zero, so a smaller delay is drawn here.
_HOLLOW_LABEL = "Hollow: some vehicles\ntimed out or collided, so\nthe delay is a lower bound"


def build_figure(rows_by_name: Mapping[str, list[ResultRow]]) -> Figure:
    """Each list has the rows of one baseline, with one row for each demand."""
    figure = Figure(figsize=(8.6, 6.6), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=(2, 1))
    delay_figure, rate_figure = (figure.add_subfigure(grid[row]) for row in range(2))
    delay_axes = delay_figure.add_subplot()
    rate_axes = dict(zip(_RATE_PANELS, rate_figure.subplots(1, 2, sharey=True), strict=True))
    styles = zip(cycle(_COLOURS), cycle(_MARKERS))
    handles = {}
    for (name, unsorted_rows), (colour, marker) in zip(rows_by_name.items(), styles, strict=False):
        rows = sorted(unsorted_rows, key=lambda row: row["demand_vph"])
        demands_vph = [row["demand_vph"] for row in rows]
        if len(set(demands_vph)) < len(rows):
            raise InputError(f"the baseline {name} has several rows for one demand")
        style: dict[str, Any] = {"color": colour, "marker": marker, "linewidth": 1.4}
        handles[name] = _plot_delays(delay_axes, rows, style)
        for key, axes in rate_axes.items():
            percentages = [100 * row[key] or np.nan for row in rows]
            axes.plot(demands_vph, percentages, markersize=4.5, **style)

    all_rows = [row for rows in rows_by_name.values() for row in rows]
    ticks_vph = sorted({row["demand_vph"] for row in all_rows})
    _format_axes(delay_axes, ticks_vph, "Mean delay, s", (1, 3))
    sparse_ticks_vph = sorted(ticks_vph[::-2])  # All labels would overlap in a narrow panel.
    # The limits include the smallest rate that can be measured: one vehicle of the largest sample.
    min_percentage = 100 / max(row["vehicles"] for row in all_rows)
    for key, axes in rate_axes.items():
        axes.set_ylim(min_percentage / 2, 150)
        _format_axes(axes, sparse_ticks_vph, "Vehicles, %", (1,))
        axes.set_title(f"{_RATE_PANELS[key]} (zero is not drawn)", loc="left", fontsize="medium")
        axes.label_outer()
    # The legend has the order of the curves at the highest demand.
    names = sorted(handles, key=lambda name: -np.nan_to_num(handles[name].get_xydata())[-1, 1])
    hollow = Line2D([], [], color="#444444", marker="o", markerfacecolor="white", linewidth=0)
    delay_axes.legend(
        [*(handles[name] for name in names), hollow],
        [*names, _HOLLOW_LABEL],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        fontsize="medium",
        labelspacing=0.7,
    )
    return figure


def save_figure(rows_by_name: Mapping[str, list[ResultRow]], file: Path) -> None:
    """Write the format of the suffix of `file`. Equal rows give an equal SVG file."""
    # Text is stored as outlines, so that the image does not depend on the reader's fonts.
    with use_report_style(), matplotlib.rc_context({"font.size": 10, "svg.fonttype": "path"}):
        file.parent.mkdir(parents=True, exist_ok=True)
        metadata = {"Date": None} if file.suffix == ".svg" else None
        build_figure(rows_by_name).savefig(file, metadata=metadata)


def _plot_delays(axes: Axes, rows: list[ResultRow], style: dict[str, Any]) -> Line2D:
    """Plot one baseline's curve, with a hollow marker at each lower bound, and return the curve."""
    demands_vph = np.array([row["demand_vph"] for row in rows])
    delays_s = np.maximum(np.array([row["mean_delay_s"] for row in rows], float), _MIN_DELAY_S)
    is_bound = np.array([any(row[key] for key in _RATE_PANELS) for row in rows])
    (curve,) = axes.plot(demands_vph, delays_s, markersize=6.5, **style)
    hollow_style: dict[str, Any] = style | {
        "linewidth": 0,
        "markerfacecolor": "white",
        "markeredgewidth": 1.3,
    }
    axes.plot(demands_vph[is_bound], delays_s[is_bound], markersize=6.5, **hollow_style)
    return curve


def _format_axes(
    axes: Axes, ticks_vph: list[float], y_label: str, y_multiples: tuple[float, ...]
) -> None:
    """Label `axes`. The y axis is logarithmic, with ticks at `y_multiples` of each power of ten."""
    axes.set(xlabel="Demand, veh/h", ylabel=y_label, yscale="log", xticks=ticks_vph)
    axes.set_xlim(0, 1.04 * ticks_vph[-1])
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_locator(LogLocator(subs=y_multiples, numticks=20))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
