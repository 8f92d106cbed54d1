"""Vehicle insertion: selects the waiting vehicles that can enter the road, and their speeds."""

from typing import Any

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.dynamics.geometry import compute_pose
from sim_bridge.dynamics.kinematics import Dynamics, compute_safe_speed, get_vehicle_dynamics
from sim_bridge.roads import zones as z
from sim_bridge.roads.roadmap import EntryTables
from sim_bridge.vehicles import Status


@njit(cache=True)
def compute_entry_speeds(
    vehicles: Records, entry_tables: EntryTables, conflicts: z.Conflicts, dynamics: Dynamics
) -> Floats:
    """Return each vehicle's insertion speed in m/s, or -1 if it is not inserted at this decision.

    `vehicles` holds the waiting and driving vehicles, sorted by world and then in schedule order.
    Each entry lane is a FIFO queue. Its first vehicle enters once the rearmost driving vehicle of
    that lane, its leader, is at least `entry_tables.gap_m` ahead.
    """
    # Per (world, entry lane): the furthest admissible front position, and the leader's state.
    shape = (vehicles[-1]["world"] + 1, entry_tables.lane.max() + 1)
    max_front_m = np.full(shape, np.inf)
    leader_speeds_mps = np.zeros(shape)
    leader_decels_mps2 = np.ones(shape)
    for vehicle in vehicles:
        path = vehicle["path"]
        queue = (vehicle["world"], entry_tables.lane[path])
        limit_m = vehicle["distance_m"] - vehicle["length_m"] - entry_tables.gap_m[path]
        if vehicle["status"] == Status.DRIVING and limit_m < max_front_m[queue]:
            max_front_m[queue] = limit_m
            leader_speeds_mps[queue] = vehicle["speed_mps"]
            leader_decels_mps2[queue] = vehicle["max_decel_mps2"]

    entry_speeds_mps = np.full(len(vehicles), -1.0)
    for row in range(len(vehicles)):
        ego = vehicles[row]
        if ego["status"] != Status.WAITING:
            continue
        path = ego["path"]
        queue = (ego["world"], entry_tables.lane[path])
        free_gap_m = max_front_m[queue] - ego["distance_m"]
        max_front_m[queue] = -np.inf  # Blocks the rest of the queue at this decision.
        if free_gap_m < 0:
            continue
        if entry_tables.starts_in_zone[path] and _has_entry_conflict(
            ego, vehicles, entry_speeds_mps, conflicts
        ):
            continue
        # `compute_safe_speed` assumes equal decelerations. If the leader brakes harder, use the
        # lower speed that gives the same stopping distance at the ego's deceleration.
        decel_ratio = min(ego["max_decel_mps2"] / leader_decels_mps2[queue], 1.0)
        leader_mps = leader_speeds_mps[queue] * np.sqrt(decel_ratio)
        safe_mps = compute_safe_speed(free_gap_m, leader_mps, get_vehicle_dynamics(ego, dynamics))
        entry_speeds_mps[row] = min(safe_mps, entry_tables.max_speed_mps[path])
    return entry_speeds_mps


@njit(cache=True)
def insert_vehicles(
    vehicles: Records, speeds_mps: Floats, world_steps: Ints, knots: Floats, first_knot: Ints
) -> None:
    """Set the pose, speed, status and `entered_step` of each of `vehicles`, in place.

    `world_steps` is each world's current step. `knots` and `first_knot` are from `PathTables`.
    """
    for row, vehicle in enumerate(vehicles):
        centre_line = knots[first_knot[vehicle["path"]] : first_knot[vehicle["path"] + 1]]
        pose = compute_pose(centre_line, vehicle["distance_m"], vehicle["length_m"])
        vehicle["x"], vehicle["y"], vehicle["heading_rad"] = pose
        vehicle["status"] = Status.DRIVING.value
        vehicle["speed_mps"] = speeds_mps[row]
        vehicle["entered_step"] = world_steps[vehicle["world"]]


@njit(cache=True)
def _has_entry_conflict(
    ego: Any, vehicles: Records, entry_speeds_mps: Floats, conflicts: z.Conflicts
) -> bool:
    """Return whether `ego` would start in a conflict zone that another vehicle has not yet left.

    This considers driving vehicles, and those already selected in `entry_speeds_mps`.
    """
    for row in range(len(vehicles)):
        other = vehicles[row]
        is_on_road = other["status"] == Status.DRIVING or entry_speeds_mps[row] >= 0
        if other["world"] == ego["world"] and is_on_road:
            first, end = conflicts.zone_span[ego["path"], other["path"]]
            for zone in conflicts.zones[first:end]:
                if zone[z.START] <= ego["distance_m"] and other["distance_m"] <= zone[z.OTHER_END]:
                    return True
    return False
