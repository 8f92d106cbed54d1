"""Spawns, controls and destroys CARLA actors in batches, and respawns them after a server restart.

A step makes two blocking calls, one batch and one tick, for any number of vehicles.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.backends.carla.client import import_carla
from sim_bridge.backends.carla.commands import create_spawn_commands, create_step_commands
from sim_bridge.backends.carla.coordinates import CoordinateFrame
from sim_bridge.backends.carla.sensors import CollisionSensors
from sim_bridge.backends.carla.server import ServerConnection
from sim_bridge.backends.carla.settings import CarlaSettings
from sim_bridge.backends.carla.vehicle_controller import ACTOR_STATE
from sim_bridge.backends.carla.vehicle_model import MIN_ON_ROAD_HEIGHT_M, measure_vehicle_model
from sim_bridge.errors import InputError, RunError

T = TypeVar("T")

_MAX_CONSECUTIVE_REJECTED_SPAWNS = 500
_RECONNECT_INTERVAL_S = 0.5
# A sensor outlives its vehicle by this much simulated time, so that late events are received.
_SENSOR_RETENTION_S = 10.0

logger = logging.getLogger(__name__)


class ActorManager:
    """Owns the vehicle actors and collision sensors on one server.

    `actors` has one `ACTOR_STATE` record per vehicle, sorted by `vehicle_id`, with the state of
    the latest snapshot. The constructor opens `connection`, and measures the vehicle model at
    `probe_pose`.
    """

    def __init__(
        self,
        connection: ServerConnection,
        settings: CarlaSettings,
        coordinate_frame: CoordinateFrame,
        probe_pose: Floats,
    ) -> None:
        self.actors: Records = np.zeros(0, dtype=ACTOR_STATE)
        self.event_counts: Counter[str] = Counter()
        self.sensors = CollisionSensors(round(_SENSOR_RETENTION_S / settings.step_s))
        self._connection = connection
        self._settings = settings
        self._consecutive_rejection_count = 0
        self._measure_vehicle_model = partial(
            measure_vehicle_model, connection, settings, coordinate_frame, probe_pose
        )
        try:
            connection.open_world(settings.take_over)
            self.vehicle_model = self._measure_vehicle_model()
        except RuntimeError as error:
            if connection.server_version:
                message = f"the CARLA server at {connection.address} failed while loading the world"
            else:
                message = f"no CARLA server responds at {connection.address}"
            raise RunError(f"{message}: {error}") from None

    def spawn_vehicles(self, new_actors: Records) -> Bools:
        """Spawn `new_actors`, and return an (n,) mask of those that the server accepted."""
        errors = self._call_with_reconnect(lambda: self._spawn_actors(new_actors, force=False))
        is_accepted = np.array([not error for error in errors], dtype=bool)
        self.event_counts["refused_spawns"] += int((~is_accepted).sum())
        if is_accepted.any():
            self._consecutive_rejection_count = 0
        else:
            self._consecutive_rejection_count += len(new_actors)
        if self._consecutive_rejection_count > _MAX_CONSECUTIVE_REJECTED_SPAWNS:
            raise RunError(
                f"the CARLA server at {self._connection.address} rejected "
                f"{self._consecutive_rejection_count} consecutive spawns: {errors[0]}"
            )
        all_actors = np.concatenate([self.actors, new_actors[is_accepted]])
        self.actors = all_actors[np.argsort(all_actors["vehicle_id"])]
        return is_accepted

    def destroy_vehicles(self, vehicle_ids: Ints, expire_sensors: bool = False) -> None:
        """Destroy the actors of `vehicle_ids`, and the sensors whose retention period has ended.

        With `expire_sensors`, destroy the sensors of all destroyed vehicles immediately.
        """
        is_destroyed = np.isin(self.actors["vehicle_id"], vehicle_ids)

        def send_batch() -> None:
            actor_ids = self.actors["actor_id"][is_destroyed].tolist()
            self.sensors.schedule_expiry(actor_ids)
            sensor_ids = self.sensors.stop_expired_sensors(expire_sensors)
            self._connection.destroy_actors(actor_ids + sensor_ids)

        self._call_with_reconnect(send_batch)
        self.actors = self.actors[~is_destroyed]

    def simulate_step(self, controls: Floats) -> None:
        """Apply (n, 3) throttle, steer and brake, move the mirrors, tick, and update `actors`."""

        def send_batch_and_tick() -> None:
            commands = create_step_commands(self.actors, controls, self.vehicle_model)
            self._connection.apply_batch(commands)
            self._read_snapshot(self._connection.step_world())

        self._call_with_reconnect(send_batch_and_tick)

    def close(self) -> None:
        self.sensors.stop_all_sensors()
        self._connection.close()

    def _spawn_actors(self, actors: Records, force: bool) -> list[str]:
        """Spawn `actors` and set their `actor_id`. Return each one's error, or "" on success."""
        commands = create_spawn_commands(actors, self.vehicle_model, force)
        responses = self._connection.spawn_actors(commands)
        actors["actor_id"] = [response.actor_id for response in responses]
        actors["age_s"] = 0.0
        errors = [response.error for response in responses]
        spawned = actors[[not error for error in errors]]
        self.sensors.register_vehicles(spawned["actor_id"].tolist(), spawned["vehicle_id"].tolist())
        # A sensor cannot be spawned in the same batch as its vehicle.
        self._attach_sensors(spawned["actor_id"][~spawned["is_mirror"]].tolist())
        return errors

    def _attach_sensors(self, parent_ids: list[int]) -> None:
        """Attach a collision sensor to each vehicle actor in `parent_ids`, and subscribe to it."""
        if not parent_ids:
            return
        carla, blueprint = import_carla(), self.vehicle_model.sensor_blueprint
        responses = self._connection.spawn_actors(
            [
                carla.command.SpawnActor(blueprint, carla.Transform(), parent_id)
                for parent_id in parent_ids
            ]
        )
        for response in responses:
            if response.error:
                raise RunError(
                    f"the CARLA server at {self._connection.address} rejected a collision sensor, "
                    f"without which collisions would be missed: {response.error}"
                )
        sensor_ids = [response.actor_id for response in responses]
        parent_by_sensor = dict(zip(sensor_ids, parent_ids, strict=True))
        for sensor in self._connection.world.get_actors(sensor_ids):
            self.sensors.register_sensor(parent_by_sensor[sensor.id], sensor)

    def _read_snapshot(self, snapshot: Any) -> None:
        """Update `actors`. One missing from `snapshot` keeps its pose, and is marked `off_road`."""
        self.sensors.record_tick(snapshot.frame)
        actors = self.actors
        rows, states = [], []
        for row, actor_id in enumerate(actors["actor_id"].tolist()):
            # Only the snapshot is reliable: `is_alive` can remain True for a destroyed actor.
            actor_snapshot = snapshot.find(actor_id)
            if actor_snapshot is not None:
                transform, velocity = actor_snapshot.get_transform(), actor_snapshot.get_velocity()
                location = transform.location
                carla_pose = location.x, location.y, transform.rotation.yaw
                rows.append(row)
                states.append((*carla_pose, location.z, velocity.x, velocity.y, velocity.z))
        state_array = np.array(states).reshape(-1, 7)
        poses = self.vehicle_model.coordinate_frame.from_carla(state_array[:, :3])
        height_m, velocity_x, velocity_y, velocity_z = state_array[:, 3:].T
        heading_change_rad = poses[:, 2] - actors["pose"][rows, 2]
        actors["heading_change_rad"][rows] = (heading_change_rad + np.pi) % (2 * np.pi) - np.pi
        actors["pose"][rows] = poses
        actors["speed_mps"][rows] = np.hypot(velocity_x, velocity_y)
        actors["vertical_speed_mps"][rows] = velocity_z
        is_on_road = np.zeros(len(actors), dtype=bool)
        is_on_road[rows] = height_m > MIN_ON_ROAD_HEIGHT_M
        actors["off_road"] |= ~is_on_road
        actors["age_s"] += self._settings.step_s

    def _call_with_reconnect(self, operation: Callable[[], T]) -> T:
        """Return `operation()`. If the server fails, reconnect, respawn all actors, and retry."""
        try:
            return operation()
        except RuntimeError as error:
            first_error = str(error)
        address, timeout_s = self._connection.address, self._settings.reconnect_s
        logger.warning("The CARLA server at %s failed; reconnecting for %g s", address, timeout_s)
        deadline = time.monotonic() + timeout_s
        self.sensors.stop_all_sensors()
        while time.monotonic() < deadline:
            try:
                self._restore_world()
                result = operation()
            except RuntimeError as error:
                logger.debug("Reconnection to %s failed: %s", address, error)
                self.sensors.stop_all_sensors()
            else:
                self.event_counts["server_restarts"] += 1
                logger.warning("Reconnected to the CARLA server at %s; continuing", address)
                return result
            time.sleep(_RECONNECT_INTERVAL_S)
        raise RunError(
            f"the CARLA server at {address} failed, and did not recover within "
            f"carla.reconnect_s ({timeout_s:g} s): {first_error}"
        )

    def _restore_world(self) -> None:
        """Reconnect, reload the map, and respawn every actor at its last pose."""
        # `--take-over` applies only to the first connection, not to a client that came later.
        try:
            self._connection.open_world(take_over=False)
        except InputError as error:
            raise RunError(f"after a restart, {error}") from None
        self.vehicle_model = self._measure_vehicle_model()
        for spawn_error in self._spawn_actors(self.actors, force=True):
            if spawn_error:
                raise RuntimeError(spawn_error)  # `_call_with_reconnect` retries on this type.
