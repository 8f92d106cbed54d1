"""The speed and steering controllers, which convert speed commands to CARLA's control inputs.

Engine braking is the only feedforward correction. Actuator lags and drag are corrected by feedback.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Records
from sim_bridge.backends.carla.gears import GearTable, get_zero_torque_throttle, select_gear
from sim_bridge.dynamics.geometry import compute_heading, project_point
from sim_bridge.dynamics.path_tables import PathTables

# The state of one vehicle actor and of its controller.
ACTOR_STATE = np.dtype(
    [
        ("vehicle_id", np.int64),  # The id in the bridge.
        ("actor_id", np.int64),  # The id on the server. It changes when the server restarts.
        ("is_mirror", np.bool_),  # A mirror has no physics: it copies a vehicle that SUMO drives.
        ("path", np.int64),
        ("pose", np.float64, 3),  # x and y of the centre, and heading, in scenario coordinates.
        ("distance_m", np.float64),  # Position of the front bumper along the path.
        ("speed_mps", np.float64),
        ("vertical_speed_mps", np.float64),
        ("heading_change_rad", np.float64),  # During the last step.
        ("off_road", np.bool_),
        ("age_s", np.float64),  # Simulated time since the actor was spawned.
        ("gear", np.int64),  # 0 is neutral.
        ("reference_speed_mps", np.float64),  # A linear ramp to the decision's target speed.
        ("reference_accel_mps2", np.float64),  # The slope of that ramp.
        ("previous_speed_mps", np.float64),
        ("filtered_accel_mps2", np.float64),  # The measured acceleration, low-pass filtered.
        ("integral_mps2", np.float64),  # The speed controller's integral term.
    ]
)

_ACCEL_FILTER_TIME_CONSTANT_S = 0.05
_MAX_INTEGRAL_MPS2 = 1.0
_STANDSTILL_SPEED_MPS = 0.3  # Below this speed, a vehicle that is stopping applies the full brake.
# The steering keeps a control point on the path, this fraction of the length ahead of the centre.
# With a larger fraction the centre cuts curves; with a smaller one the front swings outwards.
_CONTROL_POINT_FRACTION = 0.14
# The wheelbase of a typical car, divided by the distance from its rear axle to the control point.
_WHEELBASE_RATIO = 1.35
_SOFTENING_SPEED_MPS = 1.0  # Bounds the correction of the lateral offset at low speed.


class VehicleController(NamedTuple):
    """The controller's parameters: `VehicleControllerSettings`, the step, and the vehicle model."""

    throttle_mps2: float
    brake_mps2: float
    speed_gain: float
    accel_gain: float
    integral_gain: float
    steering_gain: float
    preview_s: float
    step_s: float
    length_m: float
    steering_speeds_mps: Floats
    max_wheel_angles_rad: Floats  # At full steering input, for each of `steering_speeds_mps`.
    gear_table: GearTable


@njit(cache=True)
def compute_controls(actors: Records, tables: PathTables, controller: VehicleController) -> Floats:
    """Return (n, 3) throttle, steer and brake. Update the gears and controller states in place."""
    controls = np.zeros((len(actors), 3))
    for i in range(len(actors)):
        actor = actors[i]
        actor["gear"] = select_gear(controller.gear_table, actor["gear"], actor["speed_mps"])
        throttle, brake = _step_speed_controller(actor, controller)
        controls[i, 0] = throttle
        controls[i, 1] = _compute_steering(actor, tables, controller)
        controls[i, 2] = brake
    return controls


@njit(cache=True)
def project_onto_paths(actors: Records, tables: PathTables, length_m: float) -> Floats:
    """Update each actor's `distance_m`; return the (n,) distances of the centres from the paths."""
    path_errors_m = np.empty(len(actors))
    half_length_m = length_m / 2
    for i in range(len(actors)):
        actor = actors[i]
        knots = _get_path_knots(tables, actor["path"])
        x, y, heading_rad = actor["pose"][0], actor["pose"][1], actor["pose"][2]
        front_x = x + half_length_m * math.cos(heading_rad)
        front_y = y + half_length_m * math.sin(heading_rad)
        front_distance_m, _ = project_point(knots, front_x, front_y, actor["distance_m"])
        actor["distance_m"] = max(front_distance_m, 0.0)
        _, lateral_offset_m = project_point(knots, x, y, actor["distance_m"] - half_length_m)
        path_errors_m[i] = abs(lateral_offset_m)
    return path_errors_m


