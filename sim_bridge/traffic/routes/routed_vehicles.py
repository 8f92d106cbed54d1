"""Converts duarouter's output to `RoutedVehicle`s, and counts each omitted vehicle by reason."""

import random
import re
import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from sim_bridge.dynamics.vehicle_types import CLASS_DEFAULTS
from sim_bridge.errors import InputError
from sim_bridge.io.progress import Progress
from sim_bridge.roads.importing import SourceNetwork
from sim_bridge.traffic.routes.definitions import Edges
from sim_bridge.traffic.routes.duarouter import format_error, run_duarouter
from sim_bridge.traffic.routes.preprocessing import OUTSIDE_PERIOD_REASON, RouteInput, VehicleSource

_PROGRESS_INTERVAL = 100  # In vehicles.
_NO_ROUTE_REASON = "vehicle(s) without a valid route"
_NO_ROUTE_PATTERN = re.compile(r"The vehicle '(.*)' has no valid route")


class RoutedVehicle(NamedTuple):
    """One vehicle with its route, after flows and distributions have been expanded."""

    source: VehicleSource
    depart_s: float
    edges: Edges
    type_id: str
    depart_lane: str | None
    speed_factor: str | None  # The vehicle's `speedFactor`, which overrides that of its type.


class VehicleReader:
    """Reads the motor vehicles that depart within the configuration's period, for one `seed`.

    `ignored` counts omitted vehicles by reason, and `unused_attributes` counts attributes without
    effect. `type_attributes` maps the id of each `vType` to its attributes.
    """

    def __init__(self, route_input: RouteInput, network: SourceNetwork, seed: int) -> None:
        self.ignored = route_input.ignored.copy()
        self.unused_attributes = route_input.unused_attributes.copy()
        self.type_attributes = dict(route_input.definitions.type_attributes)
        self._input = route_input
        self._network = network
        self._seed = seed
        self._rng = random.Random(seed)
        # The routes and cumulative weights of each distribution, keyed by `id(route_weights)`.
        self._distributions: dict[int, tuple[list[Edges], list[float]]] = {}
        self._is_connected_cached = cache(self._is_connected)

    def read_vehicles(self, progress: Progress) -> Iterator[RoutedVehicle]:
        """Yield vehicles in order of departure. `ignored` is final once all have been read."""
        if not self._input.sources:
            return
        log_lines: list[str] = []
        output_counts: Counter[int] = Counter()  # Keyed by `VehicleSource.file_order`.
        routed_count = 0
        total_count = self._input.vehicle_count
        progress.status = f"routing {total_count:,} vehicles"
        for element in run_duarouter(self._input, self._network, self._seed, log_lines):
            element_id = element.attrib["id"]
            if element.tag == "vType":
                # duarouter resolves references and normalises values, but omits a few attributes.
                declared = self.type_attributes.get(element_id, {})
                self.type_attributes[element_id] = declared | element.attrib
                continue
            source = self._input.find_source(element_id)
            assert source is not None
            output_counts[source.file_order] += 1
            routed_count += 1
            if routed_count % _PROGRESS_INTERVAL == 0:
                progress.status = f"routed {routed_count:,} of {total_count:,} vehicles"
            if vehicle := self._build_vehicle(source, element):
                yield vehicle
        self._count_missing_vehicles(output_counts, log_lines)

    def _build_vehicle(self, source: VehicleSource, element: ET.Element) -> RoutedVehicle | None:
        """Convert a `vehicle` element. Return None if the vehicle is ignored."""
        depart_s = float(element.attrib["depart"])
        type_id = element.get("type", "DEFAULT_VEHTYPE")
        begin_s, end_s = self._input.configuration.period_s
        vehicle_class = self.type_attributes[type_id].get("vClass", "passenger")
        if depart_s >= end_s:  # `RouteInput` has already counted this vehicle as ignored.
            return None
        if depart_s < begin_s:
            self.ignored[OUTSIDE_PERIOD_REASON] += 1
            return None
        if vehicle_class not in CLASS_DEFAULTS:
            self.ignored[f"vehicle(s) of the class {vehicle_class}"] += 1
            return None
        if source.route_weights is None:
            edges = tuple(next(element.iter("route")).attrib["edges"].split())
        else:
            edges = self._sample_route(source)
            if not self._is_connected_cached(edges, vehicle_class):
                self._reject_route(element.attrib["id"], edges)
                return None
        first_index = self._parse_edge_index(source, "departEdge", 0, len(edges))
        last_index = self._parse_edge_index(source, "arrivalEdge", len(edges) - 1, len(edges))
        return RoutedVehicle(
            source=source,
            depart_s=depart_s,
            edges=edges[first_index : last_index + 1],
            type_id=type_id,
            depart_lane=source.element.get("departLane"),
            speed_factor=element.get("speedFactor"),
        )

    def _reject_route(self, vehicle_id: str, edges: Edges) -> None:
        """Raise `InputError`, or only count the vehicle if `ignore-route-errors` is set."""
        if not self._input.configuration.ignore_route_errors:
            cause = f"The vehicle '{vehicle_id}' has no valid route: {' '.join(edges)}."
            raise InputError(format_error(self._input, [cause]))
        self.ignored[_NO_ROUTE_REASON] += 1

    def _parse_edge_index(
        self, source: VehicleSource, attribute: str, default: int, edge_count: int
    ) -> int:
        """Return the index into the route that `attribute` sets, or `default` if it sets none."""
        text = source.element.get(attribute)
        if text is None:
            return default
        if not text.isdecimal():
            self.unused_attributes[f"{attribute}={text}"] += 1
            return default
        if int(text) >= edge_count:
            raise InputError(
                f"{source.format_name()}: {attribute} is {text}, but must be less than the "
                f"route's edge count, {edge_count}"
            )
        return int(text)

    def _sample_route(self, source: VehicleSource) -> Edges:
        weights = source.route_weights or {}
        if id(weights) not in self._distributions:
            self._distributions[id(weights)] = list(weights), list(accumulate(weights.values()))
        routes, cumulative_weights = self._distributions[id(weights)]
        return self._rng.choices(routes, cum_weights=cumulative_weights)[0]

    def _is_connected(self, edges: Edges, vehicle_class: str) -> bool:
        """Return whether all `edges` exist, and `vehicle_class` may drive them in order."""
        net = self._network.net
        return all(map(net.hasEdge, edges)) and all(
            second in first.getAllowedOutgoing(vehicle_class)
            for first, second in pairwise(map(net.getEdge, edges))
        )

    def _count_missing_vehicles(self, output_counts: Counter[int], log_lines: list[str]) -> None:
        """Add the vehicles that duarouter omitted from its output to `ignored`."""
        unroutable_ids = {match[1] for match in map(_NO_ROUTE_PATTERN.search, log_lines) if match}
        for vehicle_id in unroutable_ids:
            if source := self._input.find_source(vehicle_id):
                self.ignored[_NO_ROUTE_REASON] += 1
                output_counts[source.file_order] += 1
        for source in self._input.sources.values():
            if not (output_counts[source.file_order] or source.extent.is_random):
                self.ignored["vehicle(s) that duarouter rejected"] += source.vehicle_count
