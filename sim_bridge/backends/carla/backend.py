"""The CARLA backend: one world, whose vehicles are controlled by throttle, brake and steering."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.backends.base import Motion
from sim_bridge.backends.carla.actor_manager import ActorManager
from sim_bridge.backends.carla.client import import_carla
from sim_bridge.backends.carla.contacts import ContactTracker
from sim_bridge.backends.carla.coordinates import CoordinateFrame
from sim_bridge.backends.carla.opendrive import prepare_opendrive
from sim_bridge.backends.carla.server import ServerConnection
from sim_bridge.backends.carla.settings import CarlaSettings
from sim_bridge.backends.carla.vehicle_controller import (
    ACTOR_STATE,
    VehicleController,
    compute_controls,
    project_onto_paths,
)
from sim_bridge.roads.netconvert import export_opendrive
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.vehicles import SIMULATOR

# The keys of `simulator_events` in a summary. docs/carla.md defines them.
_EVENT_NAMES = (
    "collisions_sensed",
    "collisions_not_sensed",
    "late_collisions",
    "contacts_without_collision",
    "refused_spawns",
    "server_restarts",
)
_PROBE_DISTANCE_M = 12.0  # The probe vehicle is spawned at this distance along the first path.
_SPECTATOR_HEIGHT_M = 90.0


class CarlaBackend:
    """Simulates one world on the server at `address`.

    The attribute `roads` is the given road map, adapted to `settings.step_s` and to the size of
    `settings.blueprint` plus `settings.contact_margin_m`.
    """

    def __init__(self, roads: RoadMap, gui: bool, settings: CarlaSettings, address: str) -> None:
        self._settings = settings
        self._late_collisions: dict[int, int] = {}
        origin_x, origin_y = roads.centre.round().tolist()
        opendrive = prepare_opendrive(export_opendrive(roads.network_file, (origin_x, origin_y)))
        self._connection = ServerConnection(address, settings, opendrive, render=gui)
        with ExitStack() as cleanup_on_error:
            cleanup_on_error.callback(self._connection.close)
            coordinate_frame = CoordinateFrame(origin_x, origin_y)
            self.actor_manager = ActorManager(
                self._connection, settings, coordinate_frame, _compute_probe_pose(roads)
            )
            model = self.actor_manager.vehicle_model
            length_m = model.length_m + 2 * settings.contact_margin_m
            width_m = model.width_m + 2 * settings.contact_margin_m
            self.roads = roads.adapt_to_simulator(settings.step_s, length_m, width_m)
            self._controller = VehicleController(
                **settings.pilot.model_dump(),
                step_s=settings.step_s,
                length_m=length_m,
                steering_speeds_mps=model.steering_speeds_mps,
                max_wheel_angles_rad=model.max_wheel_angles_rad,
                gear_table=model.gear_table,
            )
            self.contact_tracker = ContactTracker(
                self.actor_manager.sensors, self.roads.tables.goal_m, (length_m, width_m)
            )
            if gui:
                self._move_spectator_above_junction()
            cleanup_on_error.pop_all()

    def get_metadata(self) -> dict[str, Any]:
        model = self.actor_manager.vehicle_model
        return {
            "carla": self._connection.server_version,
            "blueprint": self._settings.blueprint,
            "length_m": model.length_m,
            "width_m": model.width_m,
        }

    def reset(self, world_count: int) -> None:
        if world_count != 1:
            raise ValueError(f"world_count must be 1 on a CARLA server, got {world_count}")
        self.actor_manager.destroy_vehicles(self.actor_manager.actors["vehicle_id"])
        self.pop_event_counts()

    def add_vehicles(self, vehicles: Records) -> Bools:
        actors = np.zeros(len(vehicles), dtype=ACTOR_STATE)
        actors["vehicle_id"] = vehicles["id"]
        actors["is_mirror"] = vehicles["controller"] == SIMULATOR
        actors["path"] = vehicles["path"]
        actors["distance_m"] = vehicles["distance_m"]
        actors["speed_mps"] = actors["previous_speed_mps"] = vehicles["speed_mps"]
        actors["pose"] = self.roads.compute_poses(vehicles, vehicles["distance_m"][None].copy())[0]
        is_accepted = self.actor_manager.spawn_vehicles(actors)
        self.contact_tracker.add_vehicles(vehicles[is_accepted])
        return is_accepted

    def remove_vehicles(self, vehicles: Records) -> None:
        self.contact_tracker.record_outcomes(vehicles)
        self.actor_manager.destroy_vehicles(vehicles["id"])

    def simulate_decision(self, vehicles: Records, target_speeds_mps: Floats) -> Motion:
        actor_rows, motion = self.start_decision(vehicles, target_speeds_mps)
        for step_index in range(self.roads.dynamics.steps_per_decision):
            self.simulate_step(actor_rows, motion, step_index)
        return self.contact_tracker.attach_contacts(vehicles, motion)

    def start_decision(self, vehicles: Records, target_speeds_mps: Floats) -> tuple[Ints, Motion]:
        """Set each vehicle's reference speed to a ramp that ends at its target speed.

        Return the (n,) rows of `vehicles` in `actor_manager.actors`, and an uninitialised `Motion`.
        Pass both to `simulate_step`, once for each step of the decision.
        """
        actors = self.actor_manager.actors
        step_count = self.roads.dynamics.steps_per_decision
        decision_s = self.roads.dynamics.step_s * step_count
        actor_rows = np.searchsorted(actors["vehicle_id"], vehicles["id"])
        speed_changes_mps = target_speeds_mps - actors["speed_mps"][actor_rows]
        actors["reference_speed_mps"] = actors["speed_mps"]
        actors["reference_accel_mps2"][actor_rows] = speed_changes_mps / decision_s
        shape = step_count, len(vehicles)
        motion = Motion(
            poses=np.empty((*shape, 3)),
            distances_m=np.empty(shape),
            speeds_mps=np.empty(shape),
            paths=vehicles["path"].copy(),
            off_road=np.zeros(shape, dtype=bool),
        )
        return actor_rows, motion

    def simulate_step(self, actor_rows: Ints, motion: Motion, step_index: int) -> None:
        """Simulate one step, and write the states of `actor_rows` to `motion` at `step_index`."""
        actors, tables = self.actor_manager.actors, self.roads.tables
        self.actor_manager.simulate_step(compute_controls(actors, tables, self._controller))
        path_errors_m = project_onto_paths(actors, tables, self._controller.length_m)
        actors["off_road"] |= path_errors_m > self._settings.off_path_m
        motion.poses[step_index] = actors["pose"][actor_rows]
        motion.distances_m[step_index] = actors["distance_m"][actor_rows]
        motion.speeds_mps[step_index] = actors["speed_mps"][actor_rows]
        motion.off_road[step_index] = actors["off_road"][actor_rows]

    def pop_event_counts(self) -> dict[str, int]:
        actor_manager = self.actor_manager
        # Keep ticking, so that the collision events of the episode's last steps are delivered.
        idle_controls = np.zeros((len(actor_manager.actors), 3))
        actor_manager.simulate_step(idle_controls)
        while self.contact_tracker.is_event_outstanding():
            actor_manager.simulate_step(idle_controls)
        actor_manager.destroy_vehicles(np.zeros(0, dtype=np.int64), expire_sensors=True)
        contact_counts, self._late_collisions = self.contact_tracker.finish_episode()
        return {
            name: contact_counts[name] + actor_manager.event_counts.pop(name, 0)
            for name in _EVENT_NAMES
        }

    def pop_late_collisions(self) -> dict[int, int]:
        late_collisions, self._late_collisions = self._late_collisions, {}
        return late_collisions

    def close(self) -> None:
        self.actor_manager.close()

    def _move_spectator_above_junction(self) -> None:
        carla = import_carla()
        location = carla.Location(0.0, 0.0, _SPECTATOR_HEIGHT_M)
        rotation = carla.Rotation(pitch=-89.0, yaw=-90.0, roll=0.0)
        self._connection.world.get_spectator().set_transform(carla.Transform(location, rotation))


def _compute_probe_pose(roads: RoadMap) -> Floats:
    """Return the (3,) pose at which the vehicle model is measured."""
    (x, y), (next_x, next_y) = roads.paths[0].interpolate_points(_PROBE_DISTANCE_M + np.arange(2))
    return np.array([x, y, np.arctan2(next_y - y, next_x - x)])
