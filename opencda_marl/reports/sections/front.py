"""The section on the preference front, which is built from each evaluation's `front.json`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from opencda_marl.analysis.results import ResultsByMethod
from opencda_marl.evaluation.formats import TextTable
from opencda_marl.evaluation.measures import MEASURES
from opencda_marl.reports.charts import plot_fronts
from opencda_marl.reports.sections.base import Section, estimate_methods, select_baselines
from opencda_marl.runs.directory import read_json
from sim_bridge.arrays import Floats

Front = dict[str, Any]  # The content of `front.json`.

_INDICATOR_HEADER = (
    "Method",
    "Seed",
    "Hypervolume",
    "Reference point",
    "Expected utility",
    "Minimum success, %",
    "Maximum collision, %",
    "Maximum timeout, %",
)


def build_front_section(methods: ResultsByMethod) -> Section | None:
    """Return the charts and the indicators of every evaluation that has a front."""
    fronts_by_method: dict[str, list[Front]] = {}
    for method, results in methods.items():
        for result in results:
            file = result.directory / "front.json"
            if file.is_file():
                fronts_by_method.setdefault(method, []).append(read_json(file))
    if not fronts_by_method:
        return None

    figures = {"front": _plot_delay_and_near_misses(fronts_by_method, select_baselines(methods))}
    rows = []
    for number, (method, fronts) in enumerate(fronts_by_method.items(), start=1):
        x_objective, *y_objectives = fronts[0]["points"][0]["objective_returns"]
        for y_objective in y_objectives:
            points = [_extract_return_points(front, x_objective, y_objective) for front in fronts]
            figures[f"front-{number}-{y_objective}"] = plot_fronts(
                {method: points},
                baselines={},
                x_label=f"Return: {x_objective}",
                y_label=f"Return: {y_objective}",
                colour_label=f"Weight of {x_objective}",
            )
        rows += [_format_indicator_row(method, front) for front in fronts]
    description = (
        "Each point assigns the same preference to every vehicle, on the same traffic. "
        "Hypervolumes and utilities are comparable only under the same rewards and reference point."
    )
    return Section("The front", description, figures, [TextTable("", _INDICATOR_HEADER, rows)])


def _plot_delay_and_near_misses(
    fronts_by_method: dict[str, list[Front]], baselines: ResultsByMethod
) -> Figure:
    points_by_method = {
        method: [_extract_measure_points(front) for front in fronts]
        for method, fronts in fronts_by_method.items()
    }
    estimates = estimate_methods(baselines)
    baseline_points = {
        method: (delay.centre, estimates["near_miss_rate"][method].centre)
        for method, delay in estimates["mean_delay_s"].items()
    }
    return plot_fronts(
        points_by_method,
        baseline_points,
        x_label=MEASURES["mean_delay_s"].heading,
        y_label=MEASURES["near_miss_rate"].heading,
        colour_label="First weight",
    )


def _extract_measure_points(front: Front) -> Floats:
    """Return (points, 3): the delay in seconds, near misses in per cent, and the first weight."""
    rows = [
        (point["mean_delay_s"], 100 * point["near_miss_rate"], point["weights"][0])
        for point in front["points"]
    ]
    return np.array(rows, dtype=float)


def _extract_return_points(front: Front, x_objective: str, y_objective: str) -> Floats:
    """Return (points, 3): the returns of the two objectives, and the first weight."""
    rows = []
    for point in front["points"]:
        returns = point["objective_returns"]
        rows.append((returns[x_objective], returns[y_objective], point["weights"][0]))
    return np.array(rows, dtype=float)


def _format_indicator_row(method: str, front: Front) -> list[str]:
    worst_rates = (
        min(point["success_rate"] for point in front["points"]),
        max(point["collision_rate"] for point in front["points"]),
        max(point["timeout_rate"] for point in front["points"]),
    )
    return [
        method,
        str(front["seed"]),
        f"{front['hypervolume']:,.0f}",
        ", ".join(f"{value:g}" for value in front["reference_point"]),
        f"{front['expected_utility']:.1f}",
        *(f"{100 * rate:.2f}" for rate in worst_rates),
    ]
