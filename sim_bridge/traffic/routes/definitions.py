"""Collects the vehicle types, routes and distributions of route files, and limits their size."""

import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TypeVar

from sim_bridge.dynamics.driver_types import BUILT_IN_TYPES, filter_type_attributes
from sim_bridge.roads.sumocfg import parse_number

DEFINITION_TAGS = ("vType", "vTypeDistribution", "route", "routeDistribution")
MAX_DISTRIBUTION_MEMBERS = 1_000_000  # Over all distributions, with nested ones expanded.
MAX_ROUTE_EDGES = 10_000
_ROUTE_ATTRIBUTES = ("id", "refId", "edges", "repeat")

Edges = tuple[str, ...]  # The edge ids of one route.
RouteWeights = dict[Edges, float]  # The probability of each route.
T = TypeVar("T")


def copy_element(element: ET.Element, child_tags: Collection[str] = ()) -> ET.Element:
    """Copy `element` and its direct children with `child_tags`, without namespaced attributes."""
    attributes = {name: value for name, value in element.attrib.items() if "}" not in name}
    copy = ET.Element(element.tag, attributes)
    copy.extend([copy_element(child) for child in element if child.tag in child_tags])
    return copy


def _copy_route(element: ET.Element) -> ET.Element:
    """Copy only the attributes that define the edges, as a route's `color` can crash duarouter."""
    attributes = {name: text for name, text in element.attrib.items() if name in _ROUTE_ATTRIBUTES}
    return ET.Element("route", attributes)


