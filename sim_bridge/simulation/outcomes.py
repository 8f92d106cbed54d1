"""Detects each vehicle's outcome (collision, success or timeout) at every simulator step."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.backends.base import Motion
from sim_bridge.simulation.collisions import detect_collisions
from sim_bridge.vehicles import Status


@njit(cache=True)
def detect_outcomes(
    vehicles: Records, motion: Motion, clock_steps: Ints, goal_m: Floats, step_s: float
) -> Ints:
    """Apply `motion` to `vehicles` in place, and return the number of steps that each one drove.

    `vehicles` are on the road and sorted by world. `clock_steps` holds each world's step before the
    motion. Within a step, a collision overrides a success, and a success overrides a timeout. A
    vehicle takes no part in the steps after its outcome. Leaving the road and a contact that the
    simulator reports both count as collisions.
    """
    vehicle_count = len(vehicles)
    step_counts = np.zeros(vehicle_count, dtype=np.int64)
    has_collided = np.zeros(vehicle_count, dtype=np.bool_)
    start_poses = np.empty((vehicle_count, 3))
    initial_speeds_mps = vehicles["speed_mps"].copy()
    for step in range(len(motion.poses)):
        for i in range(vehicle_count):
            ego = vehicles[i]
            if ego["status"] == Status.DRIVING:
                step_counts[i] = step + 1
                start_poses[i, 0], start_poses[i, 1] = ego["x"], ego["y"]
                start_poses[i, 2] = ego["heading_rad"]
                ego["x"], ego["y"] = motion.poses[step, i, 0], motion.poses[step, i, 1]
                ego["heading_rad"] = motion.poses[step, i, 2]
                ego["path"] = motion.paths[i]
                ego["distance_m"] = motion.distances_m[step, i]
                ego["speed_mps"] = motion.speeds_mps[step, i]
                speed_change_mps = ego["speed_mps"] - initial_speeds_mps[i]
                ego["accel_mps2"] = speed_change_mps / (step_counts[i] * step_s)

        detect_collisions(has_collided, vehicles, start_poses, goal_m)
        for contact in motion.contacts:
            contact_step, row = contact[0], contact[1]
            has_collided[row] |= contact_step == step

        for i in range(vehicle_count):
            ego = vehicles[i]
            if ego["status"] != Status.DRIVING:
                continue
            ego["finished_step"] = clock_steps[ego["world"]] + step + 1
            if has_collided[i] or motion.off_road[step, i]:
                ego["status"] = Status.COLLISION.value
                ego["off_road"] = not has_collided[i]
            elif ego["distance_m"] >= goal_m[ego["path"]]:
                ego["status"] = Status.SUCCESS.value
            elif ego["finished_step"] >= ego["deadline_step"]:
                ego["status"] = Status.TIMEOUT.value
    return step_counts
