"""Conflict zones of size classes, compared with the exact zones of single sizes."""

from itertools import permutations, product

import numpy as np
import pytest

from sim_bridge.dynamics.geometry import detect_overlap
from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.errors import InputError
from sim_bridge.roads import zones as z
from sim_bridge.roads.size_classes import MAX_SIZE_CLASSES, group_sizes
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Schedule, Stream
from sim_bridge.vehicles import Status
from tests.networks import (
    build_network_overrides,
    get_pair_conflicts,
    is_in_any_zone,
    load_roads,
)
from tests.random_traffic import add_vehicle_types, sample_vehicle_types
from tests.support import open_flagship_simulation, run_bridge

TOLERANCE_M = 1e-9


@pytest.fixture(params=["intersection", "roundabout", "single_lane", "multi-edge arm"])
def many_type_roads(request, monkeypatch, tmp_path):
    """The roads of a built-in scenario or an imported network, with 50 more vehicle types."""
    add_vehicle_types(monkeypatch, sample_vehicle_types(50))
    if request.param == "multi-edge arm":
        return load_roads(build_network_overrides(request.param, tmp_path))
    return load_roads({"scenario": request.param})


def compute_exact_conflicts(paths, *blocks):
    """Return the conflicts with a separate size class for the vehicle type of each block."""
    sizes = [(block.vehicle_type.length_m, block.vehicle_type.width_m) for block in blocks]
    return z.compute_conflicts(paths, [(size,) for size in sizes])


def is_zone_covered(exact_zone, zones, segments):
    if len(zones) == 0:
        # Just after two paths diverge, a crossing may be absorbed by the longer shared segment.
        return (segments[:, z.LEADER_END] >= exact_zone[z.OTHER_END]).any()
    margins_m = (zones[:, :4] - exact_zone[:4]) * [-1, 1, -1, 1]
    return (margins_m >= -TOLERANCE_M).all(axis=1).any()


def is_segment_covered(exact_segment, segments):
    key_columns = [z.LEADER_START, z.EGO_OFFSET]
    has_same_lanes = (segments[:, key_columns] == exact_segment[key_columns]).all(axis=1)
    margins_m = (segments[has_same_lanes] - exact_segment)[:, [z.LEADER_END, z.OVERLAP_RANGE]]
    return (margins_m >= -TOLERANCE_M).all(axis=1).any()


def test_group_sizes_merges_similar_sizes_only_above_the_class_limit():
    car_sizes = [(4.0 + index / 500, 1.8) for index in range(45)]
    other_sizes = [(2.1, 0.8), (7.1, 2.4), (12.0, 2.5), (14.0, 2.6), (16.5, 2.55)]
    classes = group_sizes(car_sizes + other_sizes + car_sizes)
    assert sorted(map(sorted, classes)) == sorted([car_sizes, *([size] for size in other_sizes)])
    few_sizes = car_sizes[:MAX_SIZE_CLASSES]
    assert group_sizes(few_sizes) == [(size,) for size in few_sizes]


def test_few_sizes_have_exact_conflicts_in_a_scenario_mix(monkeypatch):
    add_vehicle_types(monkeypatch, sample_vehicle_types(2))
    roads = load_roads({"scenario": "mixed"})
    for block in roads.blocks.values():
        paths = roads.layouts[block.layout_index].paths
        exact_conflicts = compute_exact_conflicts(paths, block)
        for ego, other in product(range(0, len(paths), 3), repeat=2):
            actual = get_pair_conflicts(roads.conflicts, block.paths[ego], block.paths[other])
            expected = get_pair_conflicts(exact_conflicts, ego, other)
            assert all(map(np.array_equal, actual, expected))


def test_class_conflicts_cover_the_exact_conflicts(many_type_roads):
    roads = many_type_roads
    blocks = list(roads.blocks.values())
    paths = roads.layouts[0].paths
    zone_count = 0
    for block_indices in np.random.default_rng(1).integers(len(blocks), size=(6, 2)):
        ego_block, other_block = (blocks[index] for index in block_indices)
        exact_conflicts = compute_exact_conflicts(paths, ego_block, other_block)
        for ego, other in product(range(len(paths)), repeat=2):
            zones, segments = get_pair_conflicts(
                roads.conflicts, ego_block.paths[ego], other_block.paths[other]
            )
            exact_zones, exact_segments = get_pair_conflicts(
                exact_conflicts, ego, len(paths) + other
            )
            case = ego_block.vehicle_type, other_block.vehicle_type, ego, other
            assert all(is_zone_covered(zone, zones, segments) for zone in exact_zones), case
            assert all(is_segment_covered(segment, segments) for segment in exact_segments), case
            zone_count += len(exact_zones)
    assert zone_count > 100


