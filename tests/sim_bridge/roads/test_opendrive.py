"""The import and export of OpenDRIVE networks."""

import math
import xml.etree.ElementTree as ET

import pytest

from sim_bridge.errors import InputError
from sim_bridge.roads.importing import SourceNetwork
from sim_bridge.roads.netconvert import export_opendrive
from sim_bridge.roads.turns import Turn
from tests.networks import get_west_start_offsets, load_layout

NORTH, EAST, SOUTH, WEST = range(4)  # Arm indices of a `Layout`.
WEST_ROAD_ID = 0  # The arms' OpenDRIVE roads are numbered anticlockwise from the west.


def format_lane(lane_id, content=""):
    width = '<width sOffset="0" a="3.5" b="0" c="0" d="0"/>'
    return f'<lane id="{lane_id}" type="driving">{content}{width}</lane>'


def format_road(attributes, links, arm_road_id, distance_m, length_m, shape, lanes_by_id):
    """Return a `<road>` that starts on an arm, `distance_m` from the centre and heading for it."""
    heading_rad = arm_road_id * math.pi / 2
    x, y = -distance_m * math.cos(heading_rad), -distance_m * math.sin(heading_rad)
    lane_ids = sorted(lanes_by_id, reverse=True)
    left_lanes = "".join(lanes_by_id[lane_id] for lane_id in lane_ids if lane_id > 0)
    right_lanes = "".join(lanes_by_id[lane_id] for lane_id in lane_ids if lane_id < 0)
    return (
        f'<road {attributes} length="{length_m}"><link>{links}</link><planView>'
        f'<geometry s="0" x="{x}" y="{y}" hdg="{heading_rad}" length="{length_m}">{shape}'
        f'</geometry></planView><lanes><laneSection s="0"><left>{left_lanes}</left>'
        f'<center><lane id="0" type="none"/></center><right>{right_lanes}</right>'
        f"</laneSection></lanes></road>"
    )


def format_opendrive(rule):
    """Return a crossroads with one lane in each direction, under the `rule` LHT or RHT.

    The west arm has two entry lanes at 20 m/s, of which the kerb lane only turns to the kerb side.
    """
    sign = 1 if rule == "LHT" else -1  # The sign of the lane ids that follow the reference line.
    roads, connections = [], []
    for arm in range(4):
        lanes = {-sign: format_lane(-sign), sign: format_lane(sign)}
        if arm == WEST_ROAD_ID:
            speed = '<speed sOffset="0" max="20"/>'
            lanes |= {lane_id: format_lane(lane_id, speed) for lane_id in (sign, 2 * sign)}
        link = '<successor elementType="junction" elementId="9"/>'
        attributes = f'id="{arm}" rule="{rule}" junction="-1"'
        roads.append(format_road(attributes, link, arm, 115, 100, "<line/>", lanes))
        for turn in Turn:
            road_id = 100 + 10 * arm + turn
            exit_arm = (arm + 2 + turn) % 4
            entry_lane = 2 * sign if arm == WEST_ROAD_ID and turn == sign else sign
            links = "".join(
                f'<{tag} elementType="road" elementId="{linked_road}" contactPoint="end"/>'
                for tag, linked_road in (("predecessor", arm), ("successor", exit_arm))
            )
            lane_links = f'<link><predecessor id="{entry_lane}"/><successor id="{-sign}"/></link>'
            shape = f'<arc curvature="{turn / 15}"/>' if turn else "<line/>"
            attributes = f'id="{road_id}" rule="{rule}" junction="9"'
            lanes = {sign: format_lane(sign, lane_links)}
            length_m = 7.5 * math.pi if turn else 30
            roads.append(format_road(attributes, links, arm, 15, length_m, shape, lanes))
            connections.append(
                f'<connection id="{road_id}" incomingRoad="{arm}" connectingRoad="{road_id}" '
                f'contactPoint="start"><laneLink from="{entry_lane}" to="{sign}"/></connection>'
            )
    return (
        f'<OpenDRIVE><header revMajor="1" revMinor="6"/>{"".join(roads)}'
        f'<junction id="9">{"".join(connections)}</junction></OpenDRIVE>'
    )


LEFT_HAND_XML = format_opendrive("LHT")
RIGHT_HAND_XML = format_opendrive("RHT")
LEFT_HAND_OFFSETS = {(Turn.LEFT, 0): 5.25, (Turn.STRAIGHT, 1): 1.75, (Turn.RIGHT, 1): 1.75}
RIGHT_HAND_OFFSETS = {(Turn.RIGHT, 0): -5.25, (Turn.STRAIGHT, 1): -1.75, (Turn.LEFT, 1): -1.75}


def reverse_lane_order(text):
    root = ET.fromstring(text)
    for side in (*root.iter("left"), *root.iter("right")):
        side[:] = side[::-1]
    return ET.tostring(root, encoding="unicode")


