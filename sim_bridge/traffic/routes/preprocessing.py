"""Builds duarouter's input from the user's route and additional files.

duarouter never opens a user's file. It gets a new document with only the supported elements, so
includes, entities, schema locations, devices and output attributes cannot reach it. The size
limits are checked here, before any flow is expanded.
"""

import math
import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sim_bridge.roads.sumocfg import SumoInputs, parse_time_s
from sim_bridge.traffic.routes.definitions import (
    DEFINITION_TAGS,
    Definitions,
    RouteWeights,
    copy_element,
)
from sim_bridge.traffic.routes.flows import INSTANT_S, FlowExtent, estimate_extent, scale_flow
from sim_bridge.traffic.routes.xml_elements import (
    VEHICLE_TAGS,
    Interval,
    format_element_name,
    iter_supported_elements,
    locate_element_errors,
)

MAX_VEHICLES = 1_000_000
MAX_TOTAL_EDGES = 200_000_000  # Summed over the explicit routes of all vehicles.
MAX_RANDOM_TRIALS = 2_000_000_000  # A flow with a `probability` makes one trial per second.
OUTSIDE_PERIOD_REASON = "vehicle(s) outside the configuration's period"

_SCALED_OUT_REASON = "vehicle(s) removed by scale"
_TRIGGERED_DEPARTURES = ("triggered", "containerTriggered", "split")
_SUPPORTED_ATTRIBUTES = {
    *("id", "type", "route", "depart", "departLane", "departEdge", "arrivalEdge", "speedFactor"),
    *("begin", "end", "period", "vehsPerHour", "perHour", "probability", "number"),
    *("fromTaz", "toTaz", "fromJunction", "toJunction", "viaJunctions"),
    *(point + system for point in ("from", "to", "via") for system in ("", "XY", "LonLat")),
}
# Reported as unused, but still passed to duarouter: they determine whether a trip that starts and
# ends on the same edge drives a loop.
_POSITION_ATTRIBUTES = ("departPos", "arrivalPos")


class VehicleSource(NamedTuple):
    """A `vehicle`, `trip` or `flow` element in duarouter's input."""

    file: Path
    element: ET.Element
    file_order: int  # The index among all sources, in the order of the input files.
    extent: FlowExtent
    vehicle_count: int  # Departures before the period ends; for a random flow, the mean.
    # Set for a route distribution, which is sampled separately: duarouter ignores its weights.
    route_weights: RouteWeights | None
    interval: Interval

    def format_name(self) -> str:
        return format_element_name(self.file, self.element)


