"""Generates a SUMO network from `RoadSettings`, with netconvert."""

import math
import xml.etree.ElementTree as ET
from itertools import pairwise, permutations
from pathlib import Path

from sim_bridge.roads.netconvert import run_netconvert
from sim_bridge.roads.turns import Turn, classify_turn
from sim_bridge.settings import SIGNAL_CONTROLS, RoadSettings, ScenarioSettings

# The number of straight segments that approximate a roundabout's ring between two arms.
_ARC_SEGMENT_COUNT = 24


def generate_network(roads: RoadSettings, scenario: ScenarioSettings) -> Path:
    """Return the cached `.net.xml` of `roads`, under the junction control of `scenario`."""
    documents = {
        "--node-files": _build_nodes(roads, get_junction_type(scenario)),
        "--edge-files": _build_edges(roads),
    }
    if not roads.roundabout_radius_m:
        documents["--connection-files"] = _build_connections(roads)
    inputs = {option: ET.tostring(root) for option, root in documents.items()}
    return run_netconvert(inputs, build_control_options(scenario), "scenario.roads")


def get_junction_type(scenario: ScenarioSettings) -> str:
    """Return the node type that netconvert builds for `scenario.control`.

    A protected signal is added to the `priority` network later, so both have the same paths.
    """
    if scenario.has_protected_signal:
        return "priority"
    return "traffic_light" if scenario.control in SIGNAL_CONTROLS else scenario.control


def build_control_options(scenario: ScenarioSettings) -> dict[str, str]:
    """Return netconvert's options for SUMO's drivers: the turn speed, and a permissive signal."""
    options = {"--junctions.limit-turn-speed": str(scenario.vehicle.lateral_accel_mps2)}
    if get_junction_type(scenario) == "traffic_light":
        signal = scenario.signal.fill_permissive_defaults()
        options |= {
            "--tls.default-type": "actuated" if scenario.control == "actuated_signal" else "static",
            "--tls.layout": str(signal.layout),
            "--tls.green.time": str(signal.green_s),
            "--tls.min-dur": str(signal.min_green_s),
            "--tls.max-dur": str(signal.max_green_s),
            "--tls.yellow.time": str(signal.yellow_s),
            "--tls.allred.time": str(signal.all_red_s),
        }
    return options


def _add_element(parent: ET.Element, tag: str, attributes: dict[str, object]) -> None:
    ET.SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})


def _compute_position(distance_m: float, bearing_deg: float) -> tuple[float, float]:
    """Return (x, y) at a distance from the origin, and a bearing clockwise from north."""
    bearing_rad = math.radians(bearing_deg)
    x, y = distance_m * math.sin(bearing_rad), distance_m * math.cos(bearing_rad)
    return round(x, 4), round(y, 4)


def _get_inner_node_id(roads: RoadSettings, arm: int) -> str:
    """Return the node at which `arm` meets the junction."""
    return f"ring{arm}" if roads.roundabout_radius_m else "centre"


def _build_nodes(roads: RoadSettings, junction_type: str) -> ET.Element:
    root = ET.Element("nodes")
    inner_positions = {
        _get_inner_node_id(roads, arm): _compute_position(roads.roundabout_radius_m or 0, bearing)
        for arm, bearing in enumerate(roads.arm_bearings_deg)
    }
    shared_attributes = {"type": junction_type, "radius": roads.corner_radius_m}
    for node_id, (x, y) in inner_positions.items():
        # Adding 0.0 converts -0.0 to 0.0.
        _add_element(root, "node", {"id": node_id, "x": x + 0.0, "y": y + 0.0, **shared_attributes})
    for arm, bearing_deg in enumerate(roads.arm_bearings_deg):
        x, y = _compute_position(roads.arm_length_m, bearing_deg)
        _add_element(root, "node", {"id": f"end{arm}", "x": x, "y": y})
    return root


def _build_edges(roads: RoadSettings) -> ET.Element:
    root = ET.Element("edges")
    lanes = {"numLanes": roads.lanes, "speed": roads.speed_limit_mps, "width": roads.lane_width_m}
    for arm in range(len(roads.arm_bearings_deg)):
        inner_id, outer_id = _get_inner_node_id(roads, arm), f"end{arm}"
        _add_element(root, "edge", {"id": f"in{arm}", "from": outer_id, "to": inner_id, **lanes})
        _add_element(root, "edge", {"id": f"out{arm}", "from": inner_id, "to": outer_id, **lanes})
    if roads.roundabout_radius_m:
        _add_ring(root, roads, roads.roundabout_radius_m)
    return root


def _add_ring(root: ET.Element, roads: RoadSettings, radius_m: float) -> None:
    """Add a roundabout's single-lane edges to `root`, anticlockwise from each arm to the next."""
    bearings_deg = roads.arm_bearings_deg
    arms = sorted(range(len(bearings_deg)), key=lambda arm: -bearings_deg[arm])
    for arm, next_arm in pairwise([*arms, arms[0]]):
        arc_deg = (bearings_deg[arm] - bearings_deg[next_arm]) % 360
        points = [
            _compute_position(radius_m, bearings_deg[arm] - arc_deg * index / _ARC_SEGMENT_COUNT)
            for index in range(_ARC_SEGMENT_COUNT + 1)
        ]
        attributes = {
            "id": f"round{arm}",
            "from": _get_inner_node_id(roads, arm),
            "to": _get_inner_node_id(roads, next_arm),
            "numLanes": 1,
            "speed": roads.speed_limit_mps,
            "width": roads.lane_width_m,
            "shape": " ".join(f"{x},{y}" for x, y in points),
            "spreadType": "center",
        }
        _add_element(root, "edge", attributes)
    node_ids = " ".join(_get_inner_node_id(roads, arm) for arm in arms)
    edge_ids = " ".join(f"round{arm}" for arm in arms)
    _add_element(root, "roundabout", {"nodes": node_ids, "edges": edge_ids})


def _build_connections(roads: RoadSettings) -> ET.Element:
    """Connect a turn's outermost lane to every exit lane. Straight traffic keeps its lane."""
    root = ET.Element("connections")
    lanes = range(roads.lanes)
    lane_pairs = {
        Turn.RIGHT: [(0, lane) for lane in lanes],
        Turn.STRAIGHT: [(lane, lane) for lane in lanes],
        Turn.LEFT: [(roads.lanes - 1, lane) for lane in lanes],
    }
    bearings_deg = roads.arm_bearings_deg
    for entry_arm, exit_arm in permutations(range(len(bearings_deg)), 2):
        turn = classify_turn(math.radians(bearings_deg[entry_arm] + 180 - bearings_deg[exit_arm]))
        edges = {"from": f"in{entry_arm}", "to": f"out{exit_arm}"}
        for from_lane, to_lane in lane_pairs[turn]:
            _add_element(root, "connection", {**edges, "fromLane": from_lane, "toLane": to_lane})
    return root
