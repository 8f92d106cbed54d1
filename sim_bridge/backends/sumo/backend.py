"""The SUMO backend. It sends each commanded vehicle one speed command per decision."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.backends.base import Motion
from sim_bridge.backends.sumo.commanded_motion import (
    compute_commanded_motion,
    find_odometer_mismatch,
)
from sim_bridge.backends.sumo.driver_tracker import SumoDriverTracker
from sim_bridge.backends.sumo.driver_type_table import DriverTypeTable
from sim_bridge.backends.sumo.path_matcher import PathMatcher
from sim_bridge.backends.sumo.session import SumoSession
from sim_bridge.backends.sumo.signals import SignalControl
from sim_bridge.errors import RunError
from sim_bridge.roads.paths import LanePath
from sim_bridge.roads.roadmap import PathBlock, RoadMap
from sim_bridge.roads.tiling import add_world_prefix, tile_network
from sim_bridge.vehicles import SIMULATOR, select_vehicles

# This TraCI speed mode keeps the acceleration and deceleration limits, and disables braking for
# other vehicles, traffic signals and speed limits.
_COMMANDED_SPEED_MODE = 102
_NO_LANE_CHANGE_MODE = 0
# The `keepRoute` flags of `moveToXY`: stay on the route, and allow an offset from the lane centre.
_KEEP_ROUTE_WITH_OFFSET = 3
_INSERTION_FIELDS = ("id", "world", "path", "distance_m", "speed_mps", "group", "controller")


class SumoBackend:
    """Runs all worlds in one SUMO simulation.

    The poses of commanded vehicles are computed rather than read at every step, and are checked
    against SUMO's odometers after each decision. Vehicles that SUMO drives are read at every step.

    With `has_sumo_drivers=False` the network has neither lane changes nor right of way, which
    halves the cost of a SUMO step.
    """

    def __init__(self, roads: RoadMap, gui: bool = False, has_sumo_drivers: bool = True) -> None:
        self.roads = roads
        self.session = SumoSession(gui)
        self._has_sumo_drivers = has_sumo_drivers
        self._path_matcher = PathMatcher(roads)
        self._driver_types = DriverTypeTable(roads)
        self._signals = SignalControl(roads)
        self._path_has_branches = np.array([path.has_lane_branches for path in roads.paths])
        self._any_path_has_branches = bool(self._path_has_branches.any())
        self._decision_s = roads.scenario.time.decision_s
        self._route_ids: set[str] = set()
        # For each vehicle that is in SUMO, by its id there: distance along the path minus odometer.
        self._odometer_offsets_m: dict[str, float] = {}

    def get_metadata(self) -> dict[str, Any]:
        return {"sumo": version("libsumo")}

    def reset(self, world_count: int) -> None:
        network_file = tile_network(
            self._signals.network_file, world_count, keep_right_of_way=self._has_sumo_drivers
        )
        self.session.load_network(
            network_file, self.roads.dynamics.step_s, self._driver_types.additional_file
        )
        self._signals.reset(world_count)
        self._route_ids.clear()
        self._odometer_offsets_m.clear()
        with self.session.use_traci() as sumo:
            for block in self.roads.blocks.values():
                _create_vehicle_type(sumo, block)

    def add_vehicles(self, vehicles: Records) -> Bools:
        columns = [vehicles[field].tolist() for field in _INSERTION_FIELDS]
        with self.session.use_traci() as sumo:
            for row, fields in enumerate(zip(*columns, strict=True)):
                vehicle_id, world, path_index, distance_m, speed_mps, group, controller = fields
                sumo_id = str(vehicle_id)
                path = self.roads.paths[path_index]
                block = self.roads.block_by_path[path_index]
                is_commanded = controller != SIMULATOR
                if is_commanded:
                    type_id, speed_factor = _get_type_id(block), None
                else:
                    type_id, speed_factor = self._get_driver_type(vehicles, row, block)
                # Where one lane connects to several, `arrivalLane` selects the connection.
                sumo.vehicle.add(
                    sumo_id,
                    self._ensure_route(sumo, path, world),
                    type_id,
                    departLane=str(path.lanes[0].index),
                    departSpeed=repr(speed_mps),
                    arrivalLane=str(path.lanes[-1].index) if is_commanded else "current",
                )
                if is_commanded and path_index in self._signals.closed_paths:
                    sumo.vehicle.setVehicleClass(sumo_id, "ignoring")
                # `vehicle.add` only queues the vehicle. `moveTo` inserts it before the next step.
                sumo.vehicle.moveTo(sumo_id, add_world_prefix(path.lanes[0].id, world), distance_m)
                if is_commanded:
                    sumo.vehicle.setSpeedMode(sumo_id, _COMMANDED_SPEED_MODE)
                    sumo.vehicle.setLaneChangeMode(sumo_id, _NO_LANE_CHANGE_MODE)
                elif speed_factor is not None:
                    sumo.vehicle.setSpeedFactor(sumo_id, speed_factor)
                self.session.set_group_colour(sumo_id, group)
                self._odometer_offsets_m[sumo_id] = distance_m
        return np.ones(len(vehicles), dtype=bool)

    def remove_vehicles(self, vehicles: Records) -> None:
        if not len(vehicles):
            return
        with self.session.use_traci() as sumo:
            for sumo_id in map(str, vehicles["id"].tolist()):
                if sumo_id in self._odometer_offsets_m:  # SUMO removes arrived vehicles itself.
                    sumo.vehicle.remove(sumo_id)
                    del self._odometer_offsets_m[sumo_id]

    def simulate_decision(self, vehicles: Records, target_speeds_mps: Floats) -> Motion:
        tables, dynamics = self.roads.tables, self.roads.dynamics
        offsets_m = self._odometer_offsets_m
        motion = compute_commanded_motion(
            vehicles, target_speeds_mps, tables.knots, tables.first_knot, dynamics
        )
        commanded_rows = (vehicles["controller"] != SIMULATOR).nonzero()[0]
        commanded_ids = list(map(str, vehicles["id"][commanded_rows].tolist()))
        commands_mps = target_speeds_mps[commanded_rows].tolist()
        with self.session.use_traci() as sumo:
            self._signals.update_phases(sumo)
            set_speed, read_odometer = sumo.vehicle.setSpeed, sumo.vehicle.getDistance
            for sumo_id, speed_mps in zip(commanded_ids, commands_mps, strict=True):
                set_speed(sumo_id, speed_mps)
            if len(commanded_ids) < len(vehicles):
                tracker = SumoDriverTracker(sumo, self._path_matcher, vehicles, offsets_m)
                for _ in range(dynamics.steps_per_decision):
                    tracker.simulate_step()
                tracker.fill_motion(motion)
            else:
                sumo.simulationStep(sumo.simulation.getTime() + self._decision_s)
                for sumo_id in sumo.simulation.getArrivedIDList():
                    del offsets_m[sumo_id]
            measured_m = [
                offsets_m[sumo_id] + read_odometer(sumo_id) if sumo_id in offsets_m else np.nan
                for sumo_id in commanded_ids
            ]
        self._check_odometers(vehicles, commanded_rows, np.array(measured_m), motion)
        if self._any_path_has_branches:
            commanded_vehicles = select_vehicles(vehicles, commanded_rows)
            self._correct_lanes(commanded_vehicles, motion.distances_m[-1, commanded_rows])
        return motion

    @contextmanager
    def track_sumo_drivers(self, vehicles: Records) -> Iterator[SumoDriverTracker]:
        """Yield a tracker with which the caller simulates one decision, one step at a time."""
        with self.session.use_traci() as sumo:
            self._signals.update_phases(sumo)
            yield SumoDriverTracker(sumo, self._path_matcher, vehicles, self._odometer_offsets_m)

    def set_next_poses(self, vehicles: Records, poses: Floats, distances_m: Floats) -> None:
        """Make the next step move `vehicles` to (n, 3) centre `poses`, regardless of their speeds.

        `distances_m`, (n,), are the matching distances along their paths, which select the lanes.
        """
        x, y, heading_rad = poses.T
        half_length_m = vehicles["length_m"] / 2
        # SUMO's pose is that of the front bumper, with an angle in degrees clockwise from north.
        sumo_poses = np.column_stack(
            [
                x + half_length_m * np.cos(heading_rad),
                y + half_length_m * np.sin(heading_rad),
                (90 - np.degrees(heading_rad)) % 360,
            ]
        )
        fields = vehicles[["id", "world", "path"]].tolist()
        with self.session.use_traci() as sumo:
            for (vehicle_id, world, path_index), sumo_pose, distance_m in zip(
                fields, sumo_poses.tolist(), distances_m.tolist(), strict=True
            ):
                sumo_id = str(vehicle_id)
                if sumo_id in self._odometer_offsets_m:
                    lane = self.roads.paths[path_index].get_lane_at(distance_m)
                    edge_id = add_world_prefix(lane.edge, world)
                    sumo.vehicle.moveToXY(
                        sumo_id, edge_id, lane.index, *sumo_pose, _KEEP_ROUTE_WITH_OFFSET
                    )

    def pop_event_counts(self) -> dict[str, int]:
        return {}

    def close(self) -> None:
        self.session.close()

    def _get_driver_type(
        self, vehicles: Records, row: int, block: PathBlock
    ) -> tuple[str, float | None]:
        """Return the `vType` id and the speed factor, if any, of a vehicle that SUMO drives."""
        if not self._has_sumo_drivers:
            raise ValueError(
                f"vehicle {vehicles['id'][row]} has the controller SIMULATOR, but the backend was "
                f"created with has_sumo_drivers=False"
            )
        driver_type = int(vehicles["driver_type"][row])
        if not driver_type:
            return _get_type_id(block), None
        type_id, speed_factors = self._driver_types.get_type(block.layout_index, driver_type)
        # `lot` is the vehicle's own random number, so the speed factor is the same for any policy.
        return type_id, speed_factors.compute_quantile(float(vehicles["lot"][row]))

    def _ensure_route(self, sumo: Any, path: LanePath, world: int) -> str:
        """Return the id of the SUMO route for `path` in `world`, and define it on first use."""
        route_id = f"{world} {path.lanes[0].edge} {path.lanes[-1].edge}"
        if route_id not in self._route_ids:
            sumo.route.add(route_id, [add_world_prefix(edge, world) for edge in path.edges])
            self._route_ids.add(route_id)
        return route_id

    def _check_odometers(
        self, vehicles: Records, rows: Ints, measured_m: Floats, motion: Motion
    ) -> None:
        """Raise RunError unless SUMO's distances for `rows` match the last step of `motion`."""
        computed_m = motion.distances_m[-1]
        goal_m = self.roads.tables.goal_m
        index = find_odometer_mismatch(computed_m, rows, measured_m, motion.paths, goal_m)
        if index >= 0:
            row = rows[index]
            raise RunError(
                f"SUMO did not drive vehicle {vehicles['id'][row]} as commanded: its distance "
                f"along the path is {measured_m[index]:.3f} m, expected {computed_m[row]:.3f} m"
            )

    def _correct_lanes(self, vehicles: Records, distances_m: Floats) -> None:
        """Move vehicles back onto their paths where SUMO chose another lane at a branch."""
        rows = np.flatnonzero(self._path_has_branches[vehicles["path"]])
        fields = vehicles[["id", "world", "path"]][rows].tolist()
        offsets_m = self._odometer_offsets_m
        with self.session.use_traci() as sumo:
            for (vehicle_id, world, path_index), distance_m in zip(
                fields, distances_m[rows].tolist(), strict=True
            ):
                sumo_id = str(vehicle_id)
                lane = self.roads.paths[path_index].get_lane_at(distance_m)
                expected_lane_id = add_world_prefix(lane.id, world)
                if sumo_id in offsets_m and sumo.vehicle.getLaneID(sumo_id) != expected_lane_id:
                    sumo.vehicle.moveTo(sumo_id, expected_lane_id, distance_m - lane.start_m)
                    offsets_m[sumo_id] = distance_m - sumo.vehicle.getDistance(sumo_id)


def _get_type_id(block: PathBlock) -> str:
    return str(block.paths.start)


def _create_vehicle_type(sumo: Any, block: PathBlock) -> None:
    """Define the SUMO `vType` of the vehicles on the paths of `block`, with no randomness."""
    type_id, vehicle_type = _get_type_id(block), block.vehicle_type
    sumo.vehicletype.copy("DEFAULT_VEHTYPE", type_id)
    sumo.vehicletype.setLength(type_id, vehicle_type.length_m)
    sumo.vehicletype.setWidth(type_id, vehicle_type.width_m)
    sumo.vehicletype.setAccel(type_id, vehicle_type.accel_mps2)
    sumo.vehicletype.setDecel(type_id, vehicle_type.decel_mps2)
    sumo.vehicletype.setEmergencyDecel(type_id, 2 * vehicle_type.decel_mps2)
    sumo.vehicletype.setMaxSpeed(type_id, vehicle_type.max_speed_mps)
    sumo.vehicletype.setImperfection(type_id, 0.0)
    sumo.vehicletype.setSpeedDeviation(type_id, 0.0)
