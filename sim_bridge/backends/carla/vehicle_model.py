"""Measures the size, steering and gears of a CARLA vehicle by spawning one probe vehicle."""

import time
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from sim_bridge.arrays import Floats
from sim_bridge.backends.carla.client import import_carla
from sim_bridge.backends.carla.coordinates import CoordinateFrame
from sim_bridge.backends.carla.gears import GearTable, build_gear_table
from sim_bridge.backends.carla.server import ROLE_NAME, ServerConnection
from sim_bridge.backends.carla.settings import CarlaSettings
from sim_bridge.errors import InputError, RunError

# The server rejects a spawn that touches the road, so vehicles are spawned above it.
SPAWN_HEIGHT_M = 0.3
# A vehicle below this height has fallen off the road.
MIN_ON_ROAD_HEIGHT_M = -1.0

_MAX_SPAWN_ATTEMPTS = 30
_SETTLING_TICK_COUNT = 30
_KMH_PER_MPS = 3.6


@dataclass(frozen=True)
class VehicleModel:
    vehicle_blueprint: Any
    sensor_blueprint: Any
    length_m: float
    width_m: float
    coordinate_frame: CoordinateFrame  # Includes this model's `centre_offset_m`.
    steering_speeds_mps: Floats
    max_wheel_angles_rad: Floats  # At full steering input, for each of `steering_speeds_mps`.
    gear_table: GearTable


def measure_vehicle_model(
    connection: ServerConnection,
    settings: CarlaSettings,
    coordinate_frame: CoordinateFrame,
    probe_pose: Floats,
) -> VehicleModel:
    """Spawn a `settings.blueprint` at (3,) `probe_pose`, read its properties, and destroy it."""
    vehicle_blueprint, sensor_blueprint = _find_blueprints(connection, settings.blueprint)
    (transform,) = coordinate_frame.create_transforms(probe_pose[None], np.array([SPAWN_HEIGHT_M]))
    # The server builds the road's collision mesh in the background, independently of the ticks.
    deadline = time.monotonic() + settings.timeout_s
    while (actor := _spawn_probe_vehicle(connection, vehicle_blueprint, transform)) is None:
        if time.monotonic() > deadline:
            raise RunError(
                f"vehicles fell through the road on the CARLA server at {connection.address} until "
                f"carla.timeout_s ({settings.timeout_s:g} s) expired"
            )
    bounding_box = actor.bounding_box
    physics = actor.get_physics_control()
    _destroy_probe_vehicle(connection, actor.id)
    if not (len(physics.forward_gears) and len(physics.torque_curve) and len(physics.wheels)):
        raise InputError(
            f"carla.blueprint: the physics control of '{settings.blueprint}' lacks forward_gears, "
            f"torque_curve or wheels, so it cannot be driven; choose another vehicle"
        )
    # Each point is a speed in km/h and the fraction of the maximum wheel angle available at it.
    steering_curve = [(point.x, point.y) for point in physics.steering_curve] or [(0.0, 1.0)]
    speeds_kmh, angle_fractions = np.array(steering_curve).T
    max_wheel_angle_rad = np.radians(max(wheel.max_steer_angle for wheel in physics.wheels))
    return VehicleModel(
        vehicle_blueprint=vehicle_blueprint,
        sensor_blueprint=sensor_blueprint,
        length_m=round(2 * bounding_box.extent.x, 3),
        width_m=round(2 * bounding_box.extent.y, 3),
        coordinate_frame=coordinate_frame._replace(centre_offset_m=bounding_box.location.x),
        steering_speeds_mps=speeds_kmh / _KMH_PER_MPS,
        max_wheel_angles_rad=angle_fractions * max_wheel_angle_rad,
        gear_table=build_gear_table(physics, settings.pilot.throttle_mps2),
    )


def _spawn_probe_vehicle(connection: ServerConnection, blueprint: Any, transform: Any) -> Any:
    """Spawn a vehicle and return its actor once it has settled, or None if it fell off the road."""
    for _ in range(_MAX_SPAWN_ATTEMPTS):
        spawn_command = import_carla().command.SpawnActor(blueprint, transform)
        (response,) = connection.apply_batch([spawn_command])
        if not response.error:
            break
        connection.step_world()
    else:
        raise RunError(
            f"the CARLA server at {connection.address} rejected {_MAX_SPAWN_ATTEMPTS} attempts to "
            f"spawn {blueprint.id}: {response.error}"
        )
    for _ in range(_SETTLING_TICK_COUNT):
        actor_snapshot = connection.step_world().find(response.actor_id)
    if actor_snapshot is None or actor_snapshot.get_transform().location.z < MIN_ON_ROAD_HEIGHT_M:
        _destroy_probe_vehicle(connection, response.actor_id)
        return None
    return connection.world.get_actor(response.actor_id)


def _destroy_probe_vehicle(connection: ServerConnection, actor_id: int) -> None:
    connection.destroy_actors([actor_id])
    connection.step_world()


def _find_blueprints(connection: ServerConnection, blueprint_id: str) -> tuple[Any, Any]:
    """Return the blueprints of the vehicle `blueprint_id` and of a collision sensor."""
    library = connection.world.get_blueprint_library()
    available_ids = [blueprint.id for blueprint in library.filter("vehicle.*")]
    if blueprint_id not in available_ids:
        closest_ids = get_close_matches(blueprint_id, available_ids, cutoff=0)
        raise InputError(
            f"carla.blueprint: the server at {connection.address} has no vehicle '{blueprint_id}'; "
            f"the closest matches are {', '.join(closest_ids)}"
        )
    blueprints = library.find(blueprint_id), library.find("sensor.other.collision")
    for blueprint in blueprints:
        blueprint.set_attribute("role_name", ROLE_NAME)
    return blueprints
