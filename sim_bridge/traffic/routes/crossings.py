"""Finds where and when the vehicles of route files cross the junction, and caches the result."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from sim_bridge.dynamics.driver_types import (
    DriverAttributes,
    SpeedFactor,
    build_vehicle_type,
    parse_speed_factor,
    select_driver_attributes,
)
from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.errors import InputError
from sim_bridge.io import xml_files
from sim_bridge.io.files import compute_sha256, get_cached_file
from sim_bridge.io.progress import Progress, report_progress
from sim_bridge.roads.junction_finder import get_car_lanes
from sim_bridge.roads.layout import Layout
from sim_bridge.traffic.routes.definitions import Edges
from sim_bridge.traffic.routes.preprocessing import RouteInput
from sim_bridge.traffic.routes.routed_vehicles import RoutedVehicle, VehicleReader

_CACHE_FORMAT = 3

Movement = tuple[int, int]  # Indices of the entry arm and the exit arm.


class Crossing(NamedTuple):
    """A vehicle's passage through the junction, without its time. Similar vehicles share one."""

    movement: Movement
    entry_lane: int | None  # Set if `departLane` is a lane of the arm that leads to the exit.
    vehicle_type: VehicleType | None  # None selects `scenario.vehicle`.
    driver_attributes: DriverAttributes
    speed_factor: SpeedFactor

    @property
    def path_key(self) -> tuple[Movement, int | None]:
        """The fields that determine the candidate paths."""
        return self.movement, self.entry_lane


@dataclass(frozen=True)
class CrossingData:
    """All crossings in one draw of a set of route files."""

    arrivals: list[tuple[float, Crossing]]  # Sorted by the time of arrival at the entry arm.
    type_counts: list[tuple[VehicleType | None, int]]  # A vehicle that crosses twice counts once.
    duration_s: float  # From the first departure to the last, or to the end of the last flow.
    has_random_departures: bool
    has_fixed_departures: bool
    ignored: list[str]

    @property
    def vehicle_count(self) -> int:
        return sum(count for _, count in self.type_counts)


def load_crossings(files: Sequence[Path], layout: Layout, seed: int) -> CrossingData:
    """Return the crossings of `files`, with random flows and distributions drawn from `seed`."""

    def write_cache_entry(output_file: Path) -> None:
        with report_progress(", ".join(file.name for file in files), "parsing") as progress:
            entry = _compute_cache_entry(files, layout, seed, progress)
        output_file.write_text(json.dumps(entry), encoding="utf-8")

    cache_file = get_cached_file(_build_cache_key(files, layout, seed), ".json", write_cache_entry)
    return _decode_cache_entry(json.loads(cache_file.read_bytes()))


def _build_cache_key(files: Sequence[Path], layout: Layout, seed: int) -> str:
    """Return a key that depends on the content of `files`, not on their paths."""
    inputs = layout.input_files
    contents = [
        (compute_sha256(xml_files.read_bytes(file)), file in inputs.additional) for file in files
    ]
    options = (
        inputs.period_s,
        inputs.scale,
        inputs.ignore_route_errors,
        inputs.junction_taz,
        inputs.routing_options,
    )
    network = layout.source_network.cache_key, layout.arms, layout.junction
    sumo_version = version("eclipse-sumo")
    return f"crossings {_CACHE_FORMAT} {sumo_version} {contents} {options} {network} {seed}"


def _compute_cache_entry(
    files: Sequence[Path], layout: Layout, seed: int, progress: Progress
) -> dict[str, Any]:
    """Route all vehicles. Return the fields of `CrossingData`, with arrivals grouped for JSON."""
    route_input = RouteInput(files, layout.input_files)
    reader = VehicleReader(route_input, layout.source_network, seed)
    finder = _CrossingFinder(layout, reader, route_input)
    times_by_crossing: defaultdict[Crossing, list[float]] = defaultdict(list)
    min_file_order: dict[Crossing, int] = {}
    type_counts: Counter[VehicleType | None] = Counter()
    extents = set()
    for vehicle in reader.read_vehicles(progress):
        crossings = list(finder.find_crossings(vehicle))
        file_order = vehicle.source.file_order
        for crossing, travel_time_s in crossings:
            times_by_crossing[crossing].append(round(vehicle.depart_s + travel_time_s, 6))
            min_file_order[crossing] = min(min_file_order.get(crossing, file_order), file_order)
        if crossings:
            first_crossing, _ = crossings[0]
            type_counts[first_crossing.vehicle_type] += 1
            extents.add(vehicle.source.extent)

    period_begin_s, period_end_s = layout.input_files.period_s
    begin_s = max(min((extent.begin_s for extent in extents), default=0.0), period_begin_s)
    end_s = min(max((extent.end_s for extent in extents), default=0.0), period_end_s)
    ignored = [f"{count:,} {reason}" for reason, count in reader.ignored.items() if count]
    if reader.unused_attributes:
        ignored.append(f"Attributes without effect: {'; '.join(sorted(reader.unused_attributes))}")
    return {
        # Sorted so that simultaneous arrivals keep the order of the files.
        "groups": sorted(times_by_crossing.items(), key=lambda item: min_file_order[item[0]]),
        "type_counts": list(type_counts.items()),
        "duration_s": round(end_s - begin_s, 2),
        "has_random_departures": any(extent.is_random for extent in extents),
        "has_fixed_departures": not all(extent.is_random for extent in extents),
        "ignored": ignored,
    }