@njit(cache=True)
def _step_speed_controller(actor: Any, controller: VehicleController) -> tuple[float, float]:
    """Return the throttle and brake for one `ACTOR_STATE` record, and update its state in place.

    The speed error sets a requested acceleration, which a PI controller tracks.
    """
    speed_mps, step_s = actor["speed_mps"], controller.step_s
    measured_mps2 = (speed_mps - actor["previous_speed_mps"]) / step_s
    filter_weight = step_s / (step_s + _ACCEL_FILTER_TIME_CONSTANT_S)
    actor["filtered_accel_mps2"] += filter_weight * (measured_mps2 - actor["filtered_accel_mps2"])
    actor["previous_speed_mps"] = speed_mps

    speed_error_mps = actor["reference_speed_mps"] - speed_mps
    requested_mps2 = actor["reference_accel_mps2"] + controller.speed_gain * speed_error_mps
    accel_error_mps2 = requested_mps2 - actor["filtered_accel_mps2"]
    output_mps2 = requested_mps2 + controller.accel_gain * accel_error_mps2 + actor["integral_mps2"]
    zero_torque_throttle = get_zero_torque_throttle(controller.gear_table, actor["gear"], speed_mps)
    output_mps2 += zero_torque_throttle * controller.throttle_mps2
    actor["reference_speed_mps"] += actor["reference_accel_mps2"] * step_s

    throttle = brake = 0.0
    is_near_standstill = max(speed_mps, actor["reference_speed_mps"]) < _STANDSTILL_SPEED_MPS
    if is_near_standstill and actor["reference_accel_mps2"] <= 0:
        brake = 1.0
        actor["integral_mps2"] = 0.0
    elif output_mps2 > 0:
        throttle = min(output_mps2 / controller.throttle_mps2, 1.0)
    else:
        brake = min(-output_mps2 / controller.brake_mps2, 1.0)

    # Anti-windup: while a pedal is saturated, the integral term may only move towards zero.
    if max(throttle, brake) < 1 or accel_error_mps2 * actor["integral_mps2"] < 0:
        integral = actor["integral_mps2"] + controller.integral_gain * accel_error_mps2 * step_s
        actor["integral_mps2"] = min(max(integral, -_MAX_INTEGRAL_MPS2), _MAX_INTEGRAL_MPS2)
    return throttle, brake


@njit(cache=True)
def _compute_steering(actor: Any, tables: PathTables, controller: VehicleController) -> float:
    """Return the steering input in [-1, 1] for one `ACTOR_STATE` record, by a Stanley law."""
    knots = _get_path_knots(tables, actor["path"])
    speed_mps, heading_rad = actor["speed_mps"], actor["pose"][2]
    control_offset_m = _CONTROL_POINT_FRACTION * controller.length_m
    control_x = actor["pose"][0] + control_offset_m * math.cos(heading_rad)
    control_y = actor["pose"][1] + control_offset_m * math.sin(heading_rad)
    estimated_distance_m = actor["distance_m"] - controller.length_m / 2 + control_offset_m
    distance_m, left_offset_m = project_point(knots, control_x, control_y, estimated_distance_m)

    target_heading_rad = compute_heading(knots, distance_m + speed_mps * controller.preview_s)
    target_heading_rad -= math.atan2(
        controller.steering_gain * left_offset_m, speed_mps + _SOFTENING_SPEED_MPS
    )
    heading_error_rad = target_heading_rad - heading_rad
    wheel_angle_rad = math.atan2(
        _WHEELBASE_RATIO * math.sin(heading_error_rad), math.cos(heading_error_rad)
    )
    max_wheel_angle_rad = np.interp(
        speed_mps, controller.steering_speeds_mps, controller.max_wheel_angles_rad
    )
    # A positive wheel angle turns left, whereas a positive input in CARLA turns right.
    return min(max(-wheel_angle_rad / max_wheel_angle_rad, -1.0), 1.0)


@njit(cache=True)
def _get_path_knots(tables: PathTables, path: int) -> Floats:
    return tables.knots[tables.first_knot[path] : tables.first_knot[path + 1]]
