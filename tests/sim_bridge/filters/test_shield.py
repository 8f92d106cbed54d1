"""The shield changes few actions, keeps traffic moving, and rejects what it cannot guarantee."""

import numpy as np
import pytest

from sim_bridge.component import Clock
from sim_bridge.errors import InputError
from sim_bridge.filters.shield import Shield, resolve_error_bounds
from sim_bridge.filters.shield_settings import ShieldSettings
from sim_bridge.vehicles import Status
from tests.random_traffic import ErraticPolicy
from tests.sim_bridge.drivers.baselines import evaluate_baseline
from tests.standard_junction import (
    COLLIDING_TRIPS,
    SOUTHBOUND,
    get_crossing_paths,
    make_braking_driver,
)
from tests.support import load_flagship, make_vehicles, simulate_trips

SHIELD = {"agents.action_filter": "shield"}


def create_shield(roads):
    return Shield(roads, Clock(0.1, 1), ShieldSettings())


@pytest.mark.parametrize("route", [SOUTHBOUND, ("north", "west", 0, 0), ("north", "east", 2, 1)])
def test_single_vehicle_is_never_changed(route):
    shielded = simulate_trips((0.0, *route), driver=ErraticPolicy(1), overrides=SHIELD)
    unshielded = simulate_trips((0.0, *route), driver=ErraticPolicy(1))
    assert shielded.outcome.tolist() == [Status.SUCCESS]
    np.testing.assert_array_equal(shielded.trajectory, unshielded.trajectory)


def test_only_one_of_two_colliding_vehicles_is_delayed():
    assert set(simulate_trips(*COLLIDING_TRIPS).outcome) == {Status.COLLISION}
    record = simulate_trips(*COLLIDING_TRIPS, overrides=SHIELD)
    assert set(record.outcome) == {Status.SUCCESS}
    # One vehicle must reach the zone 0.44 s later. Braking at the last moment takes
    # sqrt(2 * 0.44 * 13.89 / 4.5) = 1.6 s, and regaining that speed loses another 0.8 s.
    assert min(record.delay_s) == 0
    assert 0.44 < max(record.delay_s) < 1.5


@pytest.mark.parametrize("braking_start_s", [3.0, 10.0], ids=["approach", "exit"])
def test_follower_stops_behind_leader_whose_braking_is_unchanged(braking_start_s):
    trips = (0.0, *SOUTHBOUND), (2.0, *SOUTHBOUND)
    driver = make_braking_driver(braking_start_s)
    record = simulate_trips(*trips, driver=driver, overrides=SHIELD)
    alone = simulate_trips(trips[0], driver=driver)
    leader, follower = (record.trajectory[record.trajectory[:, 1] == index] for index in range(2))
    np.testing.assert_array_equal(leader, alone.trajectory)
    follower_y = follower[follower[:, 0] <= leader[-1, 0]][-1, 3]
    assert 0.3 < follower_y - leader[-1, 3] - 4.8 < 1.0


def test_corrected_speed_is_nearest_safe_one(roads):
    """At 10 m/s and 19 m behind the front of a standing leader, only partial braking is needed."""
    path, _ = get_crossing_paths(roads)
    vehicles = make_vehicles((path, 50.0, 0.0), (path, 31.0, 10.0))
    speeds_mps = create_shield(roads).filter_speeds(vehicles, np.array([0.0, 11.04]))
    # The limit is 12 samples of overlap and one of padding behind the leader, less a margin of
    # 0.1 m.
    # 0.4 v + (10 - v)^2 / 9 + v^2 / 9 = 44.7 - 31 gives v = 9.45 m/s.
    assert speeds_mps[0] == 0
    assert speeds_mps[1] == pytest.approx(9.45, abs=0.03)


def test_entry_speed_is_lowered_or_entry_is_delayed_behind_standing_vehicle(roads):
    path, _ = get_crossing_paths(roads)
    entry_speeds_mps = []
    for leader_m in (40.0, 16.0, 9.7):
        vehicles = make_vehicles((path, leader_m, 0.0), (path, 4.8, 0.0))
        vehicles["status"][1] = Status.WAITING
        speeds_mps = create_shield(roads).limit_entry_speeds(vehicles, np.array([-1.0, 10.0]))
        entry_speeds_mps.append(speeds_mps[1])
    # With 16 - 5.2 - 4.8 = 6 m of room, a stop is possible from sqrt(2 * 4.5 * 6) = 7.3 m/s.
    assert entry_speeds_mps == [10.0, 7.0, -1.0]


@pytest.mark.parametrize("demand_vph", [3600, 7200])
def test_reservation_is_never_changed(demand_vph):
    overrides = SHIELD | {"scenario.demand_vph": demand_vph}
    overall = evaluate_baseline("reservation", overrides, episode_count=2)["overall"]
    assert overall["success_rate"] == 1
    assert overall["intervention_rate"] == 0


def test_full_throttle_has_no_timeouts_in_dense_traffic():
    overall = evaluate_baseline("shield_only", {"scenario.demand_vph": 7200})["overall"]
    assert overall["vehicles"] > 800
    assert overall["success_rate"] == 1
    assert overall["mean_delay_s"] < 3
    assert 0.05 < overall["intervention_rate"] < 0.25


def test_sumo_drivers_are_rejected():
    with pytest.raises(InputError, match=r"shield must command every vehicle.*share of 0\.25"):
        load_flagship(SHIELD | {"agents.population": {"learning": 0.75, "sumo": 0.25}})


def test_step_that_cuts_bends_is_rejected():
    overrides = SHIELD | {"scenario.time.step_s": 0.2, "scenario.vehicle.lateral_accel_mps2": 21}
    with pytest.raises(
        InputError, match=r"lateral_accel_mps2 is 21.*at most 20 with a step of 0.2"
    ):
        simulate_trips(*COLLIDING_TRIPS, overrides=overrides)


def test_error_bounds_default_by_backend(roads):
    inexact_roads = roads.adapt_to_simulator(0.05, 4.9, 2.1)
    assert resolve_error_bounds(roads, ShieldSettings()) == (0, 0)
    assert resolve_error_bounds(roads, ShieldSettings(path_error_m=0.2)) == (0, 0.2)
    assert resolve_error_bounds(inexact_roads, ShieldSettings(speed_error_mps=2.0)) == (2.0, 0.8)
    with pytest.raises(InputError, match=r"shield\.speed_error_mps is 0, but"):
        resolve_error_bounds(inexact_roads, ShieldSettings(speed_error_mps=0.0))
