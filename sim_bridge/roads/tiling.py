"""Merges copies of SUMO networks into one file, so that one simulation hosts many worlds.

SUMO's vehicles interact only through edges, and the copies share no edge. All copies can therefore
keep the coordinates of the original.
"""

import copy
import xml.etree.ElementTree as ET
from pathlib import Path

from sim_bridge.io.files import compute_sha256, get_cached_file

# For each element, the attributes that hold an id or a space-separated list of ids.
_ID_ATTRIBUTES = {
    "edge": ("id", "from", "to", "bidi", "crossingEdges"),
    "neigh": ("lane",),
    "lane": ("id",),
    "tlLogic": ("id",),
    "junction": ("id", "incLanes", "intLanes"),
    "connection": ("from", "to", "via", "tl"),
    "roundabout": ("nodes", "edges"),
}


def add_world_prefix(sumo_id: str, world: int) -> str:
    """Return the id of an element's copy in `world`. Internal ids must keep their leading colon."""
    return f":{world}.{sumo_id[1:]}" if sumo_id.startswith(":") else f"{world}.{sumo_id}"


def strip_world_prefix(sumo_id: str) -> str:
    """Invert `add_world_prefix`."""
    _, _, original_id = sumo_id.partition(".")
    return f":{original_id}" if sumo_id.startswith(":") else original_id


def tile_network(network_file: Path, world_count: int, keep_right_of_way: bool) -> Path:
    """Return a cached network with `world_count` copies of `network_file`.

    If `keep_right_of_way` is false, SUMO's vehicles neither give way nor change lane in it.
    """
    return _merge_networks([network_file] * world_count, keep_right_of_way)


def join_networks(network_files: list[Path]) -> Path:
    """Return one network with all `network_files`. If there are several, their ids get prefixes."""
    if len(network_files) == 1:
        return network_files[0]
    return _merge_networks(network_files, keep_right_of_way=True)


def _merge_networks(network_files: list[Path], keep_right_of_way: bool) -> Path:
    """Return a cached network in which the ids of file i have the prefix of world i."""

    def write_network(target: Path) -> None:
        roots = {file: ET.parse(file).getroot() for file in set(network_files)}
        if not keep_right_of_way:
            for root in roots.values():
                _disable_right_of_way_and_lane_changes(root)
        first_root = roots[network_files[0]]
        merged_root = ET.Element(first_root.tag, first_root.attrib)
        merged_root.extend(first_root.findall("location"))
        for tag in ("edge", "tlLogic", "junction", "connection", "roundabout"):
            for world, file in enumerate(network_files):
                elements = roots[file].findall(tag)
                merged_root.extend([_copy_to_world(element, world) for element in elements])
        ET.ElementTree(merged_root).write(target, encoding="utf-8")

    hashes = {file: compute_sha256(file.read_bytes()) for file in set(network_files)}
    key = f"{keep_right_of_way} {[hashes[file] for file in network_files]}"
    return get_cached_file(key, ".net.xml", write_network)


def _disable_right_of_way_and_lane_changes(root: ET.Element) -> None:
    for lane in root.iter("lane"):
        # These list the vehicle classes that may change lane. SUMO rejects an empty list.
        lane.attrib |= {"changeLeft": "rail", "changeRight": "rail"}
    for request in root.iter("request"):
        request.attrib |= {key: "0" * len(request.attrib[key]) for key in ("response", "foes")}


def _copy_to_world(original: ET.Element, world: int) -> ET.Element:
    """Return a deep copy of `original` in which every id has the prefix of `world`."""
    duplicate = copy.deepcopy(original)
    for element in duplicate.iter():
        for attribute in _ID_ATTRIBUTES.get(element.tag, ()):
            if sumo_ids := element.get(attribute):
                prefixed_ids = (add_world_prefix(sumo_id, world) for sumo_id in sumo_ids.split())
                element.set(attribute, " ".join(prefixed_ids))
    return duplicate
