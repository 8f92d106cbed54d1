"""Encodes CARLA's messages: positional msgpack arrays for RPC, and packed structs for streams."""

import struct
import time

import msgpack

from tests.carla_stand_in import drivetrain
from tests.carla_stand_in.physics import STEERING_CURVE

VOID_RESULT = [[False]]
WORLD_STREAM_ID = 1
# synchronous_mode, no_rendering_mode, optional fixed_delta_seconds, substepping,
# max_substep_delta_time, max_substeps, and five fields that the stand-in ignores.
DEFAULT_SETTINGS = [False, False, [False], True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True]

# The type codes of batch commands.
SPAWN_ACTOR = 0
DESTROY_ACTOR = 1
APPLY_VEHICLE_CONTROL = 2
APPLY_TRANSFORM = 6
APPLY_TARGET_VELOCITY = 8
SET_SIMULATE_PHYSICS = 14

_COLLISION_SENSOR_TYPE = 0
# Sensor type, frame, simulation time and sensor pose.
_MESSAGE_HEADER = struct.Struct("<QQd6f")
# Episode id, wall-clock time, step length, map origin and flags.
_EPISODE_HEADER = struct.Struct("<Qdf3iI")
# Actor id, state (1 is active), pose and velocity. The remaining fields are zero.
_ACTOR_RECORD = struct.Struct("<IB6f3f24x54x")


def pack_result(value):
    return [[1, value]]


def pack_error(message):
    return [[0, [message]]]


def pack_token(stream_id, port):
    """Return the token of a TCP stream on the same host as the RPC port."""
    return struct.pack("<IHBB16s", stream_id, port, 1, 0, b"")


def pack_blueprint(uid, blueprint_id, is_version_0_9_15):
    string_type = 3 if is_version_0_9_15 else 4
    role_attribute = ["role_name", string_type, "none", [], True, False]
    return [uid, blueprint_id, blueprint_id.replace(".", ","), [role_attribute]]


def pack_physics_control(parameters):
    radius_cm = 100 * parameters.wheel_radius_m
    front_angle_deg = parameters.max_wheel_angle_deg
    wheels = [
        [3.5, 0.25, max_angle_deg, radius_cm, 1500, 3000, 2, 17, 1000, [0, 0, 0]]
        for max_angle_deg in (front_angle_deg, front_angle_deg, 0, 0)
    ]
    shift_fractions = drivetrain.DOWNSHIFT_RPM_FRACTION, drivetrain.UPSHIFT_RPM_FRACTION
    return [
        parameters.torque_curve,
        parameters.max_rpm,
        drivetrain.ENGINE_INERTIA_KGM2,
        drivetrain.FULL_THROTTLE_DAMPING,
        drivetrain.IN_GEAR_DAMPING,
        drivetrain.NEUTRAL_DAMPING,
        True,  # Automatic gearbox.
        drivetrain.SHIFT_DURATION_S,
        drivetrain.CLUTCH_STRENGTH,
        parameters.final_ratio,
        [[ratio, *shift_fractions] for ratio in parameters.gear_ratios],
        parameters.mass_kg,
        0.3,  # Drag coefficient.
        [0, 0, 0],  # Centre of mass.
        STEERING_CURVE,
        wheels,
        False,  # Sweep collision.
    ]


def pack_world_state(world, step_s, is_version_0_9_15):
    header = _EPISODE_HEADER.pack(world.episode_id, time.time(), step_s, 0, 0, 0, 0)
    records = [
        _ACTOR_RECORD.pack(actor.id, 1, *actor.get_state()) for actor in world.actors.values()
    ]
    sensor_type = 16 if is_version_0_9_15 else 17
    return _pack_stream_message(sensor_type, world, header + b"".join(records))


def pack_collision_event(world, actor, other_actor):
    impulse = [1.0, 0.0, 0.0]
    payload = msgpack.packb([actor.to_message(), other_actor.to_message(), impulse])
    return _pack_stream_message(_COLLISION_SENSOR_TYPE, world, payload)


def _pack_stream_message(sensor_type, world, payload):
    message = _MESSAGE_HEADER.pack(sensor_type, world.frame, world.time_s, *[0] * 6) + payload
    return struct.pack("<I", len(message)) + message