class Definitions:
    """The types, routes and distributions that vehicles can refer to by id.

    `elements` holds the filtered copies for duarouter's input, and `type_attributes` maps the id of
    each `vType` to its attributes. The methods raise `ValueError` for an invalid element.
    """

    def __init__(self, unused_attributes: Counter[str]) -> None:
        self.elements: list[ET.Element] = []
        self.type_attributes = {name: {"vClass": vclass} for name, vclass in BUILT_IN_TYPES.items()}
        self._unused_attributes = unused_attributes
        # The expanded size of each type distribution, and 1 for each plain type.
        self._member_counts = dict.fromkeys(BUILT_IN_TYPES, 1)
        self._total_member_count = 0
        self._routes: dict[str, RouteWeights] = {}
        self._route_distribution_ids: set[str] = set()

    def add_element(self, element: ET.Element) -> None:
        """Register a top-level element whose tag is in `DEFINITION_TAGS`."""
        if "id" not in element.attrib:
            raise ValueError("the attribute id is missing")
        if element.tag == "vType":
            self.elements.append(self._add_type(element))
        elif element.tag == "vTypeDistribution":
            self.elements.append(self._add_type_distribution(element))
        elif element.tag == "route":
            self._add_route(element)
        else:
            self._routes[element.attrib["id"]] = self._parse_route_distribution(element)
            self._route_distribution_ids.add(element.attrib["id"])

    def get_scale(self, type_id: str) -> float:
        """Return the `scale` attribute of a type. Raise `ValueError` if `type_id` is undefined."""
        _get_definition(self._member_counts, type_id, "type")
        return parse_number("scale", self.type_attributes.get(type_id, {}).get("scale", "1"))

    def attach_route(
        self, original: ET.Element, copy: ET.Element
    ) -> tuple[RouteWeights | None, int]:
        """Transfer the route of the vehicle, trip or flow `original` to its `copy`, if it has one.

        Return `(route_weights, max_edge_count)`. `route_weights` is None unless the route is a
        distribution. Without a route, `max_edge_count` is the number of `via` edges.
        """
        route_id = original.get("route")
        if (child := original.find("routeDistribution")) is not None:
            weights = self._parse_route_distribution(child)
        elif (child := original.find("route")) is not None:
            copy.insert(0, _copy_route(child))
            return None, max(map(len, self._parse_route(child)))
        elif route_id is None:
            return None, len(original.get("via", "").split())
        else:
            weights = _get_definition(self._routes, route_id, "route")
            if route_id not in self._route_distribution_ids:
                return None, max(map(len, weights))
        # `VehicleReader` samples the routes of a distribution. duarouter samples only departures
        # and types, so it gets a placeholder route of one edge.
        most_likely_route = max(weights, key=weights.__getitem__)
        copy[:] = [ET.Element("route", edges=most_likely_route[0])]
        for name in ("route", "via", "departLane"):
            copy.attrib.pop(name, None)
        return weights, max(map(len, weights))

    def _add_type(self, element: ET.Element) -> ET.Element:
        """Register a `vType`, and return a copy that has only the supported attributes."""
        attributes = filter_type_attributes(element, self._unused_attributes)
        base_id = attributes.get("refId")
        inherited = _get_definition(self.type_attributes, base_id, "type") if base_id else {}
        if type_id := attributes.get("id"):
            self.type_attributes[type_id] = inherited | attributes
            self._member_counts[type_id] = 1
        return ET.Element("vType", attributes)

    def _add_type_distribution(self, element: ET.Element) -> ET.Element:
        """Register a `vTypeDistribution` and its nested types, and return a filtered copy."""
        type_id = element.attrib["id"]
        copy = copy_element(element)
        copy.extend([self._add_type(child) for child in element.iterfind("vType")])
        listed_ids = element.get("vTypes", "").split()
        member_count = len(copy) + sum(
            _get_definition(self._member_counts, listed_id, "type") for listed_id in listed_ids
        )
        self._add_member_count(member_count)
        self._member_counts[type_id] = member_count
        self.type_attributes.pop(type_id, None)  # A distribution may replace a built-in type.
        nested_ids = [child.get("id", child.get("refId", "")) for child in copy]
        for member_id in (*listed_ids, *nested_ids):
            if self.get_scale(member_id) != 1:
                self._unused_attributes["scale, in a distribution"] += 1
        return copy

    def _add_route(self, element: ET.Element) -> RouteWeights:
        """Parse a `route`, and register it if it defines a new id."""
        weights = self._parse_route(element)
        if (route_id := element.get("id")) and "refId" not in element.attrib:
            self._routes[route_id] = weights
            self.elements.append(_copy_route(element))
        return weights

    def _parse_route(self, element: ET.Element) -> RouteWeights:
        """Return a `route` with weight 1, or the definition that its `refId` refers to."""
        if base_id := element.get("refId"):
            return _get_definition(self._routes, base_id, "route")
        edges = tuple(element.get("edges", "").split())
        pass_count = 1 + int(parse_number("repeat", element.get("repeat", "0")))
        if not edges:
            raise ValueError("the route has no edges")
        if len(edges) * pass_count > MAX_ROUTE_EDGES:
            raise ValueError(
                f"the route has {len(edges) * pass_count:,} edges, above the limit of "
                f"{MAX_ROUTE_EDGES:,}"
            )
        return {edges * pass_count: 1.0}

    def _parse_route_distribution(self, element: ET.Element) -> RouteWeights:
        """Return the weights of a `routeDistribution`, flattened and normalised to sum to 1."""
        route_ids = element.get("routes", "").split()
        probabilities = element.get("probabilities", "1 " * len(route_ids)).split()
        if len(probabilities) != len(route_ids):
            raise ValueError(
                f"probabilities has {len(probabilities)} values, but routes has {len(route_ids)}"
            )
        members = [_get_definition(self._routes, route_id, "route") for route_id in route_ids]
        for child in element.iterfind("route"):
            members.append(self._add_route(child))
            probabilities.append(child.get("probability", "1"))
        self._add_member_count(sum(map(len, members)))
        weights: RouteWeights = {}
        for member, text in zip(members, probabilities, strict=True):
            probability = parse_number("probability", text)
            for edges, weight in member.items():
                weights[edges] = weights.get(edges, 0.0) + weight * probability
        total_weight = sum(weights.values())
        if not total_weight:
            raise ValueError("the route distribution has no member with a probability above 0")
        return {edges: weight / total_weight for edges, weight in weights.items() if weight}

    def _add_member_count(self, count: int) -> None:
        self._total_member_count += count
        if self._total_member_count > MAX_DISTRIBUTION_MEMBERS:
            raise ValueError(
                f"this element takes the distributions' total member count above the limit of "
                f"{MAX_DISTRIBUTION_MEMBERS:,}"
            )


def _get_definition(definitions: Mapping[str, T], definition_id: str, kind: str) -> T:
    if definition_id not in definitions:
        raise ValueError(f"the {kind} '{definition_id}' is not defined")
    return definitions[definition_id]
