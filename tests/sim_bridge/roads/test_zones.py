"""Conflict zones and shared segments of the standard intersection."""

from itertools import combinations

import numpy as np
import pytest

from sim_bridge.dynamics.geometry import detect_overlap
from sim_bridge.roads import zones as z
from tests.networks import get_pair_conflicts, is_in_any_zone, load_roads
from tests.support import get_path_index, make_vehicles


def test_perpendicular_crossing_zone_matches_computed_bounds(roads):
    southbound = get_path_index(roads, "north", "south", 1, 1)
    westbound = get_path_index(roads, "east", "west", 1, 1)
    (zone,), _ = get_pair_conflicts(roads.conflicts, southbound, westbound)
    # The centre lines cross at 94.75 m and 105.25 m. A front bumper reaches the other body's side
    # 0.95 m earlier, and the rear clears it 0.95 + 4.8 m later. Padding makes the zone larger.
    margins_m = (zone[:4] - [93.8, 100.5, 104.3, 111.0]) * [-1, 1, -1, 1]
    assert ((margins_m >= 0) & (margins_m < 0.75)).all()


def test_parallel_paths_have_no_conflicts(roads):
    kerb_path = get_path_index(roads, "north", "south", 0, 0)
    adjacent_path = get_path_index(roads, "north", "south", 1, 1)
    zones, segments = get_pair_conflicts(roads.conflicts, kerb_path, adjacent_path)
    assert len(zones) == len(segments) == 0


def test_diverging_paths_have_a_shared_segment_and_no_zone(roads):
    straight_path = get_path_index(roads, "north", "south", 0, 0)
    turning_path = get_path_index(roads, "north", "west", 0, 0)
    zones, (segment,) = get_pair_conflicts(roads.conflicts, straight_path, turning_path)
    assert len(zones) == 0
    assert segment[z.LEADER_START] == segment[z.EGO_OFFSET] == 0
    assert 88.8 < segment[z.LEADER_END] < 100


def test_merge_zone_ends_one_vehicle_length_after_the_junction(roads):
    straight_path = get_path_index(roads, "north", "south", 0, 0)
    merging_path = get_path_index(roads, "west", "south", 0, 0)
    (zone,), _ = get_pair_conflicts(roads.conflicts, straight_path, merging_path)
    assert zone[[z.END, z.MERGE_END]] == pytest.approx([116 + 4.8, 200])


@pytest.mark.parametrize("length_m", [4.8, 12.0])
def test_bodies_overlap_only_in_zones_and_shared_segments(length_m):
    roads = load_roads({"scenario.vehicle.length_m": length_m})
    rng = np.random.default_rng(0)
    vehicle_count = 60
    overlap_count = 0
    for _ in range(20):
        paths = rng.integers(len(roads.paths), size=vehicle_count)
        fronts_m = rng.uniform(80, 130, vehicle_count)
        vehicles = make_vehicles(*zip(paths, fronts_m, np.zeros(vehicle_count), strict=True))
        vehicles["length_m"] = length_m
        (poses,) = roads.compute_poses(vehicles, fronts_m[None])
        bodies = [(*pose, length_m, 1.9) for pose in poses]
        for ego, other in combinations(range(vehicle_count), 2):
            if not detect_overlap(bodies[ego], bodies[other]):
                continue
            overlap_count += 1
            zones, segments = get_pair_conflicts(roads.conflicts, paths[ego], paths[other])
            is_in_segment = any(
                start_m - length_m <= fronts_m[other] <= end_m for start_m, end_m, *_ in segments
            )
            assert is_in_any_zone(zones, fronts_m[ego], fronts_m[other]) or is_in_segment
    assert overlap_count > 500
