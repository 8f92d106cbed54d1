"""Collision detection on SUMO, for scripted trips and for random traffic."""

import numpy as np

from sim_bridge.vehicles import Status
from tests.standard_junction import (
    COLLIDING_TRIPS,
    SOUTHBOUND,
    SPEED_LIMIT_MPS,
    WESTBOUND,
    make_braking_driver,
    run_validation_episodes,
)
from tests.support import make_rectangle, simulate_trips

SUCCESS, COLLISION = Status.SUCCESS, Status.COLLISION


def compute_min_distance_m(record):
    """Return the minimum distance between the bodies of an episode's two vehicles, by shapely."""
    rows = record.trajectory
    times_s, vehicle_counts = np.unique(rows[:, 0], return_counts=True)
    distances_m = []
    for time_s in times_s[vehicle_counts == 2]:
        first, second = (
            make_rectangle(x, y, np.radians(heading_deg), length_m, width_m)
            for _, _, x, y, heading_deg, _, length_m, width_m in rows[rows[:, 0] == time_s]
        )
        distances_m.append(first.distance(second))
    return min(distances_m)


def test_side_collision_ends_both_trips_at_first_contact():
    record = simulate_trips(*COLLIDING_TRIPS)
    assert record.outcome.tolist() == [COLLISION, COLLISION]
    assert record.finished_s[0] == record.finished_s[1] == record.trajectory[-1, 0]
    assert compute_min_distance_m(record) == 0
    assert record.objective_returns[:, 1].tolist() == [-400, -400]
    assert np.isnan(record.delay_s).all()


def test_close_crossing_causes_no_collision_and_no_braking():
    record = simulate_trips((0.0, *WESTBOUND), (1.6, *SOUTHBOUND))
    assert 0 < compute_min_distance_m(record) < 4
    assert record.outcome.tolist() == [SUCCESS, SUCCESS]
    assert record.delay_s.tolist() == [0, 0]


def test_rear_end_collision_removes_both_vehicles_immediately():
    trips = [(depart_s, *SOUTHBOUND) for depart_s in (0.0, 4.0, 5.2)]
    record = simulate_trips(*trips, driver=make_braking_driver(start_s=2.0))
    assert record.outcome.tolist() == [COLLISION, COLLISION, SUCCESS]
    assert record.delay_s[2] == 0


def test_vehicles_in_adjacent_lanes_do_not_collide():
    record = simulate_trips(*[(0.0, "north", "south", lane, lane) for lane in range(3)])
    assert record.outcome.tolist() == [SUCCESS] * 3


def test_collision_count_is_independent_of_step_length():
    def count_collided_vehicles(step_s):
        # Straight traffic at a constant speed has the same motion for every `step_s`.
        overrides = {
            "scenario.turn_shares": {"right": 0, "straight": 1, "left": 0},
            "scenario.vehicle.entry_speed_mps": SPEED_LIMIT_MPS,
            "scenario.demand_vph": 2400,
            "scenario.time.step_s": step_s,
        }
        records = run_validation_episodes(range(3), overrides)
        return sum((record.outcome == COLLISION).sum() for record in records)

    assert count_collided_vehicles(0.2) == count_collided_vehicles(0.02) > 30


def test_sumo_driver_does_not_collide_with_an_arriving_vehicle():
    overrides = {"agents.population": {"sumo": 1}, "scenario.control": "fixed_signal", "seed": 100}
    overrides["scenario.signal.left_turns"] = "permissive"
    # In these two episodes, a driver changes lane at the end of an exit arm.
    for record in run_validation_episodes([3, 10], overrides):
        distances_m = record.component_returns[:, -1] / 0.08  # `progress`, divided by its weight.
        assert distances_m.max() > 190
        assert (distances_m[record.outcome == COLLISION] < 130).all()
