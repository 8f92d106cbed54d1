"""Reads the motion of the vehicles that SUMO's driver model controls."""

import math
from typing import Any

import numpy as np

from sim_bridge.arrays import Floats, Records
from sim_bridge.backends.base import Motion
from sim_bridge.backends.sumo.path_matcher import PathMatcher
from sim_bridge.dynamics.kinematics import compute_allowed_speeds
from sim_bridge.roads.tiling import strip_world_prefix
from sim_bridge.vehicles import SIMULATOR, select_vehicles

# x and y of the front bumper, heading in radians, speed, and odometer (NaN after arrival).
_VehicleState = tuple[float, float, float, float, float]
_SPEED_COLUMN, _ODOMETER_COLUMN, _COLUMN_COUNT = 3, 4, 5


class SumoDriverTracker:
    """Steps SUMO through one decision, and records the vehicles whose controller is `SIMULATOR`.

    `odometer_offsets_m` is the backend's dictionary of the vehicles that are in SUMO. The tracker
    deletes the entry of each vehicle that arrives.
    """

    def __init__(
        self,
        sumo: Any,
        path_matcher: PathMatcher,
        vehicles: Records,
        odometer_offsets_m: dict[str, float],
    ) -> None:
        self._sumo = sumo
        self._path_matcher = path_matcher
        self._roads = path_matcher.roads
        self._vehicles = vehicles
        self._odometer_offsets_m = odometer_offsets_m
        self._rows = np.flatnonzero(vehicles["controller"] == SIMULATOR)
        self._sumo_ids = list(map(str, vehicles["id"][self._rows].tolist()))
        # One list for the start of the decision, then one for each step.
        self._states = [[self._read_state(sumo_id) for sumo_id in self._sumo_ids]]
        if self._sumo_ids:
            self._apply_curve_speed_limits()

    def simulate_step(self) -> None:
        """Advance SUMO by one step, and record the new states."""
        self._sumo.simulationStep()
        offsets_m = self._odometer_offsets_m
        for sumo_id in self._sumo.simulation.getArrivedIDList():
            offsets_m.pop(sumo_id, None)
        self._states.append(
            [
                self._read_state(sumo_id) if sumo_id in offsets_m else self._predict_state(last)
                for sumo_id, last in zip(self._sumo_ids, self._states[-1], strict=True)
            ]
        )

    def get_latest_poses(self) -> Floats:
        """Return the (n, 3) centre poses of the n tracked vehicles after the latest step."""
        return self._compute_centre_poses(np.array(self._states[-1]).reshape(-1, _COLUMN_COUNT))

    def fill_motion(self, motion: Motion) -> None:
        """Overwrite the tracked vehicles' entries in `motion` with the recorded steps."""
        if not self._sumo_ids:
            return
        rows = self._rows
        states = np.array(self._states)  # (steps + 1, n, _COLUMN_COUNT)
        motion.poses[:, rows] = self._compute_centre_poses(states[1:])
        motion.speeds_mps[:, rows] = states[1:, :, _SPEED_COLUMN]

        odometers_m = states[:, :, _ODOMETER_COLUMN]
        distances_m = self._vehicles["distance_m"][rows] + odometers_m - odometers_m[0]
        for column, (row, sumo_id) in enumerate(zip(rows.tolist(), self._sumo_ids, strict=True)):
            if match := self._locate_on_path(sumo_id, int(motion.paths[row])):
                motion.paths[row], final_distance_m = match
                # A lane change can move the vehicle to a path of another length.
                distances_m[:, column] += final_distance_m - distances_m[-1, column]
        goal_m = self._roads.tables.goal_m[motion.paths[rows]]
        motion.distances_m[:, rows] = np.where(np.isnan(odometers_m), goal_m, distances_m)[1:]

    def _apply_curve_speed_limits(self) -> None:
        """Limit the speeds as for commanded vehicles.

        SUMO's drivers slow down for only some curves, and could otherwise finish in less than the
        free-flow time.
        """
        vehicles = select_vehicles(self._vehicles, self._rows)
        limits_mps = compute_allowed_speeds(vehicles, self._roads.tables, self._roads.dynamics)
        for sumo_id, limit_mps in zip(self._sumo_ids, limits_mps.tolist(), strict=True):
            self._sumo.vehicle.setMaxSpeed(sumo_id, limit_mps)

    def _read_state(self, sumo_id: str) -> _VehicleState:
        vehicle_api = self._sumo.vehicle
        x, y = vehicle_api.getPosition(sumo_id)
        # SUMO's angle is in degrees clockwise from north.
        heading_rad = math.radians(90 - vehicle_api.getAngle(sumo_id))
        return x, y, heading_rad, vehicle_api.getSpeed(sumo_id), vehicle_api.getDistance(sumo_id)

    def _predict_state(self, state: _VehicleState) -> _VehicleState:
        """Advance `state` one step at constant velocity: SUMO deletes a vehicle on arrival."""
        x, y, heading_rad, speed_mps, _ = state
        step_distance_m = speed_mps * self._roads.dynamics.step_s
        x += step_distance_m * math.cos(heading_rad)
        y += step_distance_m * math.sin(heading_rad)
        return x, y, heading_rad, speed_mps, math.nan

    def _compute_centre_poses(self, states: Floats) -> Floats:
        """Convert (..., n, 5) front-bumper `states` to (..., n, 3) centre poses."""
        front_x, front_y, heading_rad = np.moveaxis(states[..., :3], -1, 0)
        half_length_m = self._vehicles["length_m"][self._rows] / 2
        x = front_x - half_length_m * np.cos(heading_rad)
        y = front_y - half_length_m * np.sin(heading_rad)
        return np.stack([x, y, heading_rad], axis=-1)

    def _locate_on_path(self, sumo_id: str, previous_path: int) -> tuple[int, float] | None:
        """Return a vehicle's current path index and its distance along that path.

        Return None if the vehicle has arrived, or is on a lane that no path uses.
        """
        if sumo_id not in self._odometer_offsets_m:
            return None
        vehicle_api = self._sumo.vehicle
        lane_id = strip_world_prefix(vehicle_api.getLaneID(sumo_id))
        exit_edge_id = strip_world_prefix(vehicle_api.getRoute(sumo_id)[-1])
        match = self._path_matcher.match_path(previous_path, lane_id, exit_edge_id)
        if match is None:
            return None
        path_index, lane_start_m = match
        return path_index, lane_start_m + vehicle_api.getLanePosition(sumo_id)
