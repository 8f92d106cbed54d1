"""Converts an OpenStreetMap extract to a SUMO network."""

import cmath
import re
import xml.etree.ElementTree as ET
from itertools import pairwise
from pathlib import Path

from sim_bridge.errors import InputError
from sim_bridge.roads.netconvert import run_netconvert
from sim_bridge.settings import DrivingSide

# Roundabout arcs with a smaller total heading change, as where the extract's boundary clips a
# ring, do not reliably show the direction of travel.
_MIN_HEADING_CHANGE_RAD = 1.5
_OPPOSITE_SIDES = {"left": "right", "right": "left"}
_OPTIONS = {
    # The options of SUMO's osmBuild.py, except for those that add lanes or join signals.
    "--geometry.remove": "true",
    "--junctions.join": "true",
    "--tls.guess-signals": "true",
    "--tls.discard-simple": "true",
    "--no-turnarounds": "false",
    "--offset.disable-normalization": "false",
    # Without these, netconvert ignores the tags for turn arrows and bus lanes.
    "--osm.turn-lanes": "true",
    "--osm.lane-access": "true",
}


def convert_openstreetmap(root: ET.Element, file: Path, driving_side: DrivingSide | None) -> Path:
    """Return the cached `.net.xml` for `root`, the content of `file`. `root` may be modified.

    `driving_side` overrides the result of `infer_driving_side`.
    """
    node_ids = {node.get("id") for node in root.iter("node")}
    roads = [way for way in root.iter("way") if way.find("tag[@k='highway']") is not None]
    if node_ids.isdisjoint(node.get("ref") for road in roads for node in road.iter("nd")):
        raise InputError(
            f"{file} has no way with a highway tag whose nodes are in the file; export the ways "
            f"together with their nodes"
        )
    is_left_hand = (driving_side or infer_driving_side(root, file)) == "left"
    if is_left_hand:
        _mirror_turn_lanes(root)
    options = _OPTIONS | ({"--lefthand": "true"} if is_left_hand else {})
    return run_netconvert({"--osm-files": ET.tostring(root)}, options, str(file))


def _mirror_turn_lanes(root: ET.Element) -> None:
    """Mirror the `turn:lanes` tags, to cancel netconvert's mirroring under `--lefthand`."""
    for tag in root.iterfind("way/tag"):
        if re.match(r"turn:(\w+:)?lanes", tag.get("k", "")):
            lanes = "|".join(reversed(tag.get("v", "").split("|")))
            tag.set("v", re.sub("left|right", lambda match: _OPPOSITE_SIDES[match[0]], lanes))


def infer_driving_side(root: ET.Element, file: Path) -> DrivingSide | None:
    """Return "right" if the roundabouts run anticlockwise, "left" if clockwise, or else None.

    OpenStreetMap tags the driving side on country boundaries, which an extract seldom includes.
    """
    nodes = {node.get("id"): node for node in root.iter("node")}
    heading_change_rad = 0.0
    for way in root.iterfind("way/tag[@k='junction'][@v='roundabout']/.."):
        node_ids = (node.get("ref") for node in way.iter("nd"))
        points = [_parse_position(nodes[node_id], file) for node_id in node_ids if node_id in nodes]
        segments = [end - start for start, end in pairwise(points) if end != start]
        heading_change_rad += sum(
            cmath.phase(second / first) for first, second in pairwise(segments)
        )
    if abs(heading_change_rad) < _MIN_HEADING_CHANGE_RAD:
        return None
    return "right" if heading_change_rad > 0 else "left"


def _parse_position(node: ET.Element, file: Path) -> complex:
    """Return longitude + latitude * i."""
    try:
        return complex(float(node.get("lon", "")), float(node.get("lat", "")))
    except ValueError:
        raise InputError(f"{file}: node {node.get('id')} needs a numeric lon and lat") from None
