"""Following limits, against the overlap of exact bodies."""

import numpy as np
import pytest

from sim_bridge.planning.model import build_planning_model
from sim_bridge.planning.violations import get_following_limit
from sim_bridge.roads import zones as z
from sim_bridge.roads.following import EGO_FOLLOWS, OTHER_FOLLOWS
from tests.networks import load_roads
from tests.standard_junction import get_crossing_paths
from tests.support import make_rectangle


@pytest.mark.parametrize(("min_gap_m", "expected_m"), [(0.0, 44.8), (1.5, 43.7)])
def test_limit_on_straight_lane(roads, min_gap_m, expected_m):
    """Padded bodies are 5.1 m long, which rounds up to 13 samples of 0.4 m."""
    model = build_planning_model(roads, min_gap_m, 1.0)
    path, _ = get_crossing_paths(roads)
    segment = roads.conflicts.segment_span[path, path, 0]
    for order in (EGO_FOLLOWS, OTHER_FOLLOWS):
        assert get_following_limit(model, segment, order, 50.1) == pytest.approx(expected_m)


@pytest.mark.parametrize("scenario", ["single_lane", "roundabout"])
@pytest.mark.parametrize("length_m", [4.8, 14.0])
def test_follower_at_limit_clears_leader_at_every_later_position(scenario, length_m):
    roads = load_roads({"scenario": {"name": scenario, "vehicle": {"length_m": length_m}}})
    model = build_planning_model(roads, 0.0, 1.0)
    rng = np.random.default_rng(0)
    spans = roads.conflicts.segment_span
    pairs = np.argwhere(spans[..., 1] > spans[..., 0])
    distances_m = []
    for paths in pairs[rng.integers(len(pairs), size=600)]:
        segment, order = rng.integers(*spans[tuple(paths)]), rng.integers(2)
        columns = [z.BOX_START, z.BOX_END] if order else [z.OTHER_BOX_START, z.LEADER_END]
        start_m, end_m = roads.conflicts.shared_segments[segment, columns]
        # The leader is near the junction, where bends and merges change the limit.
        leader_m = np.clip(rng.uniform(50, 130), max(start_m, 30), end_m - 1)
        follower_m = get_following_limit(model, segment, order, leader_m)
        later_m = min(leader_m + rng.choice([0, 1, 4]), end_m)
        vehicles = roads.create_vehicles(paths[::-1] if order else paths)
        poses = roads.compute_poses(vehicles, np.array([[follower_m, later_m]]))[0]
        follower, leader = (make_rectangle(*pose, length_m, 1.9) for pose in poses)
        distances_m.append(follower.distance(leader))
    assert min(distances_m) > 0.1
    assert np.percentile(distances_m, 20) < 0.9


def test_path_error_widens_bodies_only_near_bends(roads):
    padded = roads.copy_with_path_error(0.8)
    southbound, westbound = get_crossing_paths(roads)
    zones, padded_zones = (
        road_map.conflicts.zones[road_map.conflicts.zone_span[southbound, westbound, 0]]
        for road_map in (roads, padded)
    )
    # A boundary that falls on a sample may round to the next one.
    assert padded_zones[:4] - zones[:4] == pytest.approx([-0.8, 0.8, -0.8, 0.8], abs=0.41)
    is_straight = roads.tables.turn == 0
    straight_pairs = np.ix_(is_straight, is_straight)
    np.testing.assert_array_equal(
        padded.paths_conflict[straight_pairs], roads.paths_conflict[straight_pairs]
    )
    assert padded.paths_conflict.sum() > roads.paths_conflict.sum()