class RouteInput:
    """The supported content of `files`, which may refer to each other's types and routes.

    `ignored` counts omitted vehicles and elements by reason. `unused_attributes` counts attributes
    without effect.
    """

    def __init__(self, files: Sequence[Path], configuration: SumoInputs) -> None:
        self.files = files
        self.configuration = configuration
        self.ignored: Counter[str] = Counter()
        self.unused_attributes: Counter[str] = Counter()
        self.definitions = Definitions(self.unused_attributes)
        self.locations = ET.Element("additional")  # Zones and stops that trips may refer to.
        self.sources: dict[tuple[bool, str], VehicleSource] = {}  # Keyed by (is_flow, id).
        self.defining_files: dict[str, Path] = {}  # Keyed by the id of a type, route or location.
        self.vehicle_count = 0
        self._edge_count = 0
        self._trial_count = 0.0
        self._scale_remainder = 0.5  # Starting at 0.5 rounds the scaled total to nearest.

        entries = [
            entry
            for file in files
            for entry in iter_supported_elements(
                file, file in configuration.additional, self.ignored
            )
        ]
        # A file may define an id after its first use, so process elements in dependency order.
        entries.sort(key=lambda entry: _get_dependency_level(entry.element))
        for file, element, interval in entries:
            with locate_element_errors(file, element):
                if element.tag in VEHICLE_TAGS:
                    self._add_vehicles(file, element, interval)
                else:
                    self._add_definition(file, element)

    def find_source(self, vehicle_id: str) -> VehicleSource | None:
        """Return the source of a vehicle. SUMO gives a flow `f` the vehicle ids `f.0`, `f.1`..."""
        flow_id = vehicle_id.rpartition(".")[0]
        return self.sources.get((False, vehicle_id)) or self.sources.get((True, flow_id))

    def build_document(self) -> ET.Element:
        """Return a `routes` element with the definitions, then the sources sorted by departure."""
        root = ET.Element("routes")
        root.extend(self.definitions.elements)
        for source in sorted(self.sources.values(), key=lambda source: source.extent.begin_s):
            parent = root
            if "end" in source.interval:  # The interval's `begin` was copied to the flow.
                parent = ET.SubElement(root, "interval", begin="0", end=source.interval["end"])
            parent.append(source.element)
        return root

    def _add_definition(self, file: Path, element: ET.Element) -> None:
        """Register a type, a route, a distribution or a location."""
        self.defining_files |= {nested.get("id", ""): file for nested in element.iter()}
        if element.tag in DEFINITION_TAGS:
            self.definitions.add_element(element)
        else:
            self.locations.append(copy_element(element, ("tazSource", "tazSink")))

    def _add_vehicles(self, file: Path, original: ET.Element, interval: Interval) -> None:
        """Filter, scale and register the `vehicle`, `trip` or `flow` element `original`."""
        is_flow = original.tag == "flow"
        element = self._copy_supported_attributes(original)
        departure_attribute = "begin" if is_flow else "depart"
        default_departure = interval.get("begin", "begin") if is_flow else ""
        departure = element.attrib.setdefault(departure_attribute, default_departure)
        if departure in _TRIGGERED_DEPARTURES:
            self.ignored[f"{original.tag}(s) that wait for a passenger or a load to depart"] += 1
            return
        if departure == "begin":  # SUMO's keyword for the start of the simulation.
            element.set(departure_attribute, f"{self.configuration.period_s[0]:.3f}")

        route_weights, edge_count = self.definitions.attach_route(original, element)
        # If a distribution replaces the default type, duarouter uses it only when `type` is set.
        type_id = element.attrib.setdefault("type", "DEFAULT_VEHTYPE")
        scale = self.configuration.scale * self.definitions.get_scale(type_id)
        if is_flow:
            copies = self._scale_flow(element, scale, interval)
        else:
            interval = {}
            copies = self._scale_vehicle(element, scale)
        for copy, extent in copies:
            vehicle_count = self._count_departures(copy, extent)
            self._add_to_totals(vehicle_count, edge_count)
            key = is_flow, copy.attrib["id"]
            if key in self.sources:
                raise ValueError(f"this id is already defined in {self.sources[key].file}")
            if vehicle_count:
                self.sources[key] = VehicleSource(
                    file, copy, len(self.sources), extent, vehicle_count, route_weights, interval
                )

    def _copy_supported_attributes(self, original: ET.Element) -> ET.Element:
        """Copy `original` and its stops, and count the attributes that have no effect."""
        element = copy_element(original, ("stop",))
        if "id" not in element.attrib:
            raise ValueError("the attribute id is missing")
        for name in element.attrib.keys() - _SUPPORTED_ATTRIBUTES:
            self.unused_attributes[name] += 1
            if name not in _POSITION_ATTRIBUTES:
                # duarouter would act on some of them; for example, it omits a flow with a `line`.
                del element.attrib[name]
        return element

    def _scale_flow(
        self, flow: ET.Element, scale: float, interval: Interval
    ) -> Iterator[tuple[ET.Element, FlowExtent]]:
        """Yield `flow` with its rate multiplied by `scale`, or nothing if `scale` is 0."""
        _, period_end_s = self.configuration.period_s
        end_s = parse_time_s(interval["end"]) if "end" in interval else period_end_s
        if scale == 0:
            removed_count = estimate_extent(flow.attrib, end_s).count_vehicles()
            self.ignored[_SCALED_OUT_REASON] += _round_up(removed_count)
            return
        if scale != 1:
            flow.attrib = scale_flow(flow.attrib, scale)
        yield flow, estimate_extent(flow.attrib, end_s)

    def _scale_vehicle(
        self, vehicle: ET.Element, scale: float
    ) -> Iterator[tuple[ET.Element, FlowExtent]]:
        """Yield `scale` copies of `vehicle` on average; the fraction carries over to the next."""
        depart_s = parse_time_s(vehicle.attrib["depart"])
        copy_count, self._scale_remainder = divmod(self._scale_remainder + scale, 1)
        _check_vehicle_count(copy_count)  # Fail before the copies are created.
        if copy_count == 0:
            self.ignored[_SCALED_OUT_REASON] += 1
        for index in range(int(copy_count)):
            suffix = f".{index}" if index else ""
            copy = ET.Element(vehicle.tag, vehicle.attrib, id=vehicle.attrib["id"] + suffix)
            copy.extend(vehicle)
            yield copy, FlowExtent(depart_s, depart_s + INSTANT_S, 1 / INSTANT_S, is_random=False)

    def _count_departures(self, element: ET.Element, extent: FlowExtent) -> int:
        """Return the departures before the period ends. Update `ignored` and the trial count."""
        _, period_end_s = self.configuration.period_s
        vehicle_count = _round_up(extent.count_vehicles(period_end_s))
        self.ignored[OUTSIDE_PERIOD_REASON] += _round_up(extent.count_vehicles()) - vehicle_count
        if element.tag == "flow" and "probability" in element.attrib:
            self._trial_count += max(min(extent.end_s, period_end_s) - extent.begin_s, 0)
        return vehicle_count

    def _add_to_totals(self, vehicle_count: int, edges_per_vehicle: int) -> None:
        """Add a source to the running totals. Raise `ValueError` if one exceeds its limit."""
        self.vehicle_count += vehicle_count
        self._edge_count += vehicle_count * edges_per_vehicle
        _check_vehicle_count(self.vehicle_count)
        if self._trial_count > MAX_RANDOM_TRIALS:
            raise ValueError(
                f"this element takes the total duration of flows with a probability above the "
                f"limit of {MAX_RANDOM_TRIALS:,} s"
            )
        if self._edge_count > MAX_TOTAL_EDGES:
            raise ValueError(
                f"this element takes the total edge count of all routes above the limit of "
                f"{MAX_TOTAL_EDGES:,}"
            )


def _check_vehicle_count(vehicle_count: float) -> None:
    if vehicle_count > MAX_VEHICLES:
        raise ValueError(
            f"this element takes the vehicle count above the limit of {MAX_VEHICLES:,}"
        )


def _round_up(count: float) -> int:
    """Round up, with a tolerance for the floating-point error of a duration times a rate."""
    return math.ceil(count - 1e-4)


def _get_dependency_level(element: ET.Element) -> int:
    """Return 0 for a self-contained definition, 1 for one that refers to others, 2 for vehicles."""
    if element.tag in VEHICLE_TAGS:
        return 2
    return int(element.tag.endswith("Distribution") or "refId" in element.attrib)
