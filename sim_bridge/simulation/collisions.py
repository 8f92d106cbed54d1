"""Detects collisions between vehicles during one simulator step."""

import math
from typing import Any

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.dynamics.geometry import Rectangle, detect_swept_overlap
from sim_bridge.vehicles import SIMULATOR, Status


@njit(cache=True)
def detect_collisions(
    has_collided: Bools, vehicles: Records, start_poses: Floats, goal_m: Floats
) -> None:
    """Set `has_collided` for each pair of driving vehicles whose bodies overlap during the step.

    `vehicles` are sorted by world, and hold the poses at the end of the step. `start_poses` holds
    the (n, 3) x, y and heading at its start. `goal_m` is the end of each path.
    """
    vehicle_count = len(vehicles)
    # A bounding circle around each vehicle's centre contains its body throughout the step.
    radii_m = np.empty(vehicle_count)
    for i, ego in enumerate(vehicles):
        dx, dy = ego["x"] - start_poses[i, 0], ego["y"] - start_poses[i, 1]
        diagonal_m = math.sqrt(ego["length_m"] ** 2 + ego["width_m"] ** 2)
        radii_m[i] = math.sqrt(dx**2 + dy**2) + diagonal_m / 2
    for i, ego in enumerate(vehicles):
        if ego["status"] != Status.DRIVING:
            continue
        for j in range(i + 1, vehicle_count):
            other = vehicles[j]
            if other["world"] != ego["world"]:
                break
            dx, dy = other["x"] - ego["x"], other["y"] - ego["y"]
            if (
                dx * dx + dy * dy <= (radii_m[i] + radii_m[j]) ** 2
                and other["status"] == Status.DRIVING
                and not (
                    _is_arriving_beside_sumo_driver(ego, other, goal_m)
                    or _is_arriving_beside_sumo_driver(other, ego, goal_m)
                )
            ):
                ego_start, ego_end = _get_start_and_end_bodies(ego, start_poses, i)
                other_start, other_end = _get_start_and_end_bodies(other, start_poses, j)
                if detect_swept_overlap(ego_start, ego_end, other_start, other_end):
                    has_collided[i] = has_collided[j] = True


@njit(cache=True, inline="always")
def _is_arriving_beside_sumo_driver(vehicle: Any, other: Any, goal_m: Floats) -> bool:
    """Return whether `vehicle` arrives in this step and SUMO drives `other`.

    SUMO removes an arriving vehicle before it computes the step's lane changes, so `other` may
    legally move into that space.
    """
    return other["controller"] == SIMULATOR and vehicle["distance_m"] >= goal_m[vehicle["path"]]


@njit(cache=True, inline="always")
def _get_start_and_end_bodies(
    vehicle: Any, start_poses: Floats, row: int
) -> tuple[Rectangle, Rectangle]:
    length_m, width_m = vehicle["length_m"], vehicle["width_m"]
    return (
        (start_poses[row, 0], start_poses[row, 1], start_poses[row, 2], length_m, width_m),
        (vehicle["x"], vehicle["y"], vehicle["heading_rad"], length_m, width_m),
    )
