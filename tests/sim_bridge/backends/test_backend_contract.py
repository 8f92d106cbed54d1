"""The `Backend` protocol on every backend. `--carla HOST:PORT` replaces the stand-in."""

import numpy as np
import pytest

from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import Status
from tests.sim_bridge.backends.helpers import (
    CROSSING_TRIPS,
    STRAIGHT_TRIP,
    apply_full_brake,
    clip_target_speeds,
    create_random_driver,
)
from tests.support import (
    compute_path_errors_m,
    enable_trajectories,
    get_carla_overrides,
    get_path_index,
    make_vehicles,
    open_flagship_simulation,
    run_bridge,
    run_trips,
)

MAX_PATH_ERROR_M = 0.6  # In SUMO itself, a vehicle's centre cuts the tightest curve by 0.53 m.


@pytest.fixture(params=["sumo", "carla", "cosim"])
def simulation(request):
    overrides = {"scenario.time.arrivals_s": 15}
    if request.param != "sumo":
        overrides |= get_carla_overrides(request.getfixturevalue("server"), request.param)
    with open_flagship_simulation(overrides) as simulation:
        yield simulation


def test_vehicle_starts_at_given_state_and_follows_target_speeds(simulation):
    backend, roads = simulation.backend, simulation.task.roads
    length_m = roads.scenario.vehicle.length_m
    vehicles = make_vehicles((get_path_index(roads, "north", "south", 1, 1), 20.0, 8.0))
    vehicles["length_m"] = length_m
    backend.reset(1)
    assert backend.add_vehicles(vehicles).tolist() == [True]

    motion = backend.simulate_decision(vehicles, np.array([8.0]))
    step_count = round(0.4 / roads.scenario.time.step_s)
    assert motion.poses.shape == (step_count, 1, 3)
    assert motion.distances_m[-1, 0] == pytest.approx(23.2, abs=0.1)
    assert motion.poses[-1, 0] == pytest.approx((-5.25, 76.8 + length_m / 2, -np.pi / 2), abs=0.1)

    for requested_mps in [10.0] * 6 + [0.0] * 10:
        vehicles["distance_m"] = motion.distances_m[-1]
        vehicles["speed_mps"] = motion.speeds_mps[-1]
        motion = backend.simulate_decision(vehicles, clip_target_speeds(requested_mps, vehicles))
        assert motion.speeds_mps.max() < 10.5
    assert motion.speeds_mps.max() < 0.05
    assert 50 < motion.distances_m[-1, 0] < 62
    assert not motion.off_road.any()


def test_each_turn_takes_about_its_free_flow_time(simulation):
    trips = (0.0, "north", "west", 0, 0), STRAIGHT_TRIP, (0.0, "north", "east", 2, 2)
    record = run_trips(simulation, *trips)
    assert (record.outcome == Status.SUCCESS).all()
    assert record.delay_s == pytest.approx([0, 0, 0], abs=0.6)
    assert max(compute_path_errors_m(record, simulation.task.roads)) < MAX_PATH_ERROR_M


def test_collision_removes_both_vehicles_from_the_road(simulation):
    following_trip = (3.2, "north", "south", 1, 1)
    record = run_trips(simulation, *CROSSING_TRIPS, following_trip)
    assert record.outcome.tolist() == [Status.COLLISION, Status.COLLISION, Status.SUCCESS]
    assert record.finished_s[0] == record.finished_s[1]
    assert not record.off_road.any()


def test_stopped_vehicle_times_out_without_moving(simulation):
    record = run_trips(simulation, STRAIGHT_TRIP, driver=apply_full_brake)
    assert record.outcome[0] == Status.TIMEOUT
    assert record.finished_s[0] == 60
    positions_after_stop = record.trajectory[record.trajectory[:, 0] > 5, 2:4]
    assert np.ptp(positions_after_stop, axis=0).max() < 0.05


def test_reset_during_an_episode_removes_all_vehicles(simulation):
    episode = simulation.traffic.generate_episode(Stream.TRAINING, 0)
    bridge = Bridge(simulation.task, simulation.backend, [episode])
    for _ in range(30):
        bridge.step(apply_full_brake(bridge.observation))
    trips = [(0.0, "north", "south", lane, lane) for lane in range(3)]
    record = run_trips(simulation, *trips)
    assert (record.outcome == Status.SUCCESS).all()
    assert record.entered_s.tolist() == [0, 0, 0]


def test_vehicles_with_random_actions_stay_on_their_paths_and_finish(simulation):
    episode = enable_trajectories(simulation.traffic.generate_episode(Stream.TRAINING, 0))
    bridge = Bridge(simulation.task, simulation.backend, [episode])
    (record,) = run_bridge(bridge, create_random_driver(seed=0))
    assert set(record.outcome) == {Status.SUCCESS, Status.COLLISION}
    assert max(compute_path_errors_m(record, simulation.task.roads)) < MAX_PATH_ERROR_M
    simulation.backend.close()  # The fixture closes it again, which must not raise.
