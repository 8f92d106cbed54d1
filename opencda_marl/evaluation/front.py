"""Evaluates the preference front: the trade-off between objectives that one policy offers.

Each point of the front assigns one preference to every vehicle, and runs the same episodes.
"""

import json
from collections.abc import Callable, Iterable
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np

from opencda_marl.config.schema import Profile
from opencda_marl.display import Display
from opencda_marl.evaluation.files import build_evaluation_summary
from opencda_marl.evaluation.formats import format_csv
from opencda_marl.evaluation.measures import select_measures
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.arrays import Floats
from sim_bridge.errors import InputError
from sim_bridge.io.files import write_text
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.preferences import PreferenceRule, RoundRobinPreferences
from sim_bridge.traffic.scenario import load_scenario

MIN_WEIGHT = 0.1
# The default reference point is the return of a poor policy, under which one vehicle in ten
# collides. These are its mean delay, and the unweighted total of each reward component per trip.
_REFERENCE_DELAY_S = 10.0
_REFERENCE_COMPONENT_TOTALS = {
    "success": 0.9,
    "collision": 0.1,
    "lost_trip": 0.1,
    "collision_course": 5.0,
    "time_margin": 0.5,
    "time_to_collision": 2.0,
    "discomfort": 150.0,
}
_CSV_MEASURES = (
    "mean_delay_s",
    "near_miss_rate",
    "success_rate",
    "collision_rate",
    "timeout_rate",
    "vehicles",
    "intervention_rate",
)


def build_preference_grid(objective_count: int, step_count: int) -> Floats:
    """Return (points, objectives) preferences on a uniform grid over the simplex.

    Each weight takes `step_count` distinct values, of which the lowest is `MIN_WEIGHT`.
    """
    interval_count = step_count - 1
    allocations = combinations_with_replacement(range(objective_count), interval_count)
    counts = [np.bincount(allocation, minlength=objective_count) for allocation in allocations]
    fractions = np.array(counts) / interval_count
    return np.round(MIN_WEIGHT + (1 - MIN_WEIGHT * objective_count) * fractions[::-1], 9)


def compute_reference_point(profile: Profile) -> list[float]:
    """Return the hypervolume's reference point: `evaluation.reference_point`, or a default.

    The default depends only on the roads and the rewards, so all methods and seeds share it.
    """
    if profile.evaluation.reference_point:
        return profile.evaluation.reference_point
    roads = load_scenario(profile.scenario).roads
    trip_duration_s = roads.free_flow_s.mean() + _REFERENCE_DELAY_S
    totals = _REFERENCE_COMPONENT_TOTALS | {
        "step_penalty": trip_duration_s,
        "progress": (roads.tables.goal_m - roads.entry_m).mean(),
    }
    # A plug-in's component counts once per second if its weight is negative, and otherwise as 0.
    component_returns = {
        name: weight * totals.get(name, trip_duration_s * (weight < 0))
        for name, weight in profile.MARL.component_weights.items()
    }
    return [
        float(f"{sum(component_returns[name] for name in components):.3g}")
        for components in profile.MARL.objective_groups.values()
    ]


def compute_front_indicators(
    preferences: Floats, returns: Floats, reference_point: list[float]
) -> dict[str, Any]:
    """Return the hypervolume and the utilities of a front.

    `preferences` and `returns` are (points, objectives), and `returns[i]` is the mean return under
    `preferences[i]`. The expected utility scores each preference by its best point, and the
    realised utility by the point that was evaluated with it.
    """
    import moocore

    utilities = preferences @ returns.T
    return {
        "reference_point": reference_point,
        "hypervolume": float(moocore.hypervolume(returns, ref=reference_point, maximise=True)),
        "expected_utility": float(utilities.max(axis=1).mean()),
        "realised_utility": float(utilities.diagonal().mean()),
    }


def evaluate_front(
    profile: Profile,
    run_episodes: Callable[[PreferenceRule], Iterable[EpisodeRecord]],
    display: Display,
) -> dict[str, Any]:
    """Call `run_episodes` for each preference of the grid, and return the indicators and points."""
    summariser = EpisodeSummariser(profile)
    objective_names = summariser.objective_names
    step_count = profile.evaluation.get_front_step_count(len(objective_names))
    grid = build_preference_grid(len(objective_names), step_count)
    points = []
    for preference in display.track_progress(
        grid.tolist(), len(grid), "Evaluating the front", "points"
    ):
        records = list(run_episodes(RoundRobinPreferences([preference], objective_names)))
        overall = build_evaluation_summary(records, summariser)["overall"]
        if not overall["vehicles"]:
            raise InputError("evaluation.front needs traffic, but the evaluation has no vehicle")
        points.append({"weights": preference} | overall)
    returns = np.array([list(point["objective_returns"].values()) for point in points])
    indicators = compute_front_indicators(grid, returns, compute_reference_point(profile))
    return indicators | {"points": points}


def write_front(directory: Path, front: dict[str, Any]) -> dict[str, Any]:
    """Write `front.csv` and `front.json`, and return `front`."""
    rows = [
        {f"weight_{index}": weight for index, weight in enumerate(point["weights"])}
        | {f"return_{name}": value for name, value in point["objective_returns"].items()}
        | {measure: point[measure] for measure in select_measures(_CSV_MEASURES, [point])}
        for point in front["points"]
    ]
    write_text(directory / "front.csv", format_csv(rows))
    write_text(directory / "front.json", json.dumps(front, indent=2, allow_nan=False) + "\n")
    return front
