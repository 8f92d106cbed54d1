"""Converts an OpenDRIVE document to a SUMO network."""

import math
import xml.etree.ElementTree as ET
from itertools import pairwise
from pathlib import Path

from sim_bridge.errors import InputError
from sim_bridge.roads.netconvert import run_netconvert
from sim_bridge.settings import DrivingSide

# netconvert samples every curve at 2 m intervals, so its memory use grows with this length.
MAX_TOTAL_LENGTH_M = 10_000_000

_SIDE_BY_RULE: dict[str, DrivingSide] = {"RHT": "right", "LHT": "left"}
# netconvert allows cars on parking lanes and hard shoulders, and drops lanes of unknown types.
_LANE_TYPE_REPLACEMENTS = {
    "parking": "restricted",
    "stop": "restricted",
    "slipLane": "driving",
    "connectingRamp": "driving",
}
# For each element, the attributes that hold a lane id.
_LANE_ID_ATTRIBUTES = {
    "lane": ("id",),
    "predecessor": ("id",),
    "successor": ("id",),
    "laneLink": ("from", "to"),
    "validity": ("fromLane", "toLane"),
}


def convert_opendrive(root: ET.Element, file: Path, driving_side: DrivingSide | None) -> Path:
    """Return the cached `.net.xml` for `root`, the content of `file`. `root` is modified.

    `driving_side` applies to roads without a `rule` attribute.
    """
    try:
        _check_total_length(root)
        _check_lane_directions(root)
        is_left_hand = _get_driving_side(root, driving_side) == "left"
        if is_left_hand:
            _swap_lane_sides(root)
        _sort_lanes(root)
        _copy_road_speeds_to_lanes(root)
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    for lane in root.iter("lane"):
        if (lane_type := lane.get("type")) in _LANE_TYPE_REPLACEMENTS:
            lane.set("type", _LANE_TYPE_REPLACEMENTS[lane_type])
    options = {"--lefthand": "true"} if is_left_hand else {}
    return run_netconvert({"--opendrive-files": ET.tostring(root)}, options, str(file))


def _check_total_length(root: ET.Element) -> None:
    length_m = sum(abs(float(geometry.get("length", 0))) for geometry in root.iter("geometry"))
    if not length_m <= MAX_TOTAL_LENGTH_M:  # Also true for NaN.
        raise ValueError(
            f"its roads have a total length of {length_m:,.0f} m, and the limit is "
            f"{MAX_TOTAL_LENGTH_M:,} m"
        )


def _check_lane_directions(root: ET.Element) -> None:
    """Reject the `direction` attribute of OpenDRIVE 1.8, which netconvert does not read."""
    for road in root.iter("road"):
        for lane in road.iterfind(".//lane[@type='driving'][@direction='reversed']"):
            raise ValueError(
                f'lane {lane.get("id")} of road {road.get("id")} has direction="reversed", which '
                f"netconvert cannot import; define it on the other side of the reference line"
            )


def _get_driving_side(root: ET.Element, driving_side: DrivingSide | None) -> DrivingSide:
    """Return the driving side, which must be the same on all roads, as SUMO supports only one."""
    default_side = driving_side or _get_side_from_travel_directions(root)
    road_by_side: dict[DrivingSide, ET.Element] = {}
    for road in root.iter("road"):
        rule = road.get("rule", "").strip().upper()
        if rule and rule not in _SIDE_BY_RULE:
            raise ValueError(f'road {road.get("id")} has rule="{rule}"; expected RHT or LHT')
        side = _SIDE_BY_RULE.get(rule, default_side)
        if driving_side and side != driving_side:
            raise ValueError(
                f'road {road.get("id")} has rule="{rule}", but scenario.driving_side is '
                f"{driving_side}"
            )
        road_by_side.setdefault(side, road)
    if len(road_by_side) > 1:
        descriptions = (
            f"road {road.get('id')} has {side}-hand traffic (rule: {road.get('rule', 'not set')})"
            for side, road in road_by_side.items()
        )
        raise ValueError(
            f"{', and '.join(descriptions)}; a SUMO network has one driving side, so give every "
            f"road the same rule"
        )
    return next(iter(road_by_side), default_side)


def _get_side_from_travel_directions(root: ET.Element) -> DrivingSide:
    """Read RoadRunner's `travelDir`, the only record of left-hand traffic before OpenDRIVE 1.5."""
    directions = {
        (side, vector_lane.get("travelDir"))
        for side in ("left", "right")
        for vector_lane in root.iterfind(f".//{side}/lane[@type='driving']//vectorLane")
        if vector_lane.get("travelDir") in ("forward", "backward")
    }
    is_left_hand = directions and directions <= {("left", "forward"), ("right", "backward")}
    return "left" if is_left_hand else "right"


def _swap_lane_sides(root: ET.Element) -> None:
    """Move each lane to the other side of its reference line, and negate every lane id.

    netconvert always directs the `<right>` lanes along the reference line; `--lefthand` only moves
    them to its left. Without the swap, each direction would get the lanes of the opposite one.
    """
    for element in root.iter():
        element.tag = {"left": "right", "right": "left"}.get(element.tag, element.tag)
        for attribute in _LANE_ID_ATTRIBUTES.get(element.tag, ()):
            if (lane_id := element.get(attribute)) is not None:
                element.set(attribute, str(-int(lane_id)))
        if element.tag == "validity" and element.attrib.keys() >= {"fromLane", "toLane"}:
            first_lane, last_lane = element.attrib["toLane"], element.attrib["fromLane"]
            element.attrib |= {"fromLane": first_lane, "toLane": last_lane}


def _sort_lanes(root: ET.Element) -> None:
    """Sort lanes by descending id, because netconvert positions them in document order."""
    for side in (*root.iter("left"), *root.iter("right")):
        side[:] = sorted(side, key=lambda lane: -int(lane.get("id", 0)))


def _copy_road_speeds_to_lanes(root: ET.Element) -> None:
    """Copy a road's speed limits to each lane that has none: netconvert reads only lane limits."""
    for road in root.iterfind("road[@junction='-1']"):
        limit_by_position = {
            float(road_type.get("s", 0)): speed.attrib
            for road_type in road.iterfind("type")
            for speed in road_type.iterfind("speed[@max]")
            if speed.get("max") not in ("no limit", "undefined")
        }
        sections = list(road.iter("laneSection"))
        starts_m = [float(section.get("s", 0)) for section in sections]
        intervals_m = pairwise([*starts_m, math.inf])
        for section, (start_m, end_m) in zip(sections, intervals_m, strict=True):
            # Limits that start before the section all map to offset 0, where the last one wins.
            limit_by_offset = {
                max(position_m - start_m, 0): limit_by_position[position_m]
                for position_m in sorted(limit_by_position)
                if position_m < end_m
            }
            for lane in (*section.iterfind("left/lane"), *section.iterfind("right/lane")):
                if lane.find("speed") is None:
                    for offset_m, limit in limit_by_offset.items():
                        ET.SubElement(lane, "speed", limit, sOffset=str(offset_m))
