"""Builds the lists of `carla.command` objects that spawn and move vehicles."""

from typing import Any

import numpy as np

from sim_bridge.arrays import Floats, Records
from sim_bridge.backends.carla.client import import_carla
from sim_bridge.backends.carla.vehicle_model import SPAWN_HEIGHT_M, VehicleModel

# A new vehicle is airborne, with its wheels and engine at rest. Until it is this old, its velocity
# is set directly.
_VELOCITY_OVERRIDE_S = 0.5
# The height of the first forced spawn in a batch, and the vertical spacing of the others.
_FORCED_SPAWN_HEIGHT_M = 20.0
_FORCED_SPAWN_SPACING_M = 5.0


def create_spawn_commands(actors: Records, model: VehicleModel, force: bool) -> list[Any]:
    """Return one command per `ACTOR_STATE` record, which spawns the vehicle at its `pose`.

    The server rejects a spawn that overlaps another actor. Mirrors, and with `force` all vehicles,
    are therefore spawned above the traffic and then teleported down.
    """
    command = import_carla().command
    create_transforms = model.coordinate_frame.create_transforms
    heights_m = np.where(actors["is_mirror"], 0.0, SPAWN_HEIGHT_M)
    forced_heights_m = _FORCED_SPAWN_HEIGHT_M + _FORCED_SPAWN_SPACING_M * np.arange(len(actors))
    commands = []
    for is_mirror, transform, forced_transform in zip(
        actors["is_mirror"].tolist(),
        create_transforms(actors["pose"], heights_m),
        create_transforms(actors["pose"], forced_heights_m),
        strict=True,
    ):
        spawn_transform = forced_transform if is_mirror or force else transform
        commands.append(
            command.SpawnActor(model.vehicle_blueprint, spawn_transform)
            .then(command.SetSimulatePhysics(command.FutureActor, not is_mirror))
            .then(command.ApplyTransform(command.FutureActor, transform))
        )
    return commands


def create_step_commands(actors: Records, controls: Floats, model: VehicleModel) -> list[Any]:
    """Return the commands for one step of n `actors`, given (n, 3) throttle, steer and brake.

    Mirrors ignore `controls`, and are teleported to their `pose`.
    """
    carla = import_carla()
    has_physics = ~actors["is_mirror"]
    commands = []
    for actor_id, (throttle, steer, brake), gear in zip(
        actors["actor_id"][has_physics].tolist(),
        controls[has_physics].tolist(),
        actors["gear"][has_physics].tolist(),
        strict=True,
    ):
        # The three flags are hand_brake, reverse and manual_gear_shift.
        control = carla.VehicleControl(throttle, steer, brake, False, False, True, gear)
        commands.append(carla.command.ApplyVehicleControl(actor_id, control))

    for actor in actors[has_physics & (actors["age_s"] < _VELOCITY_OVERRIDE_S)]:
        heading_rad = actor["pose"][2]
        speed_mps = max(actor["reference_speed_mps"], 0.0)
        velocity = carla.Vector3D(
            float(speed_mps * np.cos(heading_rad)),
            float(-speed_mps * np.sin(heading_rad)),
            float(actor["vertical_speed_mps"]),
        )
        commands.append(carla.command.ApplyTargetVelocity(int(actor["actor_id"]), velocity))

    mirrors = actors[~has_physics]
    if len(mirrors):
        heights_m = np.zeros(len(mirrors))
        transforms = model.coordinate_frame.create_transforms(mirrors["pose"], heights_m)
        commands += map(carla.command.ApplyTransform, mirrors["actor_id"].tolist(), transforms)
    return commands
