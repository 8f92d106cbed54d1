"""Co-simulation. Each test reads the state directly from SUMO and from the CARLA server."""

import math
from typing import NamedTuple

import libsumo
import numpy as np
import pytest

from sim_bridge.roads.tiling import strip_world_prefix
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import LEARNING, SIMULATOR, Status
from tests.sim_bridge.backends.helpers import create_random_driver
from tests.support import (
    get_carla_overrides,
    get_path_index,
    open_flagship_simulation,
    run_bridge,
    run_trips,
)

MIXED_TRAFFIC = {
    "agents.population": {"learning": 0.5, "sumo": 0.5},
    "scenario.time.arrivals_s": 25,
}
MINOR_ROAD_TRIP = (0.0, "west", "east", 1, 1)
STEP_S = 0.05


class MirrorError(NamedTuple):
    """The difference between one vehicle's states in SUMO and in CARLA, after one step."""

    vehicle_id: int
    is_sumo_driven: bool
    time_s: float
    position_m: float
    heading_deg: float
    speed_mps: float


@pytest.fixture
def simulation(server):
    overrides = get_carla_overrides(server, "cosim") | MIXED_TRAFFIC
    with open_flagship_simulation(overrides) as simulation:
        yield simulation


def measure_mirror_error(actor, snapshot, vehicle_model, time_s):
    sumo_id = str(actor["vehicle_id"])
    sumo_x, sumo_y = libsumo.vehicle.getPosition(sumo_id)
    transform = snapshot.find(int(actor["actor_id"])).get_transform()
    front_offset_m = vehicle_model.coordinate_frame.centre_offset_m + vehicle_model.length_m / 2
    carla_front = transform.location + transform.get_forward_vector() * front_offset_m
    heading_error_deg = libsumo.vehicle.getAngle(sumo_id) - 90 - transform.rotation.yaw
    return MirrorError(
        vehicle_id=int(actor["vehicle_id"]),
        is_sumo_driven=bool(actor["is_mirror"]),
        time_s=time_s,
        position_m=math.dist((sumo_x, -sumo_y), (carla_front.x, carla_front.y)),
        heading_deg=abs(math.remainder(heading_error_deg, 360)),
        speed_mps=abs(libsumo.vehicle.getSpeed(sumo_id) - actor["speed_mps"]),
    )


def test_mirrors_match_their_originals_at_every_step(simulation, monkeypatch):
    episode = simulation.traffic.generate_episode(Stream.TRAINING, 0)
    bridge = Bridge(simulation.task, simulation.backend, [episode])
    manager = simulation.backend.carla.actor_manager
    original_read_snapshot = manager._read_snapshot
    first_tick = manager.sensors.tick_count
    errors = []

    def read_snapshot_and_measure(snapshot):
        original_read_snapshot(snapshot)
        time_s = (manager.sensors.tick_count - first_tick) * STEP_S
        sumo_ids = libsumo.vehicle.getIDList()
        for actor in manager.actors:
            if str(actor["vehicle_id"]) in sumo_ids:
                errors.append(measure_mirror_error(actor, snapshot, manager.vehicle_model, time_s))

    monkeypatch.setattr(manager, "_read_snapshot", read_snapshot_and_measure)
    (record,) = run_bridge(bridge, create_random_driver(seed=0))

    # Exclude the steps from a trip's end onwards: an impact moves a vehicle unpredictably.
    end_times_s = record.finished_s - 0.01
    errors = [error for error in errors if error.time_s < end_times_s[error.vehicle_id]]
    commanded_errors = [error for error in errors if not error.is_sumo_driven]
    assert len(commanded_errors) > 2000
    assert len(errors) - len(commanded_errors) > 2000
    assert max(error.position_m for error in errors) <= 0.2
    assert max(error.heading_deg for error in errors) <= 2
    assert np.percentile([error.speed_mps for error in commanded_errors], 99) < 1


def test_mirrors_in_sumo_follow_the_lanes_of_their_paths(simulation, monkeypatch):
    trips = (0.0, "north", "west", 0, 2), (0.0, "south", "west", 2, 0)
    lanes_by_vehicle = [[], []]
    original_step = libsumo.simulationStep

    def step_and_record_lanes():
        original_step()
        for sumo_id in libsumo.vehicle.getIDList():
            lane_id = strip_world_prefix(libsumo.vehicle.getLaneID(sumo_id))
            lanes_by_vehicle[int(sumo_id)].append(lane_id)

    monkeypatch.setattr(libsumo, "simulationStep", step_and_record_lanes)
    run_trips(simulation, *trips, controllers=[LEARNING, LEARNING])
    roads = simulation.task.roads
    for (_, *route), lane_ids in zip(trips, lanes_by_vehicle, strict=True):
        expected_ids = [lane.id for lane in roads.paths[get_path_index(roads, *route)].lanes]
        # Where diverging lanes still overlap, SUMO assigns the vehicle to the nearest one.
        assert np.isin(lane_ids, expected_ids).mean() > 0.9
        visited_ids = [lane_id for lane_id in dict.fromkeys(lane_ids) if lane_id in expected_ids]
        assert visited_ids == expected_ids


def test_sumo_driver_yields_to_carla_vehicle(simulation):
    unimpeded = run_trips(simulation, MINOR_ROAD_TRIP, controllers=[SIMULATOR])
    trips = MINOR_ROAD_TRIP, (2.4, "north", "south", 1, 1)
    record = run_trips(simulation, *trips, controllers=[SIMULATOR, LEARNING])
    assert (record.outcome == Status.SUCCESS).all()
    assert record.finished_s[0] > unimpeded.finished_s[0] + 1


def test_collision_between_sumo_and_carla_vehicles_counts_once_for_each(simulation):
    # SUMO's driver yields to the major road, and a learning vehicle hits it from behind.
    major_road_trips = [
        (1.6 * index, "north", "south", lane, lane) for index in range(6) for lane in (0, 2)
    ]
    follower_trip = (2.0, "west", "east", 1, 1)
    trips = sorted([MINOR_ROAD_TRIP, follower_trip, *major_road_trips])
    leader_id, follower_id = trips.index(MINOR_ROAD_TRIP), trips.index(follower_trip)
    controllers = [SIMULATOR if trip == MINOR_ROAD_TRIP else LEARNING for trip in trips]
    record = run_trips(simulation, *trips, controllers=controllers)
    assert np.flatnonzero(record.outcome == Status.COLLISION).tolist() == [leader_id, follower_id]
    assert record.finished_s[leader_id] == record.finished_s[follower_id]
    assert libsumo.vehicle.getIDCount() == 0
    assert len(simulation.backend.carla.actor_manager.actors) == 0


def test_max_pressure_signal_serves_sumo_driver_beside_a_carla_vehicle(server):
    overrides = get_carla_overrides(server, "cosim") | MIXED_TRAFFIC
    overrides["scenario.control"] = "max_pressure_signal"
    # The west arm starts with red. The learning vehicle goes straight from the left-turn lane.
    trips = MINOR_ROAD_TRIP, (0.0, "east", "west", 2, 2)
    with open_flagship_simulation(overrides) as simulation:
        record = run_trips(simulation, *trips, controllers=[SIMULATOR, LEARNING])
    assert (record.outcome == Status.SUCCESS).all()
    assert record.delay_s[0] > 1
