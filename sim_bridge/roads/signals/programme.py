"""Writes a signal into a SUMO network. The lanes keep their ids and their geometry."""

import copy
import xml.etree.ElementTree as ET
from collections.abc import Collection
from pathlib import Path

import sumolib

from sim_bridge.io.files import compute_sha256, get_cached_file
from sim_bridge.roads.signals.plan import SIGNAL_ID, Intergreens, SignalGroup, Stage

# An actuated green ends when no vehicle has passed a detector for this long.
_MAX_GAP_S = 2.0
# SUMO must not end a green that the max-pressure controller holds.
_UNLIMITED_GREEN_S = 10**9


def format_state(groups: list[SignalGroup], green: Stage, yellow: Collection[int] = ()) -> str:
    """Return the `state` of a SUMO phase: one character for each link of `groups`."""
    return "".join(
        ("G" if index in green else "y" if index in yellow else "r") * len(group.links)
        for index, group in enumerate(groups)
    )


def build_programme(
    groups: list[SignalGroup],
    stages: list[Stage],
    intergreens: Intergreens,
    green_ranges_s: list[tuple[float, float]],
    control: str,
) -> tuple[ET.Element, dict[tuple[int, int], int]]:
    """Return the `<tlLogic>`, and the index of the first phase of each of `intergreens`.

    The `next` attribute of a green phase lists its intergreens in the order of `intergreens`.
    """
    programme = create_programme("actuated" if control == "actuated_signal" else "static")
    green_phases = []
    for stage, (min_s, max_s) in zip(stages, green_ranges_s, strict=True):
        duration_s = _UNLIMITED_GREEN_S if control == "max_pressure_signal" else min_s
        phase = add_phase(programme, format_state(groups, stage), duration_s)
        phase.attrib |= {"minDur": str(min_s), "maxDur": str(max_s)}
        green_phases.append(phase)
    transition_phases = {}
    for (ending, starting), (yellow_s, all_red_s) in intergreens.items():
        transition_phases[ending, starting] = len(programme)
        continuing = stages[ending] & stages[starting]
        phase = add_phase(programme, format_state(groups, continuing, stages[ending]), yellow_s)
        if all_red_s:
            phase = add_phase(programme, format_state(groups, continuing), all_red_s)
        phase.set("next", str(starting))
    for stage_index, phase in enumerate(green_phases):
        next_phases = [
            str(first) for (ending, _), first in transition_phases.items() if ending == stage_index
        ]
        phase.set("next", " ".join(next_phases))
    if control == "actuated_signal":
        ET.SubElement(programme, "param", {"key": "max-gap", "value": str(_MAX_GAP_S)})
    return programme, transition_phases


def create_programme(signal_type: str) -> ET.Element:
    return ET.Element("tlLogic", id=SIGNAL_ID, type=signal_type, programID="0", offset="0")


def add_phase(programme: ET.Element, state: str, duration_s: float) -> ET.Element:
    return ET.SubElement(programme, "phase", duration=str(duration_s), state=state)


def write_signalised_network(
    network: ET.Element, groups: list[SignalGroup], programme: ET.Element
) -> Path:
    """Return a cached copy of `network` in which `programme` controls the links of `groups`.

    Every other connection from an entry is closed to all vehicle classes except `ignoring`.
    """
    root = copy.deepcopy(network)
    link_indices = {
        link: index for index, link in enumerate(link for group in groups for link in group.links)
    }
    connections = {element.get("via"): element for element in root.iter("connection")}
    entry_edges = {connections[link].get("from") for link in link_indices}
    closed_links = set()
    for link, connection in connections.items():
        if link in link_indices:
            connection.attrib |= {"tl": SIGNAL_ID, "linkIndex": str(link_indices[link])}
            connection.set("state", "O")
        elif connection.get("from") in entry_edges:
            closed_links.add(link)
    for lane in root.iter("lane"):
        if lane.get("id") in closed_links:
            lane.attrib.pop("allow", None)
            lane.set("disallow", "all")
    node_ids = {edge.get("to") for edge in root.iter("edge") if edge.get("id") in entry_edges}
    junctions = root.findall("junction")
    for junction in junctions:
        if junction.get("id") in node_ids:
            junction.set("type", "traffic_light")
    root.insert(list(root).index(junctions[0]), programme)
    content = ET.tostring(root)

    def write_content(target: Path) -> None:
        target.write_bytes(content)

    return get_cached_file(f"signal {compute_sha256(content)}", ".net.xml", write_content)


def mark_yielding_links(
    programme: ET.Element, groups: list[SignalGroup], network_file: Path
) -> None:
    """Change `G` to `g` for each link that must yield to a link from another lane of its arm.

    Such links can have green together, so only the network's right of way separates them.
    """
    net = sumolib.net.readNet(str(network_file))
    connections = {
        connection.getViaLaneID(): connection
        for node in net.getNodes()
        for connection in node.getConnections()
    }
    must_yield = [
        any(
            connections[link].getJunction().forbids(connections[other], connections[link])
            for other_group in groups
            if other_group.arm == group.arm
            for other in other_group.links
        )
        for group in groups
        for link in group.links
    ]
    for phase in programme.iter("phase"):
        colours = zip(phase.attrib["state"], must_yield, strict=True)
        phase.set("state", "".join(colour.lower() if flag else colour for colour, flag in colours))
