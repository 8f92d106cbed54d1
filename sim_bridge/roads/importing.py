"""Imports a user's network: converts it to SUMO's format, and extracts one junction from it."""

import json
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import sumolib

from sim_bridge.errors import InputError
from sim_bridge.io import xml_files
from sim_bridge.io.files import compute_sha256, get_cached_file
from sim_bridge.roads.generate import build_control_options, get_junction_type
from sim_bridge.roads.junction_finder import Junction, find_junction, get_car_lanes
from sim_bridge.roads.lane_routes import find_missing_connections
from sim_bridge.roads.netconvert import run_netconvert
from sim_bridge.roads.opendrive import convert_opendrive
from sim_bridge.roads.openstreetmap import convert_openstreetmap, infer_driving_side
from sim_bridge.settings import DrivingSide, ScenarioSettings

ADDITIONAL_ROOT_TAGS = ("additional", "add", "tlLogics", "routes")
_EXPECTED_FORMATS = (
    "a SUMO network (.net.xml), a .sumocfg, an OpenDRIVE file (.xodr) or OpenStreetMap XML (.osm)"
)
# Converters by root tag. `net` needs none.
_CONVERTERS = {"OpenDRIVE": convert_opendrive, "osm": convert_openstreetmap}
# Part of the cache keys of an import: increment it when the import's output changes.
_IMPORT_VERSION = 5
# SUMO's node types with a right-of-way rule and no signal. `control: priority` keeps them.
_UNSIGNALISED_NODE_TYPES = (
    "priority",
    "priority_stop",
    "right_before_left",
    "left_before_right",
    "zipper",
)
# For each value of `scenario.control`, the types of signal programme that the import keeps.
_KEPT_SIGNAL_TYPES = {
    "fixed_signal": ("static", "actuated", "delay_based", "NEMA"),
    "actuated_signal": ("actuated", "delay_based", "NEMA"),
}


class SourceNetwork:
    """The complete network of a file. It is parsed only on a cache miss.

    Signal programmes in `additional_files` replace those of the network. `driving_side` applies if
    the file states none. `hash` covers all three.
    """

    def __init__(
        self,
        file: Path,
        additional_files: Sequence[Path] = (),
        driving_side: DrivingSide | None = None,
    ) -> None:
        self.file = file
        self._driving_side = driving_side
        self._content = xml_files.read_bytes(file)
        self._programmes = _read_signal_programmes(additional_files)
        programme_bytes = b"".join(map(ET.tostring, self._programmes.values()))
        self.hash = compute_sha256(self._content + programme_bytes + (driving_side or "").encode())
        self.cache_key = f"{_IMPORT_VERSION} {self.hash}"

    @cached_property
    def normalised_file(self) -> Path:
        """A cached `.net.xml` with geometric edge lengths, and no projection or crossings."""

        def write_network(target: Path) -> None:
            root = self._convert_to_sumo()
            _remove_crossings(root)
            self._replace_signal_programmes(root)
            _disable_detector_output(root)
            for edge in root.iter("edge"):
                edge.attrib.pop("length", None)
            for location in root.iter("location"):
                location.attrib |= {"netOffset": "0,0", "projParameter": "!"}
            ET.ElementTree(root).write(target, encoding="utf-8")

        return get_cached_file(f"normalised {self.cache_key}", ".net.xml", write_network)

    @cached_property
    def net(self) -> Any:
        """`normalised_file` as a `sumolib.net.Net`."""
        try:
            return sumolib.net.readNet(str(self.normalised_file), withFoes=False)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{self.file} is not a valid SUMO network: {error!r}") from None

    def is_driving_side_assumed(self) -> bool:
        """Return whether this is an OpenStreetMap extract that defaults to right-hand traffic."""
        if self._driving_side or b"<osm" not in self._content:
            return False
        root = self._parse_content()
        return root.tag == "osm" and infer_driving_side(root, self.file) is None

    def _parse_content(self) -> ET.Element:
        root_tags = ("net", *_CONVERTERS)
        return xml_files.parse_xml(self.file, self._content, root_tags, _EXPECTED_FORMATS)

    def _convert_to_sumo(self) -> ET.Element:
        """Return the root element of the network in SUMO's format."""
        root = self._parse_content()
        if convert := _CONVERTERS.get(root.tag):
            return ET.parse(convert(root, self.file, self._driving_side)).getroot()
        stated_side = "left" if root.get("lefthand", "").lower() in ("true", "1") else "right"
        if self._driving_side not in (None, stated_side):
            raise InputError(
                f"{self.file} has {stated_side}-hand traffic, but scenario.driving_side is "
                f"{self._driving_side}"
            )
        return root

    def _replace_signal_programmes(self, root: ET.Element) -> None:
        """Substitute the additional files' programmes, under the network's `programID`."""
        for index, element in enumerate(root):
            if element.tag == "tlLogic" and element.get("id") in self._programmes:
                programme = self._programmes[element.get("id")]
                attributes = programme.attrib | {"programID": element.get("programID", "0")}
                root[index] = ET.Element(programme.tag, attributes)
                root[index].extend(programme)


def _read_signal_programmes(files: Sequence[Path]) -> dict[str | None, ET.Element]:
    """Return, for each signal id in `files`, its last `<tlLogic>` that has a phase."""
    programmes = {}
    for file in files:
        content = xml_files.read_bytes(file)
        if b"tlLogic" not in content:
            continue
        root = xml_files.parse_xml(file, content, ADDITIONAL_ROOT_TAGS, "a SUMO file")
        for programme in root.iter("tlLogic"):
            if programme.find("phase") is not None:
                programmes[programme.get("id")] = programme
    return programmes