def _decode_cache_entry(entry: dict[str, Any]) -> CrossingData:
    """Restore the tuple types that JSON has converted to lists."""
    arrivals = []
    for fields, times_s in entry.pop("groups"):
        movement, entry_lane, type_values, attributes, speed_factor = fields
        crossing = Crossing(
            movement=tuple(movement),
            entry_lane=entry_lane,
            vehicle_type=_decode_vehicle_type(type_values),
            driver_attributes=tuple(map(tuple, attributes)),
            speed_factor=SpeedFactor(*speed_factor),
        )
        arrivals += [(time_s, crossing) for time_s in times_s]
    arrivals.sort(key=lambda arrival: arrival[0])
    type_counts = [
        (_decode_vehicle_type(values), count) for values, count in entry.pop("type_counts")
    ]
    return CrossingData(arrivals, type_counts, **entry)


def _decode_vehicle_type(values: list[float] | None) -> VehicleType | None:
    return VehicleType(*values) if values else None


class _CrossingFinder:
    """Matches routes against a layout's arms, and adds what it skips to the reader's counters."""

    def __init__(self, layout: Layout, reader: VehicleReader, route_input: RouteInput) -> None:
        self._layout = layout
        self._net = layout.source_network.net
        self._reader = reader
        self._input = route_input
        arms = list(enumerate(layout.arms))
        # Keyed by the edges that touch the junction.
        self._entry_arms = {arm.entry_edges[-1]: index for index, arm in arms if arm.entry_edges}
        self._exit_arms = {arm.exit_edges[0]: index for index, arm in arms if arm.exit_edges}
        self._inner_edges = set(layout.junction.inner_edges)
        self._resolve_type_cached = cache(self._resolve_type)

    def find_crossings(self, vehicle: RoutedVehicle) -> Iterator[tuple[Crossing, float]]:
        """Yield each crossing, with the free-flow time from the departure to its entry arm."""
        ignored = self._reader.ignored
        movements = list(self._find_movements(vehicle.edges))
        if not movements:
            ignored["vehicle(s) that do not cross the junction from arm to arm"] += 1
        for edge_index, movement in movements:
            if movement not in self._layout.legal_paths:
                ignored["vehicle(s) on a movement that is closed to cars"] += 1
                continue
            arm_edge_count = len(self._layout.arms[movement[0]].entry_edges)
            upstream_edges = vehicle.edges[: max(edge_index + 1 - arm_edge_count, 0)]
            travel_time_s = sum(
                edge.getLength() / edge.getSpeed()
                for edge in map(self._net.getEdge, upstream_edges)
            )
            entry_lane = None if upstream_edges else self._find_entry_lane(vehicle, movement)
            if vehicle.depart_lane is not None and entry_lane is None:
                self._record_unused_lane(vehicle.depart_lane)
            type_fields = self._resolve_type_cached(vehicle.type_id, vehicle.speed_factor)
            yield Crossing(movement, entry_lane, *type_fields), travel_time_s

    def _find_movements(self, edges: Edges) -> Iterator[tuple[int, Movement]]:
        """Yield each movement of a route, with the index of its last edge before the junction."""
        for index, edge in enumerate(edges):
            if edge in self._entry_arms:
                later_edges = edges[index + 1 :]
                exit_edge = next((e for e in later_edges if e not in self._inner_edges), None)
                if exit_edge in self._exit_arms:
                    yield index, (self._entry_arms[edge], self._exit_arms[exit_edge])

    def _find_entry_lane(self, vehicle: RoutedVehicle, movement: Movement) -> int | None:
        """Convert `departLane` to an index among the arm's car lanes, if it leads to the exit."""
        first_edge = self._layout.arms[movement[0]].entry_edges[0]
        if vehicle.depart_lane is None or vehicle.edges[0] != first_edge:
            return None
        for index, lane in enumerate(get_car_lanes(self._net.getEdge(first_edge))):
            is_depart_lane = str(lane.getIndex()) == vehicle.depart_lane
            if is_depart_lane and self._layout.get_default_paths(movement, index):
                return index
        return None

    def _record_unused_lane(self, depart_lane: str) -> None:
        if depart_lane.isdecimal():
            label = "departLane, unless it is a lane of the arm that leads to the exit"
        else:
            label = f"departLane={depart_lane}"
        self._reader.unused_attributes[label] += 1

    def _resolve_type(
        self, type_id: str, speed_factor_override: str | None
    ) -> tuple[VehicleType | None, DriverAttributes, SpeedFactor]:
        """Return the last three fields of `Crossing` for the `vType` with `type_id`."""
        attributes = self._reader.type_attributes[type_id]
        # A built-in type has no `id` attribute unless a file redefines it.
        is_default = type_id == "DEFAULT_VEHTYPE" and "id" not in attributes
        try:
            vehicle_type = None if is_default else build_vehicle_type(attributes)
        except ValueError as error:
            file = self._input.defining_files[type_id]
            raise InputError(f"{file}: vType '{type_id}': {error}") from None
        speed_factor = parse_speed_factor(
            speed_factor_override or attributes.get("speedFactor", "1")
        )
        if speed_factor.compute_quantile(0.999) > 1:
            self._reader.unused_attributes[
                "speedFactor above 1, since the speed limit applies"
            ] += 1
        return vehicle_type, select_driver_attributes(attributes), speed_factor
