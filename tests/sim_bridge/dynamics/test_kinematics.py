import pytest

from sim_bridge.dynamics.kinematics import (
    compute_earliest_arrival,
    compute_fastest_trajectory,
    compute_speed_ranges,
)
from tests.standard_junction import SOUTHBOUND, SPEED_LIMIT_MPS
from tests.support import get_path_index, make_vehicles, simulate_trips


def test_speed_range_is_bounded_by_acceleration_zero_and_speed_limit(roads):
    path = get_path_index(roads, *SOUTHBOUND)
    vehicles = make_vehicles((path, 20, 10), (path, 40, 1), (path, 60, 13.5))
    min_mps, max_mps = compute_speed_ranges(vehicles, roads.tables, roads.dynamics)
    assert min_mps == pytest.approx([8.2, 0, 11.7])
    assert max_mps == pytest.approx([11.04, 2.04, SPEED_LIMIT_MPS])


@pytest.mark.parametrize(
    "route", [("north", "south", 0, 0), ("north", "west", 0, 0)], ids=["straight", "right_turn"]
)
def test_earliest_arrival_matches_simulated_full_throttle_trip(roads, route):
    path, tables = get_path_index(roads, *route), roads.tables
    trajectory = compute_fastest_trajectory(tables, make_vehicles((path, 4.8, 10.0))[0])
    predicted_s = compute_earliest_arrival(tables.fastest_time_s, trajectory, tables.goal_m[path])
    assert predicted_s == pytest.approx(simulate_trips((0.0, *route)).finished_s[0], abs=0.2)
