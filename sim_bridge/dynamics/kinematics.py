"""Longitudinal motion along a path: reachable speeds, integration and earliest arrival times."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Records
from sim_bridge.dynamics.path_tables import CELL_LENGTH_M, PathTables

# The number of evenly spaced decision timings that a full-throttle speed profile averages.
_PHASE_COUNT = 16


class Dynamics(NamedTuple):
    """Acceleration limits and timing. `RoadMap.dynamics` has the default vehicle type's limits."""

    accel_mps2: float
    decel_mps2: float
    step_s: float
    steps_per_decision: int


class FastestTrajectory(NamedTuple):
    """A vehicle's motion at full throttle: constant acceleration, then `fastest_speed_mps`."""

    path: int
    distance_m: float
    speed_mps: float
    accel_mps2: float
    length_m: float
    acceleration_end_m: float  # Where the speed reaches the path's `fastest_speed_mps`.
    time_offset_s: float  # Beyond that point, the time from now is `fastest_time_s` plus this.


@njit(cache=True, inline="always")
def get_vehicle_dynamics(vehicle: Any, default: Dynamics) -> Dynamics:
    """Return the timing of `default` with the acceleration limits of the record `vehicle`."""
    accel_mps2, decel_mps2 = vehicle["max_accel_mps2"], vehicle["max_decel_mps2"]
    return Dynamics(accel_mps2, decel_mps2, default.step_s, default.steps_per_decision)


@njit(cache=True, inline="always")
def _find_min_allowed_speed(
    allowed_speed_mps: Floats, path: int, distance_m: float, lookahead_m: float
) -> float:
    cell_count = allowed_speed_mps.shape[1]
    first_cell = min(int(distance_m / CELL_LENGTH_M), cell_count - 1)
    end_cell = min(first_cell + int(lookahead_m / CELL_LENGTH_M) + 2, cell_count)
    min_mps = np.inf
    for cell in range(first_cell, end_cell):
        min_mps = min(min_mps, allowed_speed_mps[path, cell])
    return min_mps


@njit(cache=True)
def compute_allowed_speeds(vehicles: Records, tables: PathTables, dynamics: Dynamics) -> Floats:
    """Return each vehicle's minimum `allowed_speed_mps` within its travel of one decision."""
    decision_s = dynamics.step_s * dynamics.steps_per_decision
    speeds_mps = np.empty(len(vehicles))
    for i in range(len(vehicles)):
        ego = vehicles[i]
        lookahead_m = (ego["speed_mps"] + ego["max_accel_mps2"] * decision_s) * decision_s
        speeds_mps[i] = _find_min_allowed_speed(
            tables.allowed_speed_mps, ego["path"], ego["distance_m"], lookahead_m
        )
    return speeds_mps


@njit(cache=True, inline="always")
def compute_speed_range(
    allowed_speed_mps: Floats, path: int, distance_m: float, speed_mps: float, dynamics: Dynamics
) -> tuple[float, float]:
    """Return the minimum and maximum speed that a vehicle can reach by the next decision.

    The maximum respects the speed limit and the bends ahead, and ignores other vehicles.
    """
    decision_s = dynamics.step_s * dynamics.steps_per_decision
    max_mps = speed_mps + dynamics.accel_mps2 * decision_s
    limit_mps = _find_min_allowed_speed(allowed_speed_mps, path, distance_m, max_mps * decision_s)
    min_mps = max(speed_mps - dynamics.decel_mps2 * decision_s, 0.0)
    return min_mps, max(min(max_mps, limit_mps), min_mps)


@njit(cache=True)
def compute_speed_ranges(
    vehicles: Records, tables: PathTables, dynamics: Dynamics
) -> tuple[Floats, Floats]:
    """Return the (n,) minima and (n,) maxima of `compute_speed_range`."""
    min_mps, max_mps = np.empty(len(vehicles)), np.empty(len(vehicles))
    for i in range(len(vehicles)):
        ego = vehicles[i]
        ego_dynamics = get_vehicle_dynamics(ego, dynamics)
        min_mps[i], max_mps[i] = compute_speed_range(
            tables.allowed_speed_mps, ego["path"], ego["distance_m"], ego["speed_mps"], ego_dynamics
        )
    return min_mps, max_mps


@njit(cache=True, inline="always")
def integrate_step(
    distance_m: float, speed_mps: float, target_mps: float, dynamics: Dynamics
) -> tuple[float, float]:
    """Return the distance and speed after one simulator step, by SUMO's ballistic update.

    The speed approaches `target_mps` at the acceleration limit, and the step is driven at the mean
    of the old and the new speed.
    """
    min_mps = speed_mps - dynamics.decel_mps2 * dynamics.step_s
    max_mps = speed_mps + dynamics.accel_mps2 * dynamics.step_s
    next_speed_mps = min(max(target_mps, min_mps), max_mps)
    return distance_m + (speed_mps + next_speed_mps) / 2 * dynamics.step_s, next_speed_mps


@njit(cache=True)
def integrate_decision(
    vehicles: Records, targets_mps: Floats, dynamics: Dynamics
) -> tuple[Floats, Floats]:
    """Return the distances and the speeds after each step, both (steps_per_decision, n)."""
    distances_m = np.empty((dynamics.steps_per_decision, len(vehicles)))
    speeds_mps = np.empty((dynamics.steps_per_decision, len(vehicles)))
    for i in range(len(vehicles)):
        distance_m, speed_mps = vehicles[i]["distance_m"], vehicles[i]["speed_mps"]
        ego_dynamics = get_vehicle_dynamics(vehicles[i], dynamics)
        for step in range(dynamics.steps_per_decision):
            distance_m, speed_mps = integrate_step(
                distance_m, speed_mps, targets_mps[i], ego_dynamics
            )
            distances_m[step, i], speeds_mps[step, i] = distance_m, speed_mps
    return distances_m, speeds_mps


