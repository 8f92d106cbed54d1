"""A car-following driver that keeps a safe gap to its leader and ignores crossing traffic."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.conflicts.leaders import find_leaders
from sim_bridge.dynamics.kinematics import Dynamics, compute_safe_speed, get_vehicle_dynamics
from sim_bridge.roads.roadmap import RoadMap

# Replaces the infinite gap of a vehicle without a leader, because target speeds must be finite.
_MAX_GAP_M = 1000.0


class Vanilla:
    def __init__(self, roads: RoadMap) -> None:
        self._roads = roads

    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        roads = self._roads
        gaps_m, leader_speeds_mps, _ = find_leaders(vehicles, roads.conflicts)
        usable_gaps_m = np.minimum(gaps_m, _MAX_GAP_M) - roads.scenario.vehicle.entry_gap_m
        return _compute_safe_speeds(vehicles, usable_gaps_m, leader_speeds_mps, roads.dynamics)[own]


@njit(cache=True)
def _compute_safe_speeds(
    vehicles: Records, gaps_m: Floats, leader_speeds_mps: Floats, default_dynamics: Dynamics
) -> Floats:
    speeds_mps = np.empty(len(vehicles))
    for i in range(len(vehicles)):
        dynamics = get_vehicle_dynamics(vehicles[i], default_dynamics)
        speeds_mps[i] = compute_safe_speed(gaps_m[i], leader_speeds_mps[i], dynamics)
    return speeds_mps
