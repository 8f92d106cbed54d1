"""The competition summary: outcomes, delays and returns, overall, by group and by controller."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opencda_marl.config.schema import Profile
from opencda_marl.rollout.assembly import build_preference_rule
from sim_bridge.arrays import Bools, Floats
from sim_bridge.simulation.records import OUTCOMES, EpisodeRecord
from sim_bridge.vehicles import Status

# Arrays by name, each with one row per vehicle.
_Columns = dict[str, NDArray[Any]]

# An episode starts with empty queues, so throughput skips this fraction of the arrival time.
_WARM_UP_FRACTION = 0.25

_RECORD_COLUMNS = (
    "group",
    "controller",
    "preferences",
    "outcome",
    "off_road",
    "near_miss",
    "delay_s",
    "objective_returns",
    "component_returns",
)
_OPTIONAL_RECORD_COLUMNS = ("effective_preferences", "filter_counts")


class EpisodeSummariser:
    """Computes the summary of a list of episode records. `docs/runs.md` defines its fields."""

    def __init__(self, profile: Profile) -> None:
        self.group_names = build_preference_rule(profile).group_names
        self.objective_names = list(profile.MARL.objective_groups)
        self.controller_names = profile.agents.controller_names
        self._component_names = list(profile.MARL.component_weights)
        self._population = profile.agents.population
        self._junction_names = [
            f"{number}_{junction.name}"
            for number, junction in enumerate(profile.scenario.mix, start=1)
        ]

    def __call__(self, records: Sequence[EpisodeRecord]) -> dict[str, Any]:
        """Return the summary. All vehicles have equal weight, and a mean of no values is None."""
        columns = _concatenate_columns(records)
        overall = self._summarise_vehicles(columns, np.ones(len(columns["outcome"]), dtype=bool))
        overall["throughput_vph"] = _compute_throughput_vph(records)
        overall["crashes"] = sum(map(_count_collision_events, records))
        groups = {
            name: self._summarise_group(columns, columns["group"] == index)
            for index, name in enumerate(self.group_names)
        }
        controllers = {
            name: self._summarise_vehicles(columns, columns["controller"] == index)
            for index, name in enumerate(self.controller_names)
            if self._population.get(name)
        }
        summary = {"overall": overall, "groups": groups, "controllers": controllers}
        if self._junction_names:
            summary["scenarios"] = self._summarise_junctions(columns, records)
        if event_names := records[0].events.keys():
            summary["simulator_events"] = {
                name: sum(record.events[name] for record in records) for name in event_names
            }
        return summary

    def _summarise_group(self, columns: _Columns, mask: Bools) -> dict[str, Any]:
        preferences = {"preference": _compute_mean_preference(columns["preferences"][mask])}
        if "effective_preferences" in columns:
            effective_preferences = columns["effective_preferences"][mask]
            preferences["effective_preference"] = _compute_mean_preference(effective_preferences)
        return preferences | self._summarise_vehicles(columns, mask)

    def _summarise_junctions(
        self, columns: _Columns, records: Sequence[EpisodeRecord]
    ) -> dict[str, Any]:
        """Return the metrics of each junction of `scenario.mix` that occurs in `records`."""
        index_by_episode = [record.layout_index for record in records]
        index_by_row = np.repeat(index_by_episode, [len(record.outcome) for record in records])
        return {
            self._junction_names[index]: self._summarise_vehicles(columns, index_by_row == index)
            for index in sorted(set(index_by_episode))
        }

    def _summarise_vehicles(self, columns: _Columns, mask: Bools) -> dict[str, Any]:
        """Return the metrics of the rows that `mask` selects."""
        selected = {name: column[mask] for name, column in columns.items()}
        outcome_rates = {
            f"{outcome.name.lower()}_rate": _compute_mean(selected["outcome"] == outcome)
            for outcome in OUTCOMES
        }
        delays_s = selected["delay_s"][~np.isnan(selected["delay_s"])]
        objective_returns = selected["objective_returns"]
        component_returns = selected["component_returns"]
        scalarised_returns = (objective_returns * selected["preferences"]).sum(axis=1)
        return {
            "vehicles": int(mask.sum()),
            **outcome_rates,
            "off_road_rate": _compute_mean(selected["off_road"]),
            "near_miss_rate": _compute_mean(selected["near_miss"]),
            "mean_completion_rank": _compute_mean(selected["completion_rank"]),
            "mean_places_gained": _compute_mean(selected["rank_gain"]),
            "mean_delay_s": _compute_mean(delays_s),
            "p95_delay_s": float(np.percentile(delays_s, 95)) if len(delays_s) else None,
            "objective_returns": _compute_column_means(self.objective_names, objective_returns),
            "component_returns": _compute_column_means(self._component_names, component_returns),
            "scalarised_return": _compute_mean(scalarised_returns),
            **_summarise_interventions(selected),
        }


def compute_completion_ranks(record: EpisodeRecord) -> tuple[Floats, Floats]:
    """Return each vehicle's completion rank, from 1, and its departure rank minus that rank.

    Both rank the successful vehicles only, and are NaN for the others. Vehicles that finish in the
    same step are ranked in schedule order.
    """
    completion_ranks, rank_gains = np.full((2, len(record.outcome)), np.nan)
    success_rows = np.flatnonzero(record.outcome == Status.SUCCESS)
    ranks = np.arange(1, len(success_rows) + 1)
    finish_order = np.argsort(record.finished_s[success_rows], kind="stable")
    completion_ranks[success_rows[finish_order]] = ranks
    rank_gains[success_rows] = ranks - completion_ranks[success_rows]
    return completion_ranks, rank_gains


def _concatenate_columns(records: Sequence[EpisodeRecord]) -> _Columns:
    columns = {
        name: np.concatenate([getattr(record, name) for record in records])
        for name in _RECORD_COLUMNS
    }
    columns["completion_rank"], columns["rank_gain"] = np.hstack(
        [compute_completion_ranks(record) for record in records]
    )
    for name in _OPTIONAL_RECORD_COLUMNS:
        arrays = [array for record in records if (array := getattr(record, name)) is not None]
        if arrays:
            columns[name] = np.concatenate(arrays)
    return columns


def _summarise_interventions(columns: _Columns) -> dict[str, Any]:
    """Return `intervention_rate` and, only with an action filter, its denominator."""
    if "filter_counts" not in columns:
        return {"intervention_rate": 0.0 if len(columns["outcome"]) else None}
    decision_count, intervention_count = columns["filter_counts"].sum(axis=0).tolist()
    return {
        "intervention_rate": intervention_count / decision_count if decision_count else None,
        "commanded_decisions": decision_count,
    }


def _count_collision_events(record: EpisodeRecord) -> int:
    """Count n vehicles that collide in one step as `max(n // 2, 1)` events, so three are one.

    Each vehicle that leaves the road is a separate event.
    """
    has_collided = (record.outcome == Status.COLLISION) & ~record.off_road
    _, vehicle_counts = np.unique(record.finished_s[has_collided], return_counts=True)
    return int(np.maximum(vehicle_counts // 2, 1).sum() + record.off_road.sum())


def _compute_throughput_vph(records: Sequence[EpisodeRecord]) -> float | None:
    """Return the demand times the fraction of it that is served after each episode's warm-up.

    A success is timed at its finish minus its free-flow time, so the road length has no effect.
    The result is at most the number of successes per hour of arrival time.
    """
    arrival_hours = sum(record.arrivals_s for record in records) / 3600
    if not arrival_hours:
        return None
    vehicle_count = success_count = offered_count = served_count = 0
    for record in records:
        served_s = (record.scheduled_s + record.delay_s)[record.outcome == Status.SUCCESS].round(6)
        start_s, end_s = _WARM_UP_FRACTION * record.arrivals_s, record.arrivals_s
        vehicle_count += len(record.outcome)
        success_count += len(served_s)
        offered_count += int(((record.scheduled_s >= start_s) & (record.scheduled_s < end_s)).sum())
        served_count += int(((served_s >= start_s) & (served_s < end_s)).sum())
    served_fraction = served_count / offered_count if offered_count else 1.0
    return min(vehicle_count * served_fraction, success_count) / arrival_hours


def _compute_mean(values: Floats | Bools) -> float | None:
    """Return the mean of the values that are not NaN, or None if there are none."""
    valid_values = values[~np.isnan(values)]
    return float(valid_values.mean()) if len(valid_values) else None


def _compute_mean_preference(preferences: Floats) -> list[float] | None:
    """Return the mean of `preferences` (n, K) to 9 decimals, or None if no row is valid."""
    means = map(_compute_mean, preferences.T)
    return [round(mean, 9) for mean in means if mean is not None] or None


def _compute_column_means(names: list[str], values: Floats) -> dict[str, float | None]:
    """Return the mean of each column of `values` (n, len(names)), by name."""
    return {name: _compute_mean(column) for name, column in zip(names, values.T, strict=True)}
