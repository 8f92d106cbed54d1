"""Networks that are generated from `scenario.roads`."""

import numpy as np
import pytest

from sim_bridge.roads.turns import Turn
from tests.support import get_path_index, simulate_trips


def test_standard_intersection_has_expected_arms_and_geometry(roads):
    assert [arm.name for arm in roads.arms] == ["north", "east", "south", "west"]
    assert len(roads.paths) == 36
    assert roads.tables.junction_start_m == pytest.approx(84)
    kerb_path = roads.paths[get_path_index(roads, "north", "south", 0, 0)]
    expected_end_knots = np.array([[0, -8.75, 100], [200, -8.75, -100]])
    assert kerb_path.knots[[0, -1]] == pytest.approx(expected_end_knots)
    assert roads.paths[get_path_index(roads, "north", "west", 0, 0)].turn == Turn.RIGHT


def test_turns_use_outer_lanes_and_straight_paths_keep_their_lane(roads):
    lane_pairs = {turn: set() for turn in Turn}
    for path in roads.paths:
        lane_pairs[path.turn].add((path.entry_lane, path.exit_lane))
    assert lane_pairs[Turn.RIGHT] == {(0, 0), (0, 1), (0, 2)}
    assert lane_pairs[Turn.STRAIGHT] == {(0, 0), (1, 1), (2, 2)}
    assert lane_pairs[Turn.LEFT] == {(2, 0), (2, 1), (2, 2)}


def test_single_vehicle_has_no_delay_at_a_skewed_three_arm_junction():
    road_settings = {"arm_bearings_deg": [10, 130, 250], "lanes": 1, "junction_size_m": 18}
    trip = (0.0, "north", "east", 0, 0)
    record = simulate_trips(trip, overrides={"scenario.roads": road_settings})
    assert record.delay_s.tolist() == [0]
