"""Splits the traffic of route files into episodes, and assigns the episodes to streams.

A window is `scenario.time.arrivals_s` seconds of arrivals, and becomes one schedule. A draw is one
expansion of the files' random flows and distributions, for one router seed.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from sim_bridge.dynamics.driver_types import DriverType, SpeedFactor
from sim_bridge.dynamics.vehicle_types import VehicleType, deduplicate_vehicle_types
from sim_bridge.errors import InputError
from sim_bridge.roads.layout import Layout
from sim_bridge.settings import MAX_DEMAND_VPH, ScenarioSettings
from sim_bridge.traffic.routes.crossings import Crossing, CrossingData, load_crossings
from sim_bridge.traffic.schedule import DemandStatistics, FixedDemand, Schedule, Stream, Trip

# Distinct windows are assigned to the streams in this cyclic order, independently of the seed.
_STREAM_CYCLE = (
    Stream.TRAINING,
    Stream.EVALUATION,
    Stream.VALIDATION,
    Stream.TRAINING,
    Stream.TRAINING,
)
# The training seed is SUMO's default seed.
_ROUTER_SEEDS = {Stream.TRAINING: 23423, Stream.VALIDATION: 23424, Stream.EVALUATION: 23425}
# Keeps a time on a window or decision boundary from being rounded down by floating-point error.
_TIME_TOLERANCE_S = 1e-6

# Windows with equal trips, which differ only in their driver types. They stay in one stream.
_WindowGroup = list[Schedule]


@dataclass(kw_only=True)
class WindowedDemand(FixedDemand):
    """The demand of route files, with one schedule per window."""

    training_draw: CrossingData
    # Whether evaluation episodes contain vehicles that are also in training episodes.
    shares_evaluation_vehicles: bool

    def format_description(self) -> str:
        draw = self.training_draw
        parts = [
            f"{draw.vehicle_count:,} vehicles cross the junction",
            super().format_description(),
        ]
        if not draw.has_fixed_departures:
            parts.append("each stream has its own draw of the random flows")
        attribute_names = {name for driver in self.driver_types for name, _ in driver.attributes}
        if any(driver.speed_factor != SpeedFactor() for driver in self.driver_types):
            attribute_names.add("speedFactor")
        if attribute_names:
            parts.append(f"only SUMO's drivers use {', '.join(sorted(attribute_names))}")
        return "; ".join(parts)

    def compute_statistics(self, default_type: VehicleType) -> DemandStatistics:
        draw = self.training_draw
        total_length_m = sum(
            (vehicle_type or default_type).length_m * count
            for vehicle_type, count in draw.type_counts
        )
        # The duration is 0 if all vehicles depart at once.
        duration_s = draw.duration_s or self.schedules_by_stream[Stream.TRAINING][0].arrivals_s
        return DemandStatistics(
            vehicle_count=draw.vehicle_count,
            mean_length_m=total_length_m / draw.vehicle_count,
            mean_demand_vph=len(draw.arrivals) * 3600 / duration_s,
        )


def build_windowed_demand(
    files: Sequence[Path], layout: Layout, scenario: ScenarioSettings
) -> WindowedDemand:
    """Return the demand of the route and additional `files`.

    If all departures are random, each stream gets all windows of a separate draw. Otherwise the
    windows of one draw are partitioned among the streams, so that they share no vehicle.
    """
    builder = _WindowBuilder(files, layout, scenario)
    draw, groups = builder.load_windows(Stream.TRAINING)
    ignored = list(draw.ignored)
    if not groups:
        message = f"{builder.file_names}: no vehicle crosses the junction {layout.junction.name}"
        raise InputError("\n  Ignored: ".join([message, *ignored]))
    if repeated_count := len(draw.arrivals) - sum(map(len, _flatten_groups(groups))):
        ignored.append(
            f"{repeated_count:,} vehicle(s) in windows of {scenario.time.arrivals_s:g} s that "
            f"repeat an earlier window"
        )

    cycle = _STREAM_CYCLE if draw.has_fixed_departures else (Stream.TRAINING,)
    schedules: dict[Stream, list[Schedule]] = {stream: [] for stream in Stream}
    for index, group in enumerate(groups):
        schedules[cycle[index % len(cycle)]] += group
    for stream in Stream:
        if not schedules[stream] and draw.has_random_departures:
            _, stream_groups = builder.load_windows(stream)
            if draw.has_fixed_departures:
                # The file is too short to partition. Use this draw's copy of the training window.
                stream_groups = stream_groups[:1]
            schedules[stream] = _flatten_groups(stream_groups)
        schedules[stream] = schedules[stream] or schedules[Stream.TRAINING]

    return WindowedDemand(
        schedules_by_stream=schedules,
        shuffle=True,
        vehicle_types=deduplicate_vehicle_types(builder.vehicle_types, builder.file_names),
        ignored=ignored,
        driver_types=list(builder.driver_type_ids),
        training_draw=draw,
        shares_evaluation_vehicles=draw.has_fixed_departures and len(groups) < 2,
    )


def _flatten_groups(groups: list[_WindowGroup]) -> list[Schedule]:
    return [window for group in groups for window in group]


def _is_last_window_prefix(groups: list[_WindowGroup]) -> bool:
    """Return whether the last window's trips are a proper prefix of an earlier window's."""
    last_trips = groups[-1][0].to_trips()
    longer_windows = (group[0] for group in groups[:-1] if len(group[0]) > len(last_trips))
    return any(window.to_trips()[: len(last_trips)] == last_trips for window in longer_windows)


class _WindowBuilder:
    """Builds the windows of each draw, and collects the vehicle and driver types of all draws."""

    def __init__(self, files: Sequence[Path], layout: Layout, scenario: ScenarioSettings) -> None:
        self.file_names = ", ".join(map(str, files))
        self.vehicle_types: list[VehicleType] = []  # May contain duplicates.
        self.driver_type_ids: dict[DriverType, int] = {}  # Values for `Schedule.driver_types`.
        self._files = files
        self._layout = layout
        self._time = scenario.time
        self._default_type = VehicleType.from_settings(scenario.vehicle)

    def load_windows(self, stream: Stream) -> tuple[CrossingData, list[_WindowGroup]]:
        """Return the draw of `stream` and its distinct windows, grouped by fingerprint."""
        draw = load_crossings(self._files, self._layout, _ROUTER_SEEDS[stream])
        if not draw.arrivals:
            return draw, []
        # Keyed by fingerprint, and then by driver types.
        windows: dict[str, dict[tuple[int, ...], Schedule]] = {}
        for window in self._iter_windows(draw.arrivals):
            windows.setdefault(window.compute_fingerprint(), {})[window.driver_types] = window
        groups = [list(group.values()) for group in windows.values()]
        # If constant flows end within a window, that window only repeats the start of another.
        if _is_last_window_prefix(groups):
            groups.pop()

        max_count = max(map(len, _flatten_groups(groups)))
        arrivals_s = self._time.arrivals_s
        if max_count * 3600 / max(arrivals_s, 60) > MAX_DEMAND_VPH:
            raise InputError(
                f"{self.file_names}: {max_count:,} vehicles arrive within {arrivals_s:g} s, and "
                f"the limit is {MAX_DEMAND_VPH:,} veh/h"
            )
        return draw, groups

    def _iter_windows(self, arrivals: list[tuple[float, Crossing]]) -> Iterator[Schedule]:
        """Yield a schedule for each non-empty window, starting at the first arrival.

        Vehicles without an entry lane get the default paths of their movement in round-robin order.
        """
        layout = self._layout
        window_s = self._time.arrivals_s
        decision_s = self._time.decision_s
        first_s = arrivals[0][0]
        crossings = dict.fromkeys(crossing for _, crossing in arrivals)
        driver_type_ids = {crossing: self._register_types(crossing) for crossing in crossings}
        paths_by_key = {
            crossing.path_key: layout.get_default_paths(*crossing.path_key)
            for crossing in crossings
        }

        def compute_window_index(arrival: tuple[float, Crossing]) -> float:
            return (arrival[0] - first_s + _TIME_TOLERANCE_S) // window_s

        for window_index, window_arrivals in groupby(arrivals, compute_window_index):
            trips = []
            driver_types = []
            trip_counts: Counter[object] = Counter()
            for time_s, crossing in window_arrivals:
                key = crossing.path_key
                paths = paths_by_key[key]
                path = layout.paths[paths[trip_counts[key] % len(paths)]]
                trip_counts[key] += 1
                offset_s = time_s - first_s - window_index * window_s + _TIME_TOLERANCE_S
                depart_s = round(offset_s // decision_s * decision_s, 3)
                arm_names = layout.arms[path.entry].name, layout.arms[path.exit].name
                lanes = path.entry_lane, path.exit_lane
                trips.append(Trip(depart_s, *arm_names, *lanes, crossing.vehicle_type))
                driver_types.append(driver_type_ids[crossing])
            yield Schedule.from_trips(trips, window_s, driver_types)

    def _register_types(self, crossing: Crossing) -> int:
        """Record the vehicle and driver types. Return the driver type's id, or 0 if it has none."""
        vehicle_type = crossing.vehicle_type or self._default_type
        self.vehicle_types.append(vehicle_type)
        if not crossing.driver_attributes and crossing.speed_factor == SpeedFactor():
            return 0
        driver_type = DriverType(vehicle_type, crossing.driver_attributes, crossing.speed_factor)
        return self.driver_type_ids.setdefault(driver_type, len(self.driver_type_ids) + 1)
