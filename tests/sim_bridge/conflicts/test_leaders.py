import numpy as np
import pytest

from sim_bridge.conflicts.leaders import find_leaders
from tests.standard_junction import SOUTHBOUND
from tests.support import get_path_index, make_vehicles


def test_leaders_are_found_past_a_fork_and_after_a_merge(roads):
    straight_path = get_path_index(roads, "north", "south", 0, 0)
    adjacent_path = get_path_index(roads, "north", "south", 1, 1)
    forking_path = get_path_index(roads, "north", "west", 0, 0)
    merging_path = get_path_index(roads, "west", "south", 0, 0)
    exit_start_m = roads.paths[merging_path].lanes[-1].start_m
    vehicles = make_vehicles(
        (straight_path, 50, 1),
        (adjacent_path, 60, 2),
        (forking_path, 86, 3),
        (straight_path, 110, 4),
        (merging_path, exit_start_m + 20, 5),  # At 136 m along `straight_path`.
    )
    gaps_m, leader_speeds_mps, _ = find_leaders(vehicles, roads.conflicts)
    assert gaps_m == pytest.approx([86 - 4.8 - 50, np.inf, np.inf, 136 - 4.8 - 110, np.inf])
    assert leader_speeds_mps.tolist() == [3, 0, 0, 5, 0]


@pytest.mark.parametrize(
    ("route", "min_reduction_m", "max_reduction_m"),
    [(SOUTHBOUND, 0, 0.9), (("north", "west", 0, 0), 0.9, 2.5)],
    ids=["straight", "right_turn"],
)
def test_allow_for_bends_reduces_the_gap(roads, route, min_reduction_m, max_reduction_m):
    path = get_path_index(roads, *route)
    vehicles = make_vehicles((path, 60, 5), (path, 50, 5))
    bumper_gaps_m, _, _ = find_leaders(vehicles, roads.conflicts)
    reduced_gaps_m, _, _ = find_leaders(vehicles, roads.conflicts, allow_for_bends=True)
    assert min_reduction_m < bumper_gaps_m[1] - reduced_gaps_m[1] < max_reduction_m


def test_vehicle_in_another_world_is_not_a_leader(roads):
    path = get_path_index(roads, *SOUTHBOUND)
    vehicles = make_vehicles((path, 50, 10), (path, 60, 10))
    vehicles["world"] = [0, 1]
    gaps_m, _, _ = find_leaders(vehicles, roads.conflicts)
    assert np.isinf(gaps_m).all()
