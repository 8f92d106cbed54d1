"""Plans, their conflicts and the search, against SUMO and against worked numbers."""

import numpy as np
import pytest

from sim_bridge.planning.model import build_planning_model
from sim_bridge.planning.plans import (
    LOWER,
    STOP,
    UNCONSTRAINED,
    UPPER,
    PlanBuffer,
    fill_plan,
    get_remaining_braking,
    load_vehicles,
)
from sim_bridge.planning.search import find_earliest_plan
from sim_bridge.planning.violations import find_violation, has_conflict
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from tests.standard_junction import SPEED_LIMIT_MPS, get_crossing_paths
from tests.support import build_schedule, make_vehicles, open_flagship_simulation


def create_plans(roads, vehicles, speed_error_mps=0.0):
    """Return the model, and a full-throttle plan for each of `vehicles`."""
    model = build_planning_model(roads, 0.0, 1 / 64, speed_error_mps)
    plans = PlanBuffer(roads, speed_error_mps).reserve_slots(vehicles)
    load_vehicles(plans, vehicles)
    for slot in range(len(vehicles)):
        fill_plan(model, plans, slot, UNCONSTRAINED, 0.0)
    return model, plans


def get_distances_m(plans, slot, bound=UPPER):
    length = plans.records["upper_length" if bound == UPPER else "lower_length"][slot]
    return plans.distances_m[slot, bound, :length].copy()


def test_plan_equals_motion_in_sumo_through_bend():
    with open_flagship_simulation() as (task, traffic, backend):
        schedule = build_schedule((0.0, "north", "west", 0, 0))
        bridge = Bridge(task, backend, [traffic.build_episode(schedule, Stream.VALIDATION, 0)])
        model, plans = create_plans(task.roads, bridge.table.select_driving()[1])
        fill_plan(model, plans, 0, UNCONSTRAINED, 2.25)
        expected_m = get_distances_m(plans, 0)[:-2:4]
        distances_m = []
        for action in [-1, -1, 0.5] + [1] * (len(expected_m) - 3):
            distances_m.append(bridge.table.select_driving()[1]["distance_m"][0])
            bridge.step(np.array([action]))
        assert not bridge.episodes
    assert distances_m == pytest.approx(expected_m, abs=1e-9)


@pytest.mark.parametrize("first_target_mps", [UNCONSTRAINED, 9.0])
def test_remaining_braking_continues_plan(roads, first_target_mps):
    path, _ = get_crossing_paths(roads)
    model, plans = create_plans(roads, make_vehicles((path, 20.0, 10.0)))
    fill_plan(model, plans, 0, first_target_mps, 1.5)
    plan, expected_m = plans.records[0], get_distances_m(plans, 0)[4:]
    plan["distance_m"], plan["speed_mps"] = expected_m[0], plan["target_mps"]
    fill_plan(model, plans, 0, UNCONSTRAINED, get_remaining_braking(plan))
    assert get_distances_m(plans, 0) == pytest.approx(expected_m, abs=1e-9)


def test_speed_error_bounds_stopping_distance(roads):
    path, _ = get_crossing_paths(roads)
    model, plans = create_plans(roads, make_vehicles((path, 20.0, 9.0)), speed_error_mps=0.9)
    fill_plan(model, plans, 0, UNCONSTRAINED, STOP)
    assert plans.records["target_mps"][0] == pytest.approx(7.2)
    assert get_distances_m(plans, 0, UPPER)[-1] == pytest.approx(20 + 9.9**2 / 9)
    assert get_distances_m(plans, 0, LOWER)[-1] == pytest.approx(20 + 8.1**2 / 9)


@pytest.mark.parametrize(
    ("lead_m", "is_conflict"), [(-7.7, False), (-7.5, True), (7.5, True), (7.7, False)]
)
def test_zone_conflict_is_exact_between_steps(roads, lead_m, is_conflict):
    """Both zones are 7.6 m long, so equal speeds conflict within that distance of a tie."""
    southbound, westbound = get_crossing_paths(roads)
    zone = roads.conflicts.zones[roads.conflicts.zone_span[southbound, westbound, 0]]
    assert zone[:4] == pytest.approx([93.2, 100.8, 104.0, 111.6])
    vehicles = make_vehicles(
        (southbound, 63.2 + lead_m, SPEED_LIMIT_MPS), (westbound, 74.0, SPEED_LIMIT_MPS)
    )
    model, plans = create_plans(roads, vehicles)
    assert has_conflict(model, plans, 0, 1) == has_conflict(model, plans, 1, 0) == is_conflict
    if is_conflict:
        expected = (111.6 - 74) / SPEED_LIMIT_MPS / 0.1, 93.2
        assert find_violation(model, plans, 0, 1, True) == pytest.approx(expected)


@pytest.mark.parametrize(("spacing_m", "is_conflict"), [(23.5, True), (25.0, False)])
def test_lane_conflict_behind_accelerating_leader(roads, spacing_m, is_conflict):
    """The follower gains 10^2 / (2 * 2.6) = 19.2 m, and needs a spacing of 5.2 to 5.6 m."""
    path, _ = get_crossing_paths(roads)
    vehicles = make_vehicles((path, 40.0, 3.89), (path, 40.0 - spacing_m, SPEED_LIMIT_MPS))
    model, plans = create_plans(roads, vehicles)
    assert has_conflict(model, plans, 0, 1) == has_conflict(model, plans, 1, 0) == is_conflict


def test_search_finds_least_braking_of_exhaustive_scan(roads):
    rng = np.random.default_rng(0)
    straight_paths = np.flatnonzero(roads.tables.turn == 0)
    braking_count = 0
    for _ in range(12):
        paths = rng.choice(straight_paths, 6, replace=False)
        states = zip(paths, rng.uniform(50, 65, 6), rng.uniform(9, 13, 6), strict=True)
        model, plans = create_plans(roads, make_vehicles(*states))
        assert find_earliest_plan(model, plans, 0, UNCONSTRAINED, np.ones(6, dtype=bool))
        found = plans.records["braking_decisions"][0]
        braking_count += found > 0
        for braking_decisions in [*np.arange(0, found, 1 / 8), found - 1 / 64, found]:
            if braking_decisions >= 0:
                fill_plan(model, plans, 0, UNCONSTRAINED, braking_decisions)
                is_conflict = any(has_conflict(model, plans, 0, other) for other in range(1, 6))
                assert is_conflict == (braking_decisions < found)
    assert braking_count >= 5


def test_search_fails_if_vehicle_cannot_stop_before_occupied_zone(roads):
    southbound, westbound = get_crossing_paths(roads)
    vehicles = make_vehicles((southbound, 85.0, SPEED_LIMIT_MPS), (westbound, 105.0, 0.0))
    model, plans = create_plans(roads, vehicles)
    assert not find_earliest_plan(model, plans, 0, UNCONSTRAINED, np.ones(2, dtype=bool))
