"""The import of OpenStreetMap extracts."""

import gzip
import math
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import sumolib

from sim_bridge.errors import InputError
from sim_bridge.io import xml_files
from sim_bridge.roads.importing import SourceNetwork
from sim_bridge.roads.turns import Turn
from tests.networks import get_west_start_offsets, load_layout

ANTICLOCKWISE, CLOCKWISE = 1, -1


def format_openstreetmap(roundabout_direction=None):
    """Return a crossroads at node 1. One of the two entry lanes of its west arm only turns left.

    `roundabout_direction` adds an unconnected roundabout.
    """
    positions = {1: (0, 0), 2: (-1, 0), 3: (1, 0), 4: (0, 1), 5: (0, -1)}  # In about 100 m.
    tags = {"highway": "secondary", "maxspeed": "20 mph", "name": "Grünstraße"}
    west_tags = {"lanes": 3, "lanes:forward": 2, "turn:lanes:forward": "left|through;right"}
    ways = [([2, 1], tags | west_tags), ([1, 3], tags), ([4, 1, 5], tags)]
    if roundabout_direction:
        angles_rad = roundabout_direction * np.arange(8) * math.tau / 8
        positions |= {
            10 + index: (5 + 0.2 * math.cos(angle_rad), 0.2 * math.sin(angle_rad))
            for index, angle_rad in enumerate(angles_rad)
        }
        ways.append(([*range(10, 18), 10], tags | {"junction": "roundabout"}))
    root = ET.Element("osm", version="0.6")
    for node_id, (x, y) in positions.items():
        ET.SubElement(root, "node", id=str(node_id), lon=f"{9 + x / 700}", lat=f"{50 + y / 1100}")
    for way_id, (node_ids, way_tags) in enumerate(ways, start=100):
        way = ET.SubElement(root, "way", id=str(way_id))
        way.extend([ET.Element("nd", ref=str(node_id)) for node_id in node_ids])
        way.extend([ET.Element("tag", k=key, v=str(value)) for key, value in way_tags.items()])
    return ET.tostring(root, encoding="utf-8")


def write_extract(directory, content):
    file = directory / "town.osm"
    file.write_bytes(content)
    return file


def is_left_hand(network_file):
    """Return whether the eastbound lane of the east arm lies north of the westbound lane."""
    net = sumolib.net.readNet(str(network_file))
    _, eastbound_y = net.getLane("101_0").getShape()[0]
    _, westbound_y = net.getLane("-101_0").getShape()[0]
    return eastbound_y > westbound_y


@pytest.mark.parametrize("name", ["town.osm", "town.osm.xml", "town.osm.xml.gz", "TOWN.OSM.GZ"])
def test_extract_is_imported_with_its_turn_lanes_speed_limits_and_lengths(tmp_path, name):
    content = format_openstreetmap()
    (tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name.lower() else content)
    layout = load_layout(tmp_path / name)
    assert [arm.name for arm in layout.arms] == ["north", "east", "south", "west"]
    assert layout.junction.nodes == ["1"]
    expected_turn_lanes = {(Turn.RIGHT, 0), (Turn.STRAIGHT, 0), (Turn.LEFT, 1)}
    assert set(get_west_start_offsets(layout)) == expected_turn_lanes
    assert layout.paths[0].lanes[0].speed_limit_mps == pytest.approx(20 * 0.44704, abs=0.01)
    assert layout.paths[layout.legal_paths[0, 2][0]].length_m == pytest.approx(202.2, abs=0.5)
    assert not is_left_hand(layout.network_file)
    assert any("scenario.driving_side" in note for note in layout.ignored)
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("direction", [ANTICLOCKWISE, CLOCKWISE])
def test_roundabout_direction_determines_the_driving_side(tmp_path, direction):
    layout = load_layout(write_extract(tmp_path, format_openstreetmap(direction)))
    assert is_left_hand(layout.network_file) == (direction == CLOCKWISE)
    assert not any("scenario.driving_side" in note for note in layout.ignored)


def test_driving_side_applies_to_an_extract_without_roundabouts(tmp_path):
    file = write_extract(tmp_path, format_openstreetmap())
    assert is_left_hand(SourceNetwork(file, driving_side="left").normalised_file)


def test_turn_lanes_are_not_mirrored_in_left_hand_traffic(tmp_path):
    layout = load_layout(write_extract(tmp_path, format_openstreetmap(CLOCKWISE)))
    expected_turn_lanes = {(Turn.LEFT, 0), (Turn.STRAIGHT, 1), (Turn.RIGHT, 1)}
    assert set(get_west_start_offsets(layout)) == expected_turn_lanes


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'<osm><way id="1"><nd ref="7"/><tag k="highway" v="primary"/></way></osm>', "nodes"),
        (b"\x00\x00\x00\x0d\x0a\x09OSMHeader", r"is not .* OpenStreetMap XML"),
        (b'<osm><include href="other.osm"/></osm>', "includes"),
        (b'<!DOCTYPE osm [<!ENTITY e SYSTEM "other.osm">]><osm>&e;</osm>', "entity"),
        (b"<osm>" + b" " * 2000 + b"</osm>", "larger than the limit"),
    ],
    ids=["no nodes", "pbf", "include", "entity", "size"],
)
def test_invalid_extract_is_rejected(tmp_path, monkeypatch, content, expected_message):
    monkeypatch.setattr(xml_files, "MAX_BYTES", 2000)
    (tmp_path / "other.osm").write_bytes(format_openstreetmap())
    with pytest.raises(InputError, match=rf"town\.osm.*{expected_message}"):
        load_layout(write_extract(tmp_path, content))