def _remove_crossings(root: ET.Element) -> None:
    """Remove pedestrian crossings and walking areas, and the connections to and from them.

    netconvert crashes when it removes the signal of a junction that has crossings.
    """
    pedestrian_edge_ids = {
        edge.get("id")
        for edge in root.iter("edge")
        if edge.get("function") in ("crossing", "walkingarea")
    }
    root[:] = [
        element
        for element in root
        if pedestrian_edge_ids.isdisjoint(map(element.get, ("id", "from", "to")))
    ]
    root.attrib.pop("walkingareas", None)


def _disable_detector_output(root: ET.Element) -> None:
    """Stop SUMO from writing to the path in an actuated signal's `file` parameter."""
    for programme in root.iter("tlLogic"):
        for parameter in programme.findall(".//param[@key='file']"):
            parameter.set("value", "NUL")  # SUMO's name for no output, on every platform.


class ImportedJunction(NamedTuple):
    network_file: Path  # A `.net.xml` with only the junction and its arms.
    junction: Junction
    ignored: list[str]  # One sentence for each part of the source that was omitted or changed.
    has_own_signal: bool  # Whether `network_file` has the source's signal programme.


def import_junction(
    source: SourceNetwork, node_id: str | None, scenario: ScenarioSettings
) -> ImportedJunction:
    """Extract the junction that contains `node_id`, and rebuild it for `scenario.control`."""

    def write_junction_data(target: Path) -> None:
        target.write_text(json.dumps(_inspect_junction(source, node_id)), encoding="utf-8")

    key = f"junction {source.cache_key} {node_id!r}"
    data = json.loads(get_cached_file(key, ".json", write_junction_data).read_bytes())
    junction = Junction(*data["junction"])
    can_keep_signals = data["signal_type"] in _KEPT_SIGNAL_TYPES.get(scenario.control, ())
    keeps_signals = can_keep_signals and scenario.signal.use_network_programme
    junction_type = get_junction_type(scenario)
    nodes = ET.Element("nodes")
    for node, node_type in data["node_types"].items():
        keeps_priority = junction_type == "priority" and node_type in _UNSIGNALISED_NODE_TYPES
        if not (keeps_signals or keeps_priority):
            ET.SubElement(nodes, "node", id=node, type=junction_type)
    connections = ET.Element("connections")
    for attributes in data["missing_connections"]:
        ET.SubElement(connections, "connection", attributes, uncontrolled="true")
    inputs = {
        "--sumo-net-file": source.normalised_file.read_bytes(),
        "--keep-edges.input-file": "\n".join(junction.edges).encode(),
        "--node-files": ET.tostring(nodes),
        "--connection-files": ET.tostring(connections),
    }
    options = build_control_options(scenario) | {
        "--flatten": "true",
        "--no-internal-links": "false",
        "--tls.discard-loaded": "false" if keeps_signals else "true",
    }
    ignored = data["ignored"]
    if data["signal_type"] and not keeps_signals:
        ignored.append(
            "The junction's signals, since scenario.signal.use_network_programme is false"
            if can_keep_signals
            else "The junction's signals; baselines/intersection/fixed_signal keeps them"
        )
    network_file = run_netconvert(inputs, options, str(source.file))
    return ImportedJunction(network_file, junction, ignored, keeps_signals)


def _inspect_junction(source: SourceNetwork, node_id: str | None) -> dict[str, Any]:
    """Return, as JSON data, everything for which `import_junction` needs the parsed network."""
    junction = find_junction(source.net, node_id, str(source.file))
    missing_connections = [
        {
            "from": from_lane.getEdge().getID(),
            "to": to_lane.getEdge().getID(),
            "fromLane": str(from_lane.getIndex()),
            "toLane": str(to_lane.getIndex()),
        }
        for from_lane, to_lane in find_missing_connections(source.net, junction)
    ]
    return {
        "junction": astuple(junction),
        "node_types": {node: source.net.getNode(node).getType() for node in junction.nodes},
        "signal_type": _find_signal_type(source, junction),
        "missing_connections": missing_connections,
        "ignored": _describe_ignored_parts(source, junction, missing_connections),
    }


def _find_signal_type(source: SourceNetwork, junction: Junction) -> str | None:
    """Return the `type` of the junction's last signal programme, or None if it has no signal."""
    signal_ids = {
        connection.getTLSID()
        for node in junction.nodes
        for connection in source.net.getNode(node).getConnections()
    }
    if not any(signal_ids):
        return None
    signal_types = [
        programme.get("type", "static")
        for programme in ET.parse(source.normalised_file).iter("tlLogic")
        if programme.get("id") in signal_ids
    ]
    return signal_types[-1] if signal_types else None


def _describe_ignored_parts(
    source: SourceNetwork, junction: Junction, missing_connections: list[dict[str, str]]
) -> list[str]:
    edges = list(map(source.net.getEdge, junction.edges))
    ignored = []
    if edge_count := len(source.net.getEdges(withInternal=False)) - len(edges):
        ignored.append(f"{edge_count:,} edge(s) outside the junction's arms, or closed to cars")
    if lane_count := sum(len(edge.getLanes()) - len(get_car_lanes(edge)) for edge in edges):
        ignored.append(
            f"{lane_count:,} lane(s) closed to cars, such as sidewalks and bus lanes, and any "
            f"crossings"
        )
    ignored += [
        "The lack of a connection from {from} lane {fromLane} to {to} lane {toLane}: vehicles "
        "change lane there".format_map(attributes)
        for attributes in missing_connections
    ]
    if source.is_driving_side_assumed():
        ignored.append(
            "The country's driving side, which the file does not state: traffic keeps right "
            "unless scenario.driving_side is left"
        )
    return ignored
