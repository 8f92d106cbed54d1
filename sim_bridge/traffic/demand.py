"""Poisson arrivals, at the rates that `scenario.demand_vph` or a count sheet specifies."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sim_bridge.arrays import Floats, Ints
from sim_bridge.dynamics.driver_types import DriverType
from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.errors import InputError
from sim_bridge.roads.layout import Layout
from sim_bridge.settings import MAX_DEMAND_VPH, ScenarioSettings
from sim_bridge.traffic.schedule import (
    ARRIVALS_RNG,
    DemandStatistics,
    Schedule,
    Stream,
    Trip,
    create_rng,
)

DEFAULT_VPH_PER_LANE = 300


class Period(NamedTuple):
    """A time interval with constant arrival rates."""

    duration_s: float  # Infinite for `scenario.demand_vph`.
    rate_vph: float
    probabilities: Floats  # (vehicle_type_count, path_count), flattened. They sum to 1.


class RandomDemand:
    """Poisson arrivals. Each episode samples one of `periods`, weighted by duration.

    None in `vehicle_types` selects `scenario.vehicle`. `counted_duration_s` is the time that a
    count sheet covers, including periods without vehicles; it is None for a configured rate.
    """

    def __init__(
        self,
        layout: Layout,
        scenario: ScenarioSettings,
        periods: Sequence[Period],
        vehicle_types: Sequence[VehicleType | None],
        counted_duration_s: float | None = None,
    ) -> None:
        default_type = VehicleType.from_settings(scenario.vehicle)
        self.vehicle_types = [vehicle_type or default_type for vehicle_type in vehicle_types]
        self.driver_types: list[DriverType] = []
        self.ignored: list[str] = []
        self._layout = layout
        self._time = scenario.time
        self._periods = periods
        self._trip_types = vehicle_types
        self._counted_duration_s = counted_duration_s
        # The CDF of the arrival time at the bin edges of `demand_shape`, times `arrivals_s`.
        bin_rates = np.array(layout.settings.demand_shape)
        cdf = np.append(0, bin_rates.cumsum() / bin_rates.sum())
        self._scaled_cdf_s = cdf * self._time.arrivals_s

    def format_description(self) -> str:
        distinct_rates = dict.fromkeys(f"{rate:,.0f}" for rate in self.get_rate_range_vph())
        return f"random arrivals at {' to '.join(distinct_rates)} veh/h"

    def compute_statistics(self, default_type: VehicleType) -> DemandStatistics:
        counted_s = self._counted_duration_s
        # A configured rate has no duration, so it is evaluated over one hour.
        durations_h = np.array(
            [period.duration_s / 3600 if counted_s else 1.0 for period in self._periods]
        )
        period_counts = durations_h * [period.rate_vph for period in self._periods]
        path_counts = period_counts @ [period.probabilities for period in self._periods]
        type_counts = path_counts.reshape(len(self._trip_types), -1).sum(axis=1)
        lengths_m = [(vehicle_type or default_type).length_m for vehicle_type in self._trip_types]
        return DemandStatistics(
            vehicle_count=round(period_counts.sum()) if counted_s else None,
            mean_length_m=float(np.average(lengths_m, weights=type_counts)),
            mean_demand_vph=float(period_counts.sum() * 3600 / (counted_s or 3600)),
        )

    def compute_design_flows_vph(self) -> dict[tuple[str, str], float]:
        periods, arms = self._periods, self._layout.arms
        weights = [period.rate_vph * period.duration_s for period in periods]
        rates_vph = np.average(
            [period.rate_vph * period.probabilities for period in periods],
            axis=0,
            weights=weights if len(periods) > 1 else None,  # A configured rate has no duration.
        )
        path_rates_vph = rates_vph.reshape(len(self._trip_types), -1).sum(axis=0)
        flows_vph: defaultdict[tuple[str, str], float] = defaultdict(float)
        for path, rate_vph in zip(self._layout.paths, path_rates_vph.tolist(), strict=True):
            flows_vph[arms[path.entry].name, arms[path.exit].name] += rate_vph
        return dict(flows_vph)

    def get_fixed_schedules(self, stream: Stream) -> None:
        return None

    def get_rate_range_vph(self) -> tuple[float, float]:
        """Return the minimum and the maximum of the periods' total rates."""
        rates_vph = [period.rate_vph for period in self._periods]
        return min(rates_vph), max(rates_vph)

    def compute_max_vehicle_count(self) -> int:
        _, max_rate_vph = self.get_rate_range_vph()
        mean_count = max_rate_vph * self._time.arrivals_s / 3600
        # A Poisson count is unbounded, but exceeding ten standard deviations is negligibly rare.
        return int(mean_count + 10 * math.sqrt(mean_count) + 20)

    def generate_schedule(self, seed: int, stream: Stream, number: int) -> Schedule:
        rng = create_rng(seed, stream, number, ARRIVALS_RNG)
        period = self._sample_period(rng)
        vehicle_count = rng.poisson(period.rate_vph * self._time.arrivals_s / 3600)
        departures_s = self._sample_departures(rng, vehicle_count)
        flat_indices = rng.choice(len(period.probabilities), vehicle_count, p=period.probabilities)
        paths = self._layout.paths
        arms = self._layout.arms
        trips = []
        for depart_s, flat_index in zip(departures_s.tolist(), flat_indices.tolist(), strict=True):
            type_index, path_index = divmod(flat_index, len(paths))
            path = paths[path_index]
            arm_names = arms[path.entry].name, arms[path.exit].name
            vehicle_type = self._trip_types[type_index]
            trips.append(Trip(depart_s, *arm_names, path.entry_lane, path.exit_lane, vehicle_type))
        return Schedule.from_trips(trips, self._time.arrivals_s)

    def _sample_period(self, rng: np.random.Generator) -> Period:
        if len(self._periods) == 1:
            return self._periods[0]
        durations_s = np.array([period.duration_s for period in self._periods])
        return self._periods[rng.choice(len(durations_s), p=durations_s / durations_s.sum())]

    def _sample_departures(self, rng: np.random.Generator, vehicle_count: int) -> Floats:
        """Return sorted departure times, by inverse transform sampling of `demand_shape`."""
        time = self._time
        bin_edges_s = np.linspace(0, time.arrivals_s, len(self._scaled_cdf_s))
        uniform_s = np.sort(rng.uniform(0, time.arrivals_s, vehicle_count))
        times_s = np.interp(uniform_s, self._scaled_cdf_s, bin_edges_s)
        # Vehicles are inserted only at decisions. Without rounding down to a decision, even a
        # vehicle in free flow would have a non-zero delay.
        return np.round(times_s // time.decision_s * time.decision_s, 3)


def build_rate_demand(layout: Layout, scenario: ScenarioSettings) -> RandomDemand:
    """Return the demand that `demand_vph`, `arm_shares` and `turn_shares` define.

    Exits with the same turn direction split its share equally. If an arm lacks a turn direction,
    the shares of its other turns are renormalised. U-turns get no traffic.
    """
    arm_count = len(layout.arms)
    entry_arms = np.array([path.entry for path in layout.paths])
    lane_counts = np.array([layout.count_entry_lanes(arm) for arm in range(arm_count)])
    # An arm whose only movement is a U-turn has no traffic.
    active_arms = [entry for entry, exit_arm in layout.legal_paths if entry != exit_arm]
    lane_counts *= np.isin(np.arange(arm_count), active_arms)

    arm_weights = _compute_arm_weights(layout, lane_counts)
    path_shares = _compute_path_shares(layout)
    arm_totals = np.bincount(entry_arms, path_shares, arm_count)
    lacks_turn = (arm_weights > 0) & (arm_totals == 0)
    if lacks_turn.any():
        raise InputError(
            f"scenario.turn_shares is 0 for every turn that is possible from the "
            f"{layout.arms[int(lacks_turn.argmax())].name} arm; give one of them a share above 0"
        )
    arm_scales = arm_weights / arm_weights.sum() / np.where(arm_totals > 0, arm_totals, 1)
    probabilities = path_shares * arm_scales[entry_arms]

    default_rate_vph = min(DEFAULT_VPH_PER_LANE * float(lane_counts.sum()), MAX_DEMAND_VPH)
    period = Period(math.inf, layout.settings.demand_vph or default_rate_vph, probabilities)
    return RandomDemand(layout, scenario, [period], vehicle_types=[None])


def _compute_path_shares(layout: Layout) -> Floats:
    """Return each path's part of `turn_shares`, (path_count,), before normalisation per arm."""
    turn_shares = layout.settings.turn_shares.model_dump()
    turn_by_movement = {
        (entry, exit_arm): layout.paths[paths[0]].turn
        for (entry, exit_arm), paths in layout.legal_paths.items()
        if entry != exit_arm
    }
    exit_counts = Counter((entry, turn) for (entry, _), turn in turn_by_movement.items())
    path_shares = np.zeros(len(layout.paths))
    for (entry, exit_arm), turn in turn_by_movement.items():
        paths = layout.get_default_paths((entry, exit_arm))
        path_shares[paths] = turn_shares[turn.name.lower()] / exit_counts[entry, turn] / len(paths)
    return path_shares


def _compute_arm_weights(layout: Layout, lane_counts: Ints) -> Floats:
    """Return each arm's relative demand: its `arm_shares` value if set, or else its lane count."""
    arm_shares = layout.settings.arm_shares
    if not arm_shares:
        return lane_counts.astype(float)
    arm_names = [arm.name for arm in layout.arms]
    entry_names = [name for name, count in zip(arm_names, lane_counts, strict=True) if count]
    for name in arm_shares:
        if name not in entry_names:
            raise InputError(
                f"scenario.arm_shares: '{name}' is none of {', '.join(entry_names)}, the arms "
                f"with incoming traffic"
            )
    return np.array([arm_shares.get(name, 0.0) for name in arm_names])
