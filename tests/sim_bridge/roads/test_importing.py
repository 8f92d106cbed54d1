"""The arms, paths and signals that are imported from a SUMO network."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest

from sim_bridge.backends.sumo.signals import SignalControl
from sim_bridge.errors import InputError
from sim_bridge.roads.importing import SourceNetwork
from sim_bridge.roads.turns import Turn
from sim_bridge.traffic.schedule import Stream
from tests.networks import (
    build_network_overrides,
    build_star,
    build_two_junctions,
    load_layout,
    load_roads,
)
from tests.support import simulate_trips

NORTH, EAST, SOUTH, WEST = range(4)


@pytest.mark.parametrize(
    ("network_name", "expected_arms", "lane_count"),
    [
        ("three skewed arms", ["north", "east", "west"], 2),
        ("five arms", ["north", "east", "south1", "south2", "west"], 2),
        ("roundabout", ["north", "east", "south", "west"], 1),
        ("sidewalks and bus lanes", ["north", "east", "south", "west"], 1),
        ("opendrive", ["north", "east", "south", "west"], 2),
    ],
)
def test_geometry_determines_arm_names_and_default_demand(
    tmp_path, network_name, expected_arms, lane_count
):
    roads = load_roads(build_network_overrides(network_name, tmp_path))
    assert [arm.name for arm in roads.arms] == expected_arms
    assert {path.entry_lane for path in roads.paths} == set(range(lane_count))
    demand_vph, _ = roads.vehicle_mixes[0].get_rate_range_vph()
    assert demand_vph == 300 * lane_count * len(expected_arms)


def test_left_hand_network_keeps_left_and_generates_no_u_turn_demand(tmp_path):
    roads = load_roads(build_network_overrides("left-hand", tmp_path))
    southbound_paths = [path for path in roads.paths if path.entry == NORTH]
    assert all(path.knots[0, 1] > 0 for path in southbound_paths)
    expected_turns = {NORTH: Turn.RIGHT, EAST: Turn.LEFT, SOUTH: Turn.STRAIGHT, WEST: Turn.RIGHT}
    assert {path.exit: path.turn for path in southbound_paths} == expected_turns
    schedule = roads.vehicle_mixes[0].generate_schedule(0, Stream.TRAINING, 0)
    assert len(schedule) > 50
    assert all(trip.entry != trip.exit for trip in schedule.to_trips())


def test_left_hand_network_mirrors_the_right_hand_one(tmp_path):
    right_hand = load_layout(build_star(tmp_path / "right.net.xml"))
    left_hand = load_layout(build_star(tmp_path / "left.net.xml", "--lefthand"))
    mirrored_arms = [SOUTH, EAST, NORTH, WEST]  # Negating y swaps north and south.
    assert len(left_hand.paths) == len(right_hand.paths)
    for path in right_hand.paths:
        key = mirrored_arms[path.entry], mirrored_arms[path.exit], path.entry_lane, path.exit_lane
        mirrored_path = left_hand.paths[left_hand.path_index[key]]
        assert mirrored_path.turn == -path.turn
        np.testing.assert_allclose(mirrored_path.knots * [1, 1, -1], path.knots, atol=0.01)


def test_driving_side_that_contradicts_the_network_is_rejected(tmp_path):
    network = SourceNetwork(build_star(tmp_path / "a.net.xml"), driving_side="left")
    with pytest.raises(InputError, match=r"but scenario\.driving_side is left"):
        _ = network.normalised_file


def test_missing_connections_are_added_and_reported(tmp_path):
    roads = load_roads(build_network_overrides("multi-edge arm", tmp_path))
    assert (WEST, NORTH) in roads.legal_paths
    assert (EAST, WEST) in roads.legal_paths
    assert sum("change lane there" in note for note in roads.layouts[0].ignored) == 2


def test_custom_edge_lengths_are_replaced_by_geometric_lengths(tmp_path):
    for path in load_roads(build_network_overrides("custom lengths", tmp_path)).paths:
        geometric_length_m = np.hypot(*np.diff(path.knots[:, 1:].T)).sum()
        assert path.length_m == pytest.approx(geometric_length_m, rel=0.01)


def test_lane_with_zero_speed_limit_is_rejected(tmp_path, roads):
    network = ET.parse(roads.network_file)
    lane_id = roads.paths[0].lanes[-1].id
    network.find(f".//lane[@id='{lane_id}']").set("speed", "0.00")
    file = tmp_path / "closed.net.xml"
    network.write(file)
    with pytest.raises(InputError, match=f"lane {lane_id} has a speed limit of 0"):
        load_layout(file)


def test_network_with_several_junctions_requires_a_valid_junction_id(tmp_path):
    overrides = {"scenario.network": str(build_two_junctions(tmp_path / "town.net.xml"))}
    with pytest.raises(
        InputError, match=r"scenario.junction must name one(.|\n)*c: 4 entries.*\n  e: 3"
    ):
        load_roads(overrides)
    with pytest.raises(InputError, match=r"no junction 'up'(.|\n)*c: 4 entries"):
        load_roads(overrides | {"scenario.junction": "up"})
    roads = load_roads(overrides | {"scenario.junction": "e"})
    expected_entries = [("north", "up_in"), ("south", "down_in"), ("west", "e_out")]
    assert [(arm.name, *arm.entry_edges) for arm in roads.arms] == expected_entries


@pytest.fixture
def signalised_file(tmp_path):
    """A crossroads with a fixed-time signal whose green time is not the default."""
    options = "--tls.green.time=23", "--no-turnarounds"
    return build_star(
        tmp_path / "signal.net.xml", *options, centre_attributes='type="traffic_light"'
    )


def read_phases(file):
    return [(phase.get("duration"), phase.get("state")) for phase in ET.parse(file).iter("phase")]


def load_imported_phases(file, control):
    roads = load_roads({"scenario.network": str(file), "scenario.control": control})
    return read_phases(SignalControl(roads).network_file)


def test_static_signal_programme_is_kept_only_under_fixed_signal_control(signalised_file):
    original_phases = read_phases(signalised_file)
    assert load_imported_phases(signalised_file, "priority") == []
    assert load_imported_phases(signalised_file, "allway_stop") == []
    assert load_imported_phases(signalised_file, "fixed_signal") == original_phases
    assert load_imported_phases(signalised_file, "actuated_signal") not in ([], original_phases)


def test_additional_file_overrides_the_signal_programme(signalised_file, tmp_path):
    programme = ET.parse(signalised_file).find("tlLogic")
    programme.set("programID", "evening")
    programme[0].set("duration", "77")
    additional_file = tmp_path / "plan.add.xml"
    additional_file.write_bytes(b"<additional>" + ET.tostring(programme) + b"</additional>")
    config_file = tmp_path / "plan.sumocfg"
    config_file.write_text(
        '<configuration><n v="signal.net.xml"/><a v="plan.add.xml"/></configuration>'
    )
    assert load_imported_phases(config_file, "fixed_signal") == read_phases(additional_file)


def test_actuated_signal_writes_no_detector_file(tmp_path):
    file = build_star(
        tmp_path / "a.net.xml",
        edge_attributes='numLanes="1"',
        centre_attributes='type="traffic_light" tlType="actuated"',
    )
    detector_file = tmp_path / "detectors.xml"
    network = ET.parse(file)
    ET.SubElement(network.find("tlLogic"), "param", key="file", value=str(detector_file))
    network.write(file)
    overrides = {
        "scenario.network": str(file),
        "scenario.control": "actuated_signal",
        "agents.population": {"sumo": 1},
    }
    simulate_trips((0.0, "north", "south", 0, 0), overrides=overrides)
    assert not detector_file.exists()
