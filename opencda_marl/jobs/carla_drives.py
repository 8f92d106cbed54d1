"""The test drives of `check-carla`: how accurately a server's vehicles follow speeds and paths."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sim_bridge.arrays import Records
from sim_bridge.backends.carla.backend import CarlaBackend
from sim_bridge.backends.carla.vehicle_controller import project_onto_paths
from sim_bridge.dynamics.kinematics import compute_speed_ranges
from sim_bridge.simulation.outcomes import detect_outcomes
from sim_bridge.vehicles import Status

MAX_PATH_ERROR_M = 0.5
MAX_SPEED_ERROR_MPS = 0.5

# The speed error is measured only after the command has been constant for this long.
_SETTLING_TIME_S = 1.2
_STEP_SPEEDS_MPS = (6.0, 11.0, 0.0, 4.0)
_STEP_DURATION_S = 5.0
# By name, the requested speed as a function of the time in seconds.
_SPEED_PROFILES: dict[str, Callable[[float], float]] = {
    "full speed": lambda time_s: np.inf,
    "speed steps": lambda time_s: _STEP_SPEEDS_MPS[
        int(time_s / _STEP_DURATION_S) % len(_STEP_SPEEDS_MPS)
    ],
}
_TIMEOUT_FACTOR = 10  # A drive times out after this multiple of its unimpeded trip time.
_COLLISION_SPEED_MPS = 4.0
_COLLISION_INITIAL_GAP_M = 6.0


class DriveResult(NamedTuple):
    name: str
    has_arrived: bool
    path_error_m: float  # Maximum distance of the vehicle's centre from the lane's centre line.
    speed_error_mps: float  # Maximum error; NaN if no command lasted for `_SETTLING_TIME_S`.
    step_count: int
    wall_time_s: float

    @property
    def has_passed(self) -> bool:
        exceeds_speed_error = self.speed_error_mps > MAX_SPEED_ERROR_MPS  # False for NaN.
        is_on_path = self.path_error_m <= MAX_PATH_ERROR_M
        return self.has_arrived and is_on_path and not exceeds_speed_error


class CollisionCheckResult(NamedTuple):
    detected_by_overlap: bool
    detected_by_sensors: bool


def run_test_drives(backend: CarlaBackend) -> Iterator[DriveResult]:
    """Drive between every pair of arms at full speed, then each kind of turn with speed steps.

    Where several paths connect two arms, use the one with the tightest curve.
    """
    roads = backend.roads
    min_speeds_mps = roads.tables.allowed_speed_mps.min(axis=1)
    path_indices = [
        min(candidates, key=lambda index: min_speeds_mps[index])
        for candidates in roads.legal_paths.values()
    ]
    path_indices = [i for i in path_indices if roads.paths[i].entry != roads.paths[i].exit]
    for path_index in path_indices:
        yield run_test_drive(backend, path_index, "full speed")
    path_by_turn = {roads.paths[path_index].turn: path_index for path_index in path_indices}
    for path_index in path_by_turn.values():
        yield run_test_drive(backend, path_index, "speed steps")


def run_test_drive(backend: CarlaBackend, path_index: int, speed_profile: str) -> DriveResult:
    """Drive one vehicle along a path. `speed_profile` is "full speed" or "speed steps"."""
    roads = backend.roads
    length_m = float(roads.vehicle_parameters[path_index, 0])
    decision_s = roads.scenario.time.decision_s
    timeout_s = _TIMEOUT_FACTOR * roads.unimpeded_trip_s[path_index]
    entry_speed_mps = roads.entry_speed_mps[path_index]
    vehicles = _reset_with_vehicles(backend, path_index, [length_m], [entry_speed_mps], timeout_s)

    path_error_m, speed_error_mps = 0.0, np.nan
    command_mps = command_age_s = 0.0
    step_count = 0
    has_arrived = False
    start_time_s = time.perf_counter()
    for decision_index in range(int(timeout_s / decision_s)):
        requested_mps = _SPEED_PROFILES[speed_profile](decision_index * decision_s)
        speed_range_mps = compute_speed_ranges(vehicles, roads.tables, roads.dynamics)
        target_speeds_mps = np.clip(requested_mps, *speed_range_mps)
        command_age_s = command_age_s + decision_s if target_speeds_mps[0] == command_mps else 0.0
        command_mps = target_speeds_mps[0]
        actor_rows, motion = backend.start_decision(vehicles, target_speeds_mps)
        for step_index in range(roads.dynamics.steps_per_decision):
            backend.simulate_step(actor_rows, motion, step_index)
            step_count += 1
            has_arrived = bool(motion.distances_m[step_index, 0] >= roads.tables.goal_m[path_index])
            if has_arrived:
                break
            (offset_m,) = project_onto_paths(backend.actor_manager.actors, roads.tables, length_m)
            path_error_m = max(path_error_m, offset_m)
            if command_age_s >= _SETTLING_TIME_S:
                speed_mps = motion.speeds_mps[step_index, 0]
                speed_error_mps = np.fmax(speed_error_mps, abs(speed_mps - command_mps))
        if has_arrived or motion.off_road.any():
            break
        vehicles["distance_m"] = motion.distances_m[-1]
        # Continuing from the commanded speed, not the measured one, exposes a vehicle that lags.
        vehicles["speed_mps"] = target_speeds_mps

    path = roads.paths[path_index]
    route = f"{roads.arms[path.entry].name} to {roads.arms[path.exit].name}"
    return DriveResult(
        name=f"{route} ({path.turn.name.lower()}), {speed_profile}",
        has_arrived=has_arrived,
        path_error_m=float(path_error_m),
        speed_error_mps=float(speed_error_mps),
        step_count=step_count,
        wall_time_s=time.perf_counter() - start_time_s,
    )


def run_collision_check(backend: CarlaBackend) -> CollisionCheckResult:
    """Drive a vehicle into the rear of a stationary one, and report what detects the collision."""
    roads = backend.roads
    length_m = float(roads.vehicle_parameters[0, 0])
    distances_m = [2 * length_m + _COLLISION_INITIAL_GAP_M, length_m]
    target_speeds_mps = np.array([0.0, _COLLISION_SPEED_MPS])
    timeout_s = 2 * _COLLISION_INITIAL_GAP_M / _COLLISION_SPEED_MPS
    vehicles = _reset_with_vehicles(backend, 0, distances_m, target_speeds_mps.tolist(), timeout_s)
    world_steps = np.zeros(1, dtype=np.int64)
    while (vehicles["status"] == Status.DRIVING).all():
        motion = backend.simulate_decision(vehicles, target_speeds_mps)
        # Without the sensors' contacts, only the rectangle overlap test can detect the collision.
        motion = motion._replace(contacts=motion.contacts[:0])
        detect_outcomes(vehicles, motion, world_steps, roads.tables.goal_m, roads.dynamics.step_s)
        world_steps += roads.dynamics.steps_per_decision
    # With a contact margin, the rectangles overlap before the vehicles touch.
    backend.simulate_decision(vehicles, target_speeds_mps)
    backend.remove_vehicles(vehicles)
    event_counts = backend.pop_event_counts()
    has_collided = (vehicles["status"] == Status.COLLISION) & ~vehicles["off_road"]
    sensed_count = event_counts["collisions_sensed"] + event_counts["contacts_without_collision"]
    return CollisionCheckResult(bool(has_collided.all()), sensed_count > 0)


def _reset_with_vehicles(
    backend: CarlaBackend,
    path_index: int,
    distances_m: list[float],
    speeds_mps: list[float],
    timeout_s: float,
) -> Records:
    """Reset `backend`, add a vehicle on the path for each of `distances_m`, and return them."""
    vehicles = backend.roads.create_vehicles(np.full(len(distances_m), path_index))
    vehicles["id"] = np.arange(len(vehicles))
    vehicles["status"] = Status.DRIVING.value
    vehicles["distance_m"] = distances_m
    vehicles["speed_mps"] = speeds_mps
    vehicles["deadline_step"] = timeout_s / backend.roads.scenario.time.step_s
    poses = backend.roads.compute_poses(vehicles, vehicles["distance_m"][None].copy())[0]
    vehicles["x"], vehicles["y"], vehicles["heading_rad"] = poses.T
    backend.reset(1)
    for row in range(len(vehicles)):
        while not backend.add_vehicles(vehicles[row : row + 1]).all():
            backend.simulate_decision(vehicles[:0], np.zeros(0))  # Advance time before the retry.
    return vehicles
