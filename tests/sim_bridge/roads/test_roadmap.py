"""The speed limits, entry speeds, timeouts and free-flow times of a `RoadMap`, on SUMO."""

import numpy as np
import pytest

from sim_bridge.simulation.records import TRAJECTORY_COLUMNS
from sim_bridge.vehicles import Status
from tests.networks import build_network_overrides, build_star, simulate_episodes
from tests.support import get_path_index, simulate_trips

Y_COLUMN = TRAJECTORY_COLUMNS.index("y")
SPEED_COLUMN = TRAJECTORY_COLUMNS.index("speed")
STEP_S = 0.1
CROSSING_TRIPS = (0.0, "north", "south", 0, 0), (0.0, "west", "east", 0, 0)


@pytest.mark.parametrize("movement", [("north", "west", 0, 0), ("north", "east", 2, 2)])
def test_full_throttle_turns_at_the_lateral_acceleration_limit(roads, movement):
    speeds_mps = simulate_trips((0.0, *movement)).trajectory[:, SPEED_COLUMN]
    step_distances_m = (speeds_mps[1:] + speeds_mps[:-1]) / 2 * STEP_S
    distances_m = 4.8 + np.concatenate([[0], np.cumsum(step_distances_m)])
    path = roads.paths[get_path_index(roads, *movement)]
    span_m = 2.5
    previous_points, points, next_points = (
        path.interpolate_points(distances_m + offset_m) for offset_m in (-span_m, 0, span_m)
    )
    incoming_rad = np.arctan2(*(points - previous_points).T)
    outgoing_rad = np.arctan2(*(next_points - points).T)
    curvatures = np.abs(np.angle(np.exp(1j * (outgoing_rad - incoming_rad)))) / span_m
    lateral_accels_mps2 = (speeds_mps**2 * curvatures)[distances_m < 150]
    assert 5.0 < lateral_accels_mps2.max() < 5.65
    accels_mps2 = np.diff(speeds_mps) / STEP_S
    assert -4.5 - 1e-6 <= accels_mps2.min() < accels_mps2.max() <= 2.6 + 1e-6


def test_entry_speed_on_a_short_arm_allows_a_stop_before_the_junction(tmp_path):
    def brake_after_first_decision(observation, time_s):
        return np.full(len(observation.ids), -1.0 if time_s > 0 else 0.0)

    overrides = build_network_overrides("short arms", tmp_path)
    record = simulate_trips(*CROSSING_TRIPS, driver=brake_after_first_decision, overrides=overrides)
    assert 1 < record.trajectory[0, SPEED_COLUMN] < 5
    assert (record.outcome == Status.TIMEOUT).all()
    # The southbound vehicle's front is 2.4 m from its centre. The crossing road ends at y = 6.4 m.
    assert record.trajectory[-2, Y_COLUMN] - 2.4 > 6.4


def test_timeout_of_a_long_trip_is_three_times_its_free_flow_time(tmp_path):
    def brake_second_vehicle(observation, time_s):
        return np.where(observation.ids == 0, 1.0, -1.0)

    file = build_star(tmp_path / "long.net.xml", length_m=500, edge_attributes='speed="10"')
    overrides = {"scenario.network": str(file)}
    record = simulate_trips(*CROSSING_TRIPS, driver=brake_second_vehicle, overrides=overrides)
    assert record.outcome.tolist() == [Status.SUCCESS, Status.TIMEOUT]
    assert record.finished_s == pytest.approx([99.6, 3 * 99.6], abs=0.4)


def test_sumo_drivers_are_not_faster_than_free_flow_in_bends():
    overrides = {
        "scenario.name": "roundabout",
        "scenario.roads.speed_limit_mps": 25,
        "scenario.demand_vph": 200,
        "agents.population": {"sumo": 1},
    }
    records = simulate_episodes(overrides, episode_count=3)
    assert min(np.nanmin(record.delay_s) for record in records) > -0.2