def replace_rule_with_travel_directions(text):
    """State left-hand traffic as RoadRunner does in OpenDRIVE 1.4, which has no `rule`."""
    root = ET.fromstring(text.replace('rule="LHT"', ""))
    for side, direction in (("left", "forward"), ("right", "backward")):
        for lane in root.iterfind(f".//{side}/lane"):
            ET.SubElement(ET.SubElement(lane, "userData"), "vectorLane", travelDir=direction)
    return ET.tostring(root, encoding="unicode")


def write_map(directory, text):
    file = directory / "map.xodr"
    file.write_text(text)
    return file


@pytest.mark.parametrize(
    ("text", "expected_offsets"),
    [
        (LEFT_HAND_XML, LEFT_HAND_OFFSETS),
        (RIGHT_HAND_XML, RIGHT_HAND_OFFSETS),
        (reverse_lane_order(RIGHT_HAND_XML), RIGHT_HAND_OFFSETS),
        (replace_rule_with_travel_directions(LEFT_HAND_XML), LEFT_HAND_OFFSETS),
    ],
    ids=["LHT", "RHT", "ascending lane ids", "travelDir"],
)
def test_import_preserves_lane_positions_turns_and_speed_limits(tmp_path, text, expected_offsets):
    layout = load_layout(write_map(tmp_path, text))
    assert get_west_start_offsets(layout) == expected_offsets
    limits_mps = {path.entry: path.lanes[0].speed_limit_mps for path in layout.paths}
    assert limits_mps == {NORTH: 13.89, EAST: 13.89, SOUTH: 13.89, WEST: 20}


def test_road_speed_limits_apply_only_to_lanes_without_a_limit(tmp_path):
    road_limits = '<type s="0" type="town"><speed max="20" unit="mph"/></type>'
    road_limits += '<type s="60" type="town"><speed max="18" unit="km/h"/></type>'
    text = LEFT_HAND_XML.replace("<planView>", f"{road_limits}<planView>")
    layout = load_layout(write_map(tmp_path, text))
    southbound = layout.paths[layout.legal_paths[NORTH, SOUTH][0]]
    lanes = [southbound.get_lane_at(distance_m) for distance_m in (30, 80, 150, 200)]
    assert [lane.speed_limit_mps for lane in lanes] == pytest.approx([8.94, 5, 5, 8.94], abs=0.01)
    eastbound = layout.paths[layout.legal_paths[WEST, EAST][0]]
    assert eastbound.get_lane_at(30).speed_limit_mps == 20


@pytest.mark.parametrize(
    ("lane_type", "expected_lane_count"), [("parking", 1), ("stop", 1), ("slipLane", 2)]
)
def test_lane_type_determines_whether_cars_may_use_a_lane(tmp_path, lane_type, expected_lane_count):
    text = RIGHT_HAND_XML.replace('id="-2" type="driving"', f'id="-2" type="{lane_type}"')
    assert load_layout(write_map(tmp_path, text)).count_entry_lanes(WEST) == expected_lane_count


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('id="2" rule="LHT"', 'id="2" rule="RHT"', "road 0 has left-hand .* road 2 has right-hand"),
        ('id="2" rule="LHT"', 'id="2"', r"road 2 has right-hand traffic \(rule: not set\)"),
        ('id="2" rule="LHT"', 'id="2" rule="UK"', "expected RHT or LHT"),
        ('id="2" type="driving"', 'id="2" type="driving" direction="reversed"', "lane 2 of road 0"),
        ('length="100">', 'length="1e12">', "the limit is 10,000,000 m"),
        ("<header", '<include file="other.xodr"/><header', "includes"),
    ],
)
def test_unsupported_opendrive_is_rejected(tmp_path, old, new, expected_message):
    file = write_map(tmp_path, LEFT_HAND_XML.replace(old, new))
    with pytest.raises(InputError, match=rf"map\.xodr.*{expected_message}"):
        load_layout(file)


def test_driving_side_applies_to_roads_without_a_rule(tmp_path):
    file = write_map(tmp_path, LEFT_HAND_XML.replace('rule="LHT"', ""))
    net = SourceNetwork(file, driving_side="left").net
    _, start_y = net.getLane("-0_0").getShape()[0]
    assert start_y == 5.25


def test_driving_side_that_contradicts_the_rule_is_rejected(tmp_path):
    network = SourceNetwork(write_map(tmp_path, RIGHT_HAND_XML), driving_side="left")
    with pytest.raises(InputError, match=r"but scenario\.driving_side is left"):
        _ = network.normalised_file


def test_export_preserves_left_hand_traffic(tmp_path):
    layout = load_layout(write_map(tmp_path, LEFT_HAND_XML))
    exported_file = tmp_path / "exported.xodr"
    exported_file.write_text(export_opendrive(layout.network_file))
    edges = SourceNetwork(exported_file).net.getEdges()
    lane_starts = [lane.getShape()[0] for edge in edges for lane in edge.getLanes()]
    assert sorted(round(y, 2) for x, y in lane_starts if x < -100) == [1.75, 5.25]