def test_bodies_of_any_size_overlap_only_in_zones_and_shared_segments(many_type_roads):
    roads = many_type_roads
    rng = np.random.default_rng(2)
    vehicle_count = 60
    overlap_count = 0
    for _ in range(10):
        paths = rng.integers(len(roads.paths), size=vehicle_count)
        fronts_m = roads.tables.junction_start_m[paths] + rng.uniform(-5, 45, vehicle_count)
        (poses,) = roads.compute_poses(roads.create_vehicles(paths), fronts_m[None])
        bodies = list(map(tuple, np.column_stack([poses, roads.vehicle_parameters[paths, :2]])))
        for ego, other in permutations(range(vehicle_count), 2):
            if not detect_overlap(bodies[ego], bodies[other]):
                continue
            overlap_count += 1
            zones, segments = get_pair_conflicts(roads.conflicts, paths[ego], paths[other])
            ego_m, other_m = fronts_m[ego], fronts_m[other]
            is_in_segment = any(
                other_m <= end_m and abs(other_m + offset_m - ego_m) <= overlap_range_m
                for _, end_m, offset_m, overlap_range_m in segments[:, :4]
            )
            assert is_in_any_zone(zones, ego_m, other_m) or is_in_segment
    assert overlap_count > 500


def test_class_zones_of_similar_cars_are_close_to_the_exact_zones(monkeypatch):
    car_types = [VehicleType(4.0 + index / 50, 1.8, 2.6, 4.5) for index in range(50)]
    add_vehicle_types(monkeypatch, car_types)
    roads = load_roads()
    block = roads.blocks[0, car_types[0]]
    exact_conflicts = compute_exact_conflicts(roads.layouts[0].paths, block)
    excess_m = roads.zone_extent_m[block.paths] - z.compute_zone_extent(exact_conflicts)
    assert np.abs(excess_m).max() < 1.3
    # Zones are stored once for each pair of classes, and not for each pair of the 51 types.
    assert len(roads.conflicts.zones) < 1.5 * MAX_SIZE_CLASSES**2 * len(exact_conflicts.zones)


def test_reservation_has_no_collision_with_fifty_vehicle_types(monkeypatch):
    vehicle_types = sample_vehicle_types(50)
    add_vehicle_types(monkeypatch, vehicle_types)
    rng = np.random.default_rng(3)
    overrides = {"agents.population": {"reservation": 1}, "scenario.demand_vph": 1800}
    with open_flagship_simulation(overrides) as (task, traffic, backend):
        episodes = []
        for index in range(2):
            schedule = traffic.generate_episode(Stream.VALIDATION, index).schedule
            trips = [
                trip._replace(vehicle_type=vehicle_types[rng.integers(len(vehicle_types))])
                for trip in schedule.to_trips()
            ]
            schedule = Schedule.from_trips(trips, schedule.arrivals_s)
            episodes.append(traffic.build_episode(schedule, Stream.VALIDATION, index))
        records = run_bridge(Bridge(task, backend, episodes))
    outcomes = np.concatenate([record.outcome for record in records])
    assert len(outcomes) > 100
    assert set(outcomes) == {Status.SUCCESS}


def test_too_many_combinations_of_type_and_path_are_rejected(monkeypatch):
    add_vehicle_types(monkeypatch, sample_vehicle_types(299))
    with pytest.raises(InputError, match=r"300 vehicle types make 10,800 .* limit is 10,000"):
        load_roads()


def test_conflicting_path_counts_do_not_depend_on_the_number_of_types(monkeypatch):
    single_type_counts = load_roads({"scenario": "single_lane"}).conflicting_path_counts
    same_size_types = [VehicleType(4.8, 1.9, 2.0 + index / 10, 4.5) for index in range(4)]
    add_vehicle_types(monkeypatch, same_size_types)
    counts = load_roads({"scenario": "single_lane"}).conflicting_path_counts
    assert counts.tolist() == single_type_counts.tolist() * 5
