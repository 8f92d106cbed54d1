"""Time margins, `time_to_gap_s` and precedence, against values computed from the zone's bounds."""

import numpy as np
import pytest

from sim_bridge.conflicts.encounters import find_encounters
from tests.standard_junction import SPEED_LIMIT_MPS, get_crossing_paths
from tests.support import make_vehicles


def make_vehicles_at_speed_limit(*positions):
    """Each position is (path index, distance in metres)."""
    return make_vehicles(*[(*position, SPEED_LIMIT_MPS) for position in positions])


def compute_encounters(vehicles, roads):
    return find_encounters(vehicles, roads.tables, roads.conflicts, 6)


def test_time_margins_at_a_crossing(roads):
    southbound, westbound = get_crossing_paths(roads)
    vehicles = make_vehicles_at_speed_limit((southbound, 70), (westbound, 50))
    encounters = compute_encounters(vehicles, roads)
    # Vehicle 0 enters the zone after 23.8 m and leaves it after 30.5 m; vehicle 1, 54.3 m and 61 m.
    first_s = (54.3 - 30.5) / SPEED_LIMIT_MPS
    second_s = (23.8 - 61) / SPEED_LIMIT_MPS
    assert encounters.counts.tolist() == [1, 1]
    assert encounters.first_margin_s[:, 0] == pytest.approx([first_s, second_s], abs=0.1)
    assert encounters.second_margin_s[:, 0] == pytest.approx([second_s, first_s], abs=0.1)


@pytest.mark.parametrize(
    ("other_distances_m", "last_blocking_m"), [([60], 60), ([60, 50], 50), ([60, 25], 60)]
)
def test_time_to_gap_avoids_all_vehicles_with_precedence(roads, other_distances_m, last_blocking_m):
    southbound, westbound = get_crossing_paths(roads)
    others = [(westbound, distance_m) for distance_m in other_distances_m]
    vehicles = make_vehicles_at_speed_limit(*others, (southbound, 50))
    *other_times_s, ego_time_s = compute_encounters(vehicles, roads).time_to_gap_s
    # Ego is 43.8 m from the zone, and may enter once the last blocking vehicle has reached 111 m.
    assert ego_time_s == pytest.approx((111 - last_blocking_m - 43.8) / SPEED_LIMIT_MPS, abs=0.1)
    assert not any(other_times_s)


def test_time_to_gap_propagates_to_a_follower(roads):
    southbound, westbound = get_crossing_paths(roads)
    vehicles = make_vehicles_at_speed_limit((westbound, 60), (southbound, 50), (southbound, 38))
    _, leader_s, follower_s = compute_encounters(vehicles, roads).time_to_gap_s
    assert leader_s == pytest.approx(7.2 / SPEED_LIMIT_MPS, abs=0.1)
    # The follower has no conflict itself. Of its 12 m spacing it needs a 4.8 m body and a 2 m gap.
    assert follower_s == pytest.approx(leader_s - (12 - 4.8 - 2) / SPEED_LIMIT_MPS, abs=0.06)


@pytest.mark.parametrize(
    ("entered_steps", "expected_yielding"), [([4, 8], [False, True]), ([8, 4], [True, False])]
)
def test_earlier_entry_has_precedence(roads, entered_steps, expected_yielding):
    southbound, westbound = get_crossing_paths(roads)
    vehicles = make_vehicles_at_speed_limit((southbound, 40), (westbound, 50))
    vehicles["entered_step"] = entered_steps
    assert (compute_encounters(vehicles, roads).time_to_gap_s > 0).tolist() == expected_yielding


@pytest.mark.parametrize(
    ("later_vehicle_m", "expected_precedence"),
    [(86, [True, False]), (90, [False, True])],
    ids=["outside_junction", "inside_junction"],
)
def test_being_inside_the_junction_overrides_entry_order(
    roads, later_vehicle_m, expected_precedence
):
    southbound, westbound = get_crossing_paths(roads)
    vehicles = make_vehicles((southbound, 80, 0), (westbound, later_vehicle_m, 0))
    leading_margins_s = compute_encounters(vehicles, roads).leading_margin_s
    assert np.isfinite(leading_margins_s).tolist() == expected_precedence
