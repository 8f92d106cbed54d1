"""Simulations on imported networks of each kind."""

import math

import libsumo
import numpy as np
import pytest

from sim_bridge.roads.tiling import strip_world_prefix
from sim_bridge.vehicles import Status
from tests.networks import NETWORK_BUILDERS, build_network_overrides, load_roads, simulate_episodes
from tests.support import (
    compute_path_errors_m,
    get_carla_overrides,
    open_flagship_simulation,
    run_trips,
)


@pytest.mark.parametrize("network_name", NETWORK_BUILDERS)
def test_reservation_completes_every_movement_with_cars_and_buses(network_name, tmp_path):
    overrides = build_network_overrides(network_name, tmp_path)
    roads = load_roads(overrides)
    car_count = 700 / len(roads.legal_paths)
    rows = [
        f"{roads.arms[entry_arm].name},{roads.arms[exit_arm].name},{count:.0f},{vehicle_type}"
        for entry_arm, exit_arm in roads.legal_paths
        for count, vehicle_type in ((car_count, "car"), (car_count / 3, "bus"))
    ]
    counts_file = tmp_path / "counts.csv"
    counts_file.write_text("\n".join(["from,to,count,type", *rows]))
    overrides |= {"scenario.routes": str(counts_file), "agents.population": {"reservation": 1}}
    records = simulate_episodes(overrides, episode_count=6)
    assert {outcome for record in records for outcome in record.outcome} == {Status.SUCCESS}
    movements = {pair for record in records for pair in zip(record.entry, record.exit, strict=True)}
    assert len(movements) == len(roads.legal_paths)


@pytest.mark.parametrize("network_name", NETWORK_BUILDERS)
def test_sumo_drivers_complete_most_trips(network_name, tmp_path):
    overrides = build_network_overrides(network_name, tmp_path)
    overrides |= {"scenario.demand_vph": 400, "agents.population": {"sumo": 1}}
    records = simulate_episodes(overrides, episode_count=2)
    outcomes = np.concatenate([record.outcome for record in records])
    assert np.mean(outcomes == Status.SUCCESS) > 0.9


@pytest.mark.parametrize(
    "network_name", ["roundabout", "left-hand", "multi-edge arm", "large coordinates"]
)
def test_sumo_lanes_and_positions_match_every_path(network_name, tmp_path):
    errors_m = []
    overrides = build_network_overrides(network_name, tmp_path)
    with open_flagship_simulation(overrides) as (task, _, backend):
        backend.reset(1)
        for path_index, path in enumerate(task.roads.paths):
            vehicle = task.roads.create_vehicles(np.array([path_index]))
            vehicle["id"] = path_index
            sumo_id = str(path_index)
            backend.add_vehicles(vehicle)
            while vehicle["distance_m"][0] < path.length_m - 3:
                motion = backend.simulate_decision(vehicle, np.minimum(vehicle["speed_mps"] + 1, 5))
                vehicle["distance_m"] = motion.distances_m[-1]
                vehicle["speed_mps"] = motion.speeds_mps[-1]
                sumo_lane_id = strip_world_prefix(libsumo.vehicle.getLaneID(sumo_id))
                assert sumo_lane_id == path.get_lane_at(vehicle["distance_m"][0]).id
                (expected_position,) = path.interpolate_points(motion.distances_m[-1])
                errors_m.append(math.dist(expected_position, libsumo.vehicle.getPosition(sumo_id)))
            backend.remove_vehicles(vehicle)
    assert max(errors_m) < 0.01


def test_carla_vehicles_follow_paths_far_from_the_origin(server, tmp_path):
    overrides = build_network_overrides("large coordinates", tmp_path) | get_carla_overrides(server)
    with open_flagship_simulation(overrides) as simulation:
        record = run_trips(simulation, (0.0, "north", "east", 1, 1), (0.0, "south", "east", 0, 0))
        assert (record.outcome != Status.TIMEOUT).all()
        assert not record.off_road.any()
        assert max(compute_path_errors_m(record, simulation.task.roads)) <= 0.5
