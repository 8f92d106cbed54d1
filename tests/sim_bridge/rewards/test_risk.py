"""The dense risk and comfort components, and the incentives of their reward profile."""

import numpy as np
import pytest

from sim_bridge.features import STATE_FEATURES
from sim_bridge.rewards import Happenings
from sim_bridge.rewards.components import compute_discomfort_penalty
from sim_bridge.rewards.risk import (
    compute_collision_course_penalty,
    compute_time_margin_penalty,
    compute_time_to_collision_penalty,
)
from sim_bridge.roads import zones as z
from sim_bridge.vehicles import Status
from tests.standard_junction import (
    COLLIDING_TRIPS,
    SOUTHBOUND,
    SPEED_LIMIT_MPS,
    get_conflict_zones,
    get_crossing_paths,
)
from tests.support import get_path_index, make_vehicles, open_flagship_simulation, run_trips

DECISION_S = 0.4
DENSE_RISK = {"MARL.reward_profile": "dense_risk_v1", "MARL.objective_mode": "dense_risk_v1"}


def make_events(roads, *states):
    """Each state is (path index, distance in metres, speed in m/s)."""
    return Happenings(make_vehicles(*states), np.full(len(states), DECISION_S), None, roads)


def stop_before_junction(observation, time_s):
    scaled_distances = observation.state[:, STATE_FEATURES.index("distance_to_junction")]
    return np.where(scaled_distances < 0.8, -1.0, 1.0)


def test_dense_risk_ranks_a_collision_below_a_timeout_for_all_preferences():
    with open_flagship_simulation(DENSE_RISK) as simulation:
        collision = run_trips(simulation, *COLLIDING_TRIPS)
        timeout = run_trips(simulation, *COLLIDING_TRIPS, driver=stop_before_junction)
    assert (collision.outcome == Status.COLLISION).all()
    assert (timeout.outcome == Status.TIMEOUT).all()
    weights = np.array([(weight, 1 - weight) for weight in np.linspace(0.1, 0.9, 9)]).T
    # An upper bound for any collision: the progress of a whole trip, and no step penalty.
    max_collision_returns = np.array([-1000 + 0.08 * 200, -400])
    for returns in (*collision.objective_returns, max_collision_returns):
        assert (returns @ weights < timeout.objective_returns @ weights).all()


def test_standard_rewards_rank_a_collision_above_a_timeout_at_high_efficiency_weight():
    with open_flagship_simulation() as simulation:
        timeout = run_trips(simulation, *COLLIDING_TRIPS, driver=stop_before_junction)
    assert "lost_trip" not in simulation.task.rewards.component_names
    weights = np.array([0.9, 0.1])
    assert np.array([0, -400]) @ weights > timeout.objective_returns[0] @ weights


def test_time_margin_penalises_both_vehicles_only_while_the_zone_is_occupied(roads):
    southbound, westbound = get_crossing_paths(roads)
    (zone,) = get_conflict_zones(roads, southbound, westbound)
    inside = (southbound, zone[z.END] - 1, SPEED_LIMIT_MPS)
    approaching = (westbound, zone[z.OTHER_START] - 7, 16)  # 7 / 16 s is 1 / 4 of SAFE_MARGIN_S.
    distant = (southbound, 10, SPEED_LIMIT_MPS)
    expected = DECISION_S * (1 - 1 / 4) ** 2
    penalties = compute_time_margin_penalty(make_events(roads, inside, approaching, distant))
    assert penalties == pytest.approx([expected, expected, 0])

    stationary = (westbound, zone[z.OTHER_START] - 0.1, 0)
    assert not compute_time_margin_penalty(make_events(roads, inside, stationary)).any()
    for distance_m in (zone[z.START] - 0.1, zone[z.END] + 0.1):
        outside = (southbound, distance_m, SPEED_LIMIT_MPS)
        assert not compute_time_margin_penalty(make_events(roads, outside, approaching)).any()


def test_time_to_collision_penalises_only_a_closing_follower(roads):
    path = get_path_index(roads, *SOUTHBOUND)
    # Vehicle 1 closes a 6 m gap at 4 m/s, in half of SAFE_TIME_TO_COLLISION_S. Vehicle 2 is slower.
    events = make_events(roads, (path, 50.8, 6), (path, 40, 10), (path, 34, 9))
    assert compute_time_to_collision_penalty(events) == pytest.approx([0, DECISION_S / 4, 0])


def test_discomfort_is_squared_acceleration_times_duration(roads):
    events = make_events(roads, *[(0, 0, 0)] * 3)
    events.vehicles["accel_mps2"] = -3, 2, 0
    assert compute_discomfort_penalty(events) == pytest.approx([3.6, 1.6, 0])


def test_collision_course_penalises_only_the_vehicle_without_precedence(roads):
    southbound, westbound = get_crossing_paths(roads)
    events = make_events(roads, (westbound, 60, SPEED_LIMIT_MPS), (southbound, 50, SPEED_LIMIT_MPS))
    # Vehicle 1 enters the zone after 43.8 m and vehicle 0 leaves it after 51 m, 0.52 s later.
    expected = [0, DECISION_S * 0.52 / 1.52]
    assert compute_collision_course_penalty(events) == pytest.approx(expected, abs=0.015)
