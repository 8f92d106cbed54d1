"""Computes the motion of commanded vehicles, and checks it against SUMO's odometers."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.backends.base import Motion
from sim_bridge.dynamics.geometry import compute_poses
from sim_bridge.dynamics.kinematics import Dynamics, integrate_decision

_ODOMETER_TOLERANCE_M = 1e-4


@njit(cache=True)
def compute_commanded_motion(
    vehicles: Records,
    target_speeds_mps: Floats,
    knots: Floats,
    first_knot: Ints,
    dynamics: Dynamics,
) -> Motion:
    """Return the motion of one decision in which all `vehicles` follow their speed commands."""
    distances_m, speeds_mps = integrate_decision(vehicles, target_speeds_mps, dynamics)
    paths = vehicles["path"].copy()
    poses = compute_poses(knots, first_knot, paths, distances_m, vehicles["length_m"].copy())
    off_road = np.zeros(distances_m.shape, np.bool_)
    return Motion(poses, distances_m, speeds_mps, paths, off_road)


@njit(cache=True)
def find_odometer_mismatch(
    computed_m: Floats, rows: Ints, measured_m: Floats, paths: Ints, goal_m: Floats
) -> int:
    """Return the first i at which `measured_m[i]` differs from `computed_m[rows[i]]`, or -1.

    `measured_m[i]` is NaN if SUMO has removed the vehicle on arrival. Its `computed_m` must then
    be at the path's `goal_m` or beyond, and is rounded up to it in place if it is just short.
    """
    for i, row in enumerate(rows):
        if np.isnan(measured_m[i]):
            if goal_m[paths[row]] - computed_m[row] > _ODOMETER_TOLERANCE_M:
                return i
            computed_m[row] = max(computed_m[row], goal_m[paths[row]])
        elif abs(measured_m[i] - computed_m[row]) > _ODOMETER_TOLERANCE_M:
            return i
    return -1