@njit(cache=True)
def compute_safe_speed(gap_m: float, leader_speed_mps: float, dynamics: Dynamics) -> float:
    """Return the maximum speed that allows a stop behind a leader that brakes from now on.

    The follower holds this speed for one decision before it brakes.
    """
    reaction_mps = dynamics.decel_mps2 * dynamics.step_s * dynamics.steps_per_decision
    stoppable_speed_squared = max(leader_speed_mps**2 + 2 * dynamics.decel_mps2 * gap_m, 0.0)
    return math.sqrt(reaction_mps**2 + stoppable_speed_squared) - reaction_mps


@njit(cache=True)
def compute_full_throttle_speeds(
    allowed_speed_mps: Floats, vehicle_parameters: Floats, default: Dynamics
) -> Floats:
    """Return (path_count, cell_count) full-throttle speeds, averaged over decision timings.

    A command lasts a whole decision, so a vehicle brakes early for a bend and accelerates late
    after it. A tight turn takes about 0.3 s longer than `allowed_speed_mps` implies.
    `vehicle_parameters` has the `VehicleType` fields of each path.
    """
    step_s, steps_per_decision = default.step_s, default.steps_per_decision
    cell_count = allowed_speed_mps.shape[1]
    inverse_speed_sums = np.zeros_like(allowed_speed_mps)
    for path, phase in np.ndindex(len(vehicle_parameters), _PHASE_COUNT):
        accel_mps2, decel_mps2 = vehicle_parameters[path, 2], vehicle_parameters[path, 3]
        dynamics = Dynamics(accel_mps2, decel_mps2, step_s, steps_per_decision)
        speed_mps = allowed_speed_mps[path, 0]
        distance_m = speed_mps * step_s * steps_per_decision * phase / _PHASE_COUNT
        cell = 0
        while cell < cell_count:
            _, max_mps = compute_speed_range(
                allowed_speed_mps, path, distance_m, speed_mps, dynamics
            )
            for _ in range(steps_per_decision):
                previous_mps = speed_mps
                distance_m, speed_mps = integrate_step(distance_m, speed_mps, max_mps, dynamics)
                while cell < cell_count and cell * CELL_LENGTH_M < distance_m:
                    inverse_speed_sums[path, cell] += 2 / (previous_mps + speed_mps)
                    cell += 1
    return _PHASE_COUNT / inverse_speed_sums


@njit(cache=True, inline="always")
def _compute_travel_time(travel_m: float, speed_mps: float, accel_mps2: float) -> float:
    """Return the seconds needed for `travel_m` at constant acceleration from `speed_mps`."""
    return (math.sqrt(speed_mps**2 + 2 * accel_mps2 * travel_m) - speed_mps) / accel_mps2


@njit(cache=True, inline="always")
def _interpolate_time(fastest_time_s: Floats, path: int, distance_m: float) -> float:
    fractional_cell = distance_m / CELL_LENGTH_M
    cell = min(int(fractional_cell), fastest_time_s.shape[1] - 2)
    start_s, end_s = fastest_time_s[path, cell], fastest_time_s[path, cell + 1]
    return float(start_s + (fractional_cell - cell) * (end_s - start_s))


@njit(cache=True)
def compute_fastest_trajectory(tables: PathTables, vehicle: Any) -> FastestTrajectory:
    path, distance_m = vehicle["path"], vehicle["distance_m"]
    speed_mps, accel_mps2 = vehicle["speed_mps"], vehicle["max_accel_mps2"]
    # The speed profile never accelerates faster than the vehicle, so the two curves intersect
    # once, and bisection finds the cell.
    high = tables.fastest_speed_mps.shape[1] - 1
    low = min(int(distance_m / CELL_LENGTH_M), high)
    while high - low > 1:
        middle = (low + high) // 2
        speed_squared = speed_mps**2 + 2 * accel_mps2 * (middle * CELL_LENGTH_M - distance_m)
        if speed_squared < tables.fastest_speed_mps[path, middle] ** 2:
            low = middle
        else:
            high = middle
    end_m = max(high * CELL_LENGTH_M, distance_m)
    end_s = _compute_travel_time(end_m - distance_m, speed_mps, accel_mps2)
    time_offset_s = end_s - _interpolate_time(tables.fastest_time_s, path, end_m)
    return FastestTrajectory(
        path, distance_m, speed_mps, accel_mps2, vehicle["length_m"], end_m, time_offset_s
    )


@njit(cache=True)
def compute_earliest_arrival(
    fastest_time_s: Floats, trajectory: FastestTrajectory, distance_m: float
) -> float:
    """Return the seconds until the front bumper reaches `distance_m`, or 0 if it is past it."""
    if distance_m <= trajectory.acceleration_end_m:
        travel_m = max(distance_m - trajectory.distance_m, 0.0)
        return _compute_travel_time(travel_m, trajectory.speed_mps, trajectory.accel_mps2)
    return trajectory.time_offset_s + _interpolate_time(fastest_time_s, trajectory.path, distance_m)


@njit(cache=True)
def compute_times_to_goal(vehicles: Records, tables: PathTables) -> Floats:
    """Return the seconds that each vehicle needs to finish its path, alone at full throttle."""
    times_s = np.empty(len(vehicles))
    for i in range(len(vehicles)):
        trajectory = compute_fastest_trajectory(tables, vehicles[i])
        goal_m = tables.goal_m[trajectory.path]
        times_s[i] = compute_earliest_arrival(tables.fastest_time_s, trajectory, goal_m)
    return times_s
